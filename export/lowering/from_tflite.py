"""A .tflite file from any converter, as a graph. Its constants stay views of the file's bytes."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.ir.graph import Graph, Op, Quantisation, Tensor
from export.ir.ops import OPS
from export.ir.validation import InvalidGraphError, validate
from qship import BadInputError
from qship.errors import first_line
from qship.formats.model_file import ModelFile
from qship.formats.tflite_file import OPTION_ENUMS, enum_names

_LARGEST_TENSOR, _MOST_AXES = 2**27, 8
_TYPES = ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
_ENUMS = {field: enum_names(enum) for field, enum in OPTION_ENUMS.items()}


def read_graph(file: ModelFile) -> Graph:
    """An open batch becomes 1. Whatever is unsupported is listed in one error."""
    reader = _Reader(file)
    with _as_damage(file):
        graph = reader.graph()
        if not reader.gaps:
            validate(graph)
    if reader.gaps:
        lines = "".join(f"\n  {gap}" + f" (x{count})" * (count > 1) for gap, count in reader.gaps.items())
        raise BadInputError(
            f"{file.path} has ops that do not compile:{lines}",
            "Convert it again without them, or run it on LiteRT.",
        )
    return graph


def check_tensors(file: ModelFile) -> None:
    """For a file that is handed on as it is, whatever its ops are."""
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
        assert file.tflite
        self._outline, self._content = file.tflite, file.content
        self._model = schema.ModelT.InitFromPackedBuf(file.content, 0)
        self._tensors: dict[int, Tensor] = {}
        self.gaps = Counter[str]()

    def graph(self) -> Graph:
        graph = Graph()
        for ends, named in ((graph.inputs, self._outline.inputs), (graph.outputs, self._outline.outputs)):
            ends.update((name, self._tensor(tensor)) for name, tensor in named)
            if not named or len(ends) < len(named):
                raise ValueError("its inputs or outputs are missing, or share a name.")
            for name, tensor in ends.items():
                if tensor.dtype not in _TYPES or tensor.dtype == "float16" or not tensor.size:
                    self.gaps[f"the input or output {name!r}, as {tensor.size} {tensor.dtype} values"] += 1
        if len(set(graph.inputs.values())) < len(graph.inputs) or any(
            x.data is not None for x in graph.inputs.values()
        ):
            raise ValueError("an input is listed twice, or is a constant.")
        for entry in self._outline.ops:
            op = Op(entry.name, list(map(self._tensor, entry.inputs)), list(map(self._tensor, entry.outputs)))
            if gap := self._gap(entry, op):
                self.gaps[gap] += 1
                continue
            for field, value in vars(entry.options).items() if entry.options else ():
                if field in op.definition.attributes:
                    op.options[field] = _ENUMS[field][value] if field in _ENUMS else value
            graph.ops.append(op)
        computed = {*graph.inputs.values(), *graph.producers()}
        for name, tensor in graph.outputs.items():
            if tensor not in computed and tensor.data is not None:
                graph.outputs[name] = Tensor(tensor.shape, tensor.dtype, quantisation=tensor.quantisation)
                graph.ops.append(Op("RESHAPE", [tensor], [graph.outputs[name]]))
        return graph

    def _gap(self, entry: Any, op: Op) -> str:
        if op.code not in OPS:
            return op.code if op.code.isidentifier() and len(op.code) < 80 else ascii(op.code[:80])
        for outline, tensor in zip((*entry.inputs, *entry.outputs), (*op.inputs, *op.outputs), strict=True):
            stored = self._model.subgraphs[0].tensors[outline.index]
            if tensor.dtype not in _TYPES:
                return f"{op.code} with {tensor.dtype} values"
            if stored.sparsity or stored.isVariable:
                return f"{op.code} with a {'sparse' if stored.sparsity else 'variable'} tensor"
            if tensor.quantisation and len(np.unique(stored.quantization.zeroPoint)) > 1:
                return f"{op.code} with a zero point for each channel"
        if getattr(entry.options, "weightsFormat", 0):
            return f"{op.code} with shuffled weights"
        return ""

    def _tensor(self, outline: Any) -> Tensor:
        if outline.index not in self._tensors:
            shape, stored = outline.shape, self._model.subgraphs[0].tensors[outline.index]
            if (
                len(shape) > _MOST_AXES
                or min(shape, default=0) < 0
                or math.prod(n or 1 for n in shape) > _LARGEST_TENSOR
            ):
                raise ValueError(f"a tensor has the absurd shape {shape[: _MOST_AXES + 1]}.")
            tensor = self._tensors[outline.index] = Tensor(shape, outline.dtype)
            if tensor.dtype in _TYPES and not stored.sparsity:
                tensor.data = self._data(self._model.buffers[stored.buffer], tensor)
                tensor.quantisation = _grid(stored.quantization, tensor) if outline.scale else None
        return self._tensors[outline.index]

    def _data(self, buffer: Any, tensor: Tensor) -> Any:
        raw = (
            np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset) if buffer.size else buffer.data
        )
        if raw is None or (tensor.size and not len(raw)):
            return None
        if len(raw) < (needed := tensor.size * np.dtype(tensor.dtype).itemsize):
            raise ValueError(f"a constant of shape {tensor.shape} has only {len(raw):,} bytes.")
        return raw[:needed].view(tensor.dtype).reshape(tensor.shape)


def _grid(stored: Any, tensor: Tensor) -> Quantisation | None:
    scale, axis = stored.scale, stored.quantizedDimension if len(tensor.shape) > 1 else 0
    zero = int(stored.zeroPoint[0]) if stored.zeroPoint is not None and len(stored.zeroPoint) else 0
    if not scale.any() and scale.size == 1:  # Old converters mark plain integers so.
        return None
    limits = np.iinfo(tensor.dtype)
    if not (
        np.isfinite(scale).all()
        and scale.min() >= 0
        and limits.min <= zero <= limits.max
        and abs(zero) < 2**16
    ):
        raise ValueError("a tensor has an absurd scale or zero point.")
    if scale.size > 1 and not (0 <= axis < len(tensor.shape) and tensor.shape[axis] == scale.size):
        raise ValueError("a tensor has scales for another number of channels.")
    return Quantisation(scale, zero, axis if scale.size > 1 else 0)
