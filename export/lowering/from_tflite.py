"""A .tflite file from any converter, as a graph. Its constants stay views of the file's bytes."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor
from export.ir.nibbles import unpacked_nibbles
from export.ir.ops import OPS
from export.ir.validation import InvalidGraphError, validate
from export.lowering.mediapipe_ops import as_builtin
from export.lowering.tflite_loops import FUSED_LSTM, lstm_as_scan, while_as_scan
from export.lowering.value import UnsupportedError
from export.lowering.widened_blocks import restore_dequantise
from qship import BadInputError
from qship.arrays import Array
from qship.errors import first_line
from qship.formats.model_file import ModelFile
from qship.formats.tflite_file import FileOp, FileTensor, Subgraph, read_tflite

_LARGEST_TENSOR, _MOST_AXES = 2**27, 8
_TYPES = ("float32", "float16", "int4", "int8", "uint8", "int16", "int32", "int64", "bool")


def read_graph(file: ModelFile) -> Graph:
    """An open batch becomes 1. Whatever is unsupported is listed in one error."""
    reader = _Reader(file)
    with _as_damage(file):
        graph = reader.graph()
        if not reader.gaps:
            validate(graph)
            restore_dequantise(graph)
    if reader.gaps:
        lines = "".join(f"\n  {gap} (x{n})" if n > 1 else f"\n  {gap}" for gap, n in reader.gaps.items())
        raise BadInputError(
            f"{file.path} has ops that do not compile:{lines}",
            "Convert it again without them, or run it on LiteRT.",
        )
    return graph


def check_tensors(file: ModelFile) -> None:
    """Checks a file that is handed on as it is, whatever its ops are."""
    with _as_damage(file):
        for op in _Reader(file).graph().ops:
            if not op.outputs or len(op.inputs) < len(op.definition.operands) - 1 or not op.inputs:
                raise ValueError(f"an operand of {op.code} is missing.")


@contextmanager
def _as_damage(file: ModelFile) -> Iterator[None]:
    try:
        yield
    except (InvalidGraphError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadInputError(
            f"{file.path} is damaged: {first_line(error)}", "Convert or download it again."
        ) from error


class _Reader:
    def __init__(self, file: ModelFile) -> None:
        # The file's own outline may view a copy on disk, but WebAssembly finds its weights in `content`.
        self._outline = read_tflite(file.content)
        self._main = _SubgraphReader()
        self.gaps = Counter[str]()

    def graph(self) -> Graph:
        graph = Graph()
        for side, named in ((graph.inputs, self._outline.inputs), (graph.outputs, self._outline.outputs)):
            side.update((name, self._main.tensor(tensor)) for name, tensor in named)
            if not named or len(side) < len(named):
                raise ValueError("its inputs or outputs are missing, or share a name.")
            for name, tensor in side.items():
                if tensor.dtype not in _TYPES or tensor.dtype in ("float16", "int4") or not tensor.size:
                    self.gaps[f"the input or output {name!r}, as {tensor.size} {tensor.dtype} values"] += 1
        if len(set(graph.inputs.values())) < len(graph.inputs) or any(
            x.data is not None for x in graph.inputs.values()
        ):
            raise ValueError("an input is listed twice, or is a constant.")
        ops = self._main.ops(self._outline.main)
        self.gaps.update(op.problem for op in ops if isinstance(op, _Gap))
        graph.ops = [op for op in ops if not isinstance(op, _Gap)]
        computed = {*graph.inputs.values(), *graph.producers()}
        for name, tensor in graph.outputs.items():
            if tensor not in computed and tensor.data is not None:
                graph.outputs[name] = Tensor(tensor.shape, tensor.dtype, quantisation=tensor.quantisation)
                graph.ops.append(Op("RESHAPE", [tensor], [graph.outputs[name]]))
        return graph


@dataclass(eq=False)
class _Gap(Op):
    """It stands for an op that our graph cannot hold. Within a loop it may yet fall away."""

    problem: str = ""


class _SubgraphReader:
    def __init__(self) -> None:
        self._tensors: dict[int, Tensor] = {}

    def graph(self, subgraph: Subgraph) -> Graph:
        inputs, outputs = (
            {str(place): self.tensor(x) for place, x in enumerate(side)}
            for side in (subgraph.inputs, subgraph.outputs)
        )
        return Graph(inputs, outputs, self.ops(subgraph))

    def ops(self, subgraph: Subgraph) -> list[Op]:
        return [op for entry in as_builtin(subgraph.ops) for op in self._read(entry)]

    def _read(self, entry: FileOp) -> list[Op]:
        op = Op(entry.name, list(map(self.tensor, entry.inputs)), list(map(self.tensor, entry.outputs)))
        try:
            if entry.name == "WHILE":
                return while_as_scan(op, *(_SubgraphReader().graph(each) for each in entry.subgraphs))
            if entry.name == FUSED_LSTM:
                return lstm_as_scan(
                    [self.tensor(x) if x else None for x in entry.operands], op.output, entry.attributes
                )
        except UnsupportedError as error:
            return [_Gap(op.code, op.inputs, op.outputs, problem=f"{op.code} with {error}")]
        if gap := _gap(entry, op):
            return [_Gap(op.code, op.inputs, op.outputs, problem=gap)]
        op.options = {name: x for name, x in entry.attributes.items() if name in op.definition.attributes}
        return [op]

    def tensor(self, outline: FileTensor) -> Tensor:
        if outline.index not in self._tensors:
            shape = outline.shape
            if (
                len(shape) > _MOST_AXES
                or min(shape, default=0) < 0
                or math.prod(n or 1 for n in shape) > _LARGEST_TENSOR
            ):
                raise ValueError(f"a tensor has the absurd shape {shape[: _MOST_AXES + 1]}.")
            tensor = self._tensors[outline.index] = Tensor(shape, outline.dtype)
            if tensor.dtype in _TYPES and not outline.is_sparse:
                tensor.data = _data(outline.data, tensor)
                tensor.quantisation = _quantisation(outline) if outline.scale else None
        return self._tensors[outline.index]


def _gap(entry: FileOp, op: Op) -> str:
    """Says what the op has that our graph cannot hold, if anything."""
    if op.code not in OPS:
        return op.code if op.code.isidentifier() and len(op.code) < 80 else ascii(op.code[:80])
    for stored, tensor in zip((*entry.inputs, *entry.outputs), (*op.inputs, *op.outputs), strict=True):
        if tensor.dtype not in _TYPES:
            return f"{op.code} with {tensor.dtype} values"
        if tensor.dtype == "int4" and (tensor.data is None or not tensor.quantisation):
            return f"{op.code} with int4 values that are no weights"
        if stored.block and tensor.dtype != "int4":
            return f"{op.code} with {tensor.dtype} values in blocks"
        if stored.is_sparse or stored.is_variable:
            return f"{op.code} with a {'sparse' if stored.is_sparse else 'variable'} tensor"
        if tensor.quantisation and len(set(stored.zero_points)) > 1:
            return f"{op.code} with a zero point for each channel"
    return f"{op.code} with shuffled weights" if entry.attributes.get("weightsFormat") else ""


def _data(raw: Array | None, tensor: Tensor) -> Array | None:
    if raw is None or (tensor.size and not len(raw)):
        return None
    is_packed = tensor.dtype == "int4"
    needed = (tensor.size + 1) // 2 if is_packed else tensor.size * np.dtype(tensor.dtype).itemsize
    if len(raw) < needed:
        raise ValueError(f"a constant of shape {tensor.shape} has only {len(raw):,} bytes.")
    if is_packed:
        return unpacked_nibbles(raw[:needed], tensor.shape)
    return raw[:needed].view(tensor.dtype).reshape(tensor.shape)


def _quantisation(tensor: FileTensor) -> Quantisation | None:
    scale, zero = np.array(tensor.scale, np.float32), tensor.zero_point
    axis = tensor.quantised_axis if len(tensor.shape) > 1 else 0
    if not scale.any() and scale.size == 1:  # Old converters mark plain integers so.
        return None
    limits = np.iinfo("int8" if tensor.dtype == "int4" else tensor.dtype)
    if not (
        np.isfinite(scale).all()
        and scale.min() >= 0
        and limits.min <= zero <= limits.max
        and abs(zero) < 2**16
    ):
        raise ValueError("a tensor has an absurd scale or zero point.")
    if tensor.block:
        if tensor.shape[-1] % tensor.block or scale.size * tensor.block != math.prod(tensor.shape):
            raise ValueError("a tensor has scales for another number of blocks.")
        return Quantisation(scale.reshape(tensor.shape[0], -1))
    if scale.size > 1 and not (0 <= axis < len(tensor.shape) and tensor.shape[axis] == scale.size):
        raise ValueError("a tensor has scales for another number of channels.")
    return Quantisation(scale, zero, axis if scale.size > 1 else 0)
