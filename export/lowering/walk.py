"""Lowering an ONNX graph node by node. It goes on after a failure, to list all failures at once."""

from collections import ChainMap
from collections.abc import Collection, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import export.lowering.ops  # noqa: F401
from export.ir.builder import add_output
from export.ir.graph import Graph, Tensor
from export.ir.intervals import LARGEST_INT32, Bounds
from export.ir.sizes import Dims, FixedSizeError, VaryingSizeError, dimensions, varying_axis
from export.lowering.curves import Curves
from export.lowering.folding import attributes_of, fold, is_random
from export.lowering.integer_uses import NarrowedInputs, only_indices
from export.lowering.masks import masks_as_where
from export.lowering.quantised_operators import with_float_operators
from export.lowering.registry import LOWERINGS, Lowering
from export.lowering.selections import Selections
from export.lowering.size_arithmetic import SizeArithmetic
from export.lowering.subgraphs import Subgraph, safe_operands
from export.lowering.value import CHANNELS_LAST, Builder, Order, UnsupportedError, Value
from export.lowering.wide_integers import require_exact
from qship import BadInputError
from qship.arrays import Array
from qship.formats.onnx_detections import has_suppression
from qship.formats.onnx_file import module_of, onnx_signature
from qship.formats.opsets import opset_of, upgraded
from qship.formats.signature import TensorSpec

OLDEST_OPSET = 11
# Micro and the browser runtimes have no int64.
_FILE_TYPES = {name: name for name in ("float32", "bool", "int8", "uint8", "int16", "int32")} | {
    "int64": "int32"
}
_USUAL_REMEDY = "Build it from supported ops, or apply it outside the network."
_REMEDIES = {"NonZero": "Its size depends on the data: use torch.where or multiply by the mask."}
_FAILED = object()  # Stands for the outputs of a node that could not be lowered.
# Each problem and its remedy lead to the places that have it.
_Problems = dict[tuple[str, str], dict[str, None]]


class UnsupportedOpsError(BadInputError):
    """The model has ops that cannot be lowered. Another exporter may write it without them."""

    ops: frozenset[str] = frozenset()  # These have no lowering at all, whatever their attributes.


def lower_model(
    model: onnx.ModelProto,
    shapes: Sequence[Sequence[int | str]],
    dims: Dims,
    ranges: Sequence[Bounds | None],
    channels_last: bool,
    most_unrolled: int,
) -> Builder:
    if model.functions:
        from onnx.inliner import inline_local_functions

        model = inline_local_functions(model)
    model = upgraded(model, OLDEST_OPSET)
    opset = opset_of(model)
    g, signature = Builder(Graph(dims=dims), opset=opset, most_unrolled=most_unrolled), onnx_signature(model)
    sizes = dimensions(dims)

    def outer_order(rank: int) -> Order:
        return CHANNELS_LAST if channels_last and rank == 4 else tuple(range(rank))

    values: dict[str, Any] = {"": None}
    for spec, given in zip(signature.inputs, shapes, strict=True):
        shape = [sizes[size] if isinstance(size, str) else size for size in given]
        order = outer_order(len(shape))
        g.graph.inputs[spec.name] = Tensor(tuple(shape[axis] for axis in order), _file_type(g, spec))
        values[spec.name] = g.value(g.graph.inputs[spec.name], order, spec.dtype)
    g.graph.input_ranges = {x: span for x, span in zip(g.graph.inputs.values(), ranges, strict=False) if span}
    fitting = {
        spec.name
        for spec, span in zip(signature.inputs, ranges, strict=False)
        if span and max(-span[0] - 1, span[1]) <= LARGEST_INT32
    }
    narrowed = NarrowedInputs(
        x.name for x in signature.inputs if x.dtype == "int64" and x.name not in fitting
    )
    problems = _Walker(g, SizeArithmetic(g), Selections(g, has_suppression(model)), narrowed).walk(
        model.graph, values
    )
    outputs = () if problems else signature.outputs  # After a failure, some may have no value.
    for spec in outputs:
        try:
            result = g.lift(values[spec.name])
            add_output(g, spec.name, result.stored(outer_order(result.ndim), _file_type(g, spec)))
        except UnsupportedError as error:
            problems.setdefault((f"an output with {error.args[0]}", _USUAL_REMEDY), {})[spec.name] = None
    if problems:
        lines = [
            f"  {what}, in {_listed(list(places))}\n    {remedy}"
            for (what, remedy), places in problems.items()
        ]
        if all(remedy == FixedSizeError.REMEDY for _, remedy in problems):
            raise FixedSizeError.of(
                f"{what}, in {_listed(list(places))}" for (what, _), places in problems.items()
            )
        refusal = UnsupportedOpsError(
            "\n".join(["These ops cannot be exported to TFLite, C or WebAssembly:", *lines]),
            "docs/ops.md lists the supported ops.",
        )
        refused = {what.partition(" with ")[0] for what, _ in problems}
        refusal.ops = frozenset(refused - {*LOWERINGS, "Constant", "an output"})
        raise refusal
    require_exact(g)
    return g


def _listed(places: list[str]) -> str:
    return ", ".join(places[:8]) + (f" and {len(places) - 8} more" if len(places) > 8 else "")


def _file_type(g: Builder, spec: TensorSpec) -> str:
    if spec.dtype not in _FILE_TYPES:
        raise BadInputError(
            f"{spec.name} has the type {spec.dtype}.", f"Use one of: {', '.join(_FILE_TYPES)}."
        )
    if _FILE_TYPES[spec.dtype] != spec.dtype:
        g.notes[f"{spec.dtype} input or output as {_FILE_TYPES[spec.dtype]}"] += 1
    return _FILE_TYPES[spec.dtype]


@dataclass(frozen=True)
class _Walker:
    g: Builder
    arithmetic: SizeArithmetic
    selections: Selections
    narrowed: NarrowedInputs
    is_speculative: bool = False

    def walk(
        self, graph: onnx.GraphProto, values: MutableMapping[str, Any], wanted: Sequence[str] = ()
    ) -> _Problems:
        """Adds to `values` the wanted outputs, which are by default all of them."""
        g, wanted = self.g, wanted or [output.name for output in graph.output]
        values.update({tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer})
        nodes, read = _needed(with_float_operators(masks_as_where(graph)), wanted)
        curves, indices, problems = Curves(), only_indices(nodes, wanted), _Problems()
        for node in nodes:
            module, inputs = module_of(node), [values.get(name, _FAILED) for name in node.input]
            g.source, g.output_count = f"{module}/{node.op_type}".lstrip("/"), len(node.output)
            self.narrowed.follow(node, inputs)
            if self.is_speculative:
                inputs = safe_operands(node, inputs)
            emitted = len(g.graph.ops)
            inner = {x.name: _Subgraph(self, x.g, values) for x in node.attribute if x.type == x.GRAPH}
            try:
                results = self.selections.lower(node, inputs, partial(self._lower, node, curves, inner))
                if node.output[0] in indices and not inner:
                    g.may_wrap.update(op.output for op in g.graph.ops[emitted:])
                if results and read.intersection(filter(None, node.output[len(results) :])):
                    raise UnsupportedError("more than its first output")
                values.update((name, x) for name, x in zip(node.output, results, strict=False) if name)
            except _SubgraphError as error:
                for problem, places in error.problems.items():
                    problems.setdefault(problem, {}).update(places)
            except VaryingSizeError as error:
                shapes = [x.shape for x in inputs if isinstance(x, Value)]
                what = f"{node.op_type} with {varying_axis(error.size, shapes)}"
                problems.setdefault((what, FixedSizeError.REMEDY), {})[_place(node)] = None
            except UnsupportedError as error:
                detail, remedy = (*error.args, _REMEDIES.get(node.op_type, _USUAL_REMEDY))[:2]
                what = f"{node.op_type} with {detail}" if detail else node.op_type
                problems.setdefault((what, remedy), {})[_place(node)] = None
        return problems

    def _lower(
        self, node: onnx.NodeProto, curves: Curves, inner: dict[str, Any], inputs: list[Any]
    ) -> list[Any]:
        lower = partial(_lower_node, self.g, node, inputs, curves, inner)
        is_about_sizes = self.g.graph.dims and not inner and any(isinstance(x, Value) for x in inputs)
        return self.arithmetic.fold(node, inputs, lower) if is_about_sizes else lower()


@dataclass
class _SubgraphError(UnsupportedError):
    problems: _Problems  # It is empty if the subgraph only reads what has failed before.


@dataclass(frozen=True)
class _Subgraph:
    walker: _Walker
    graph: onnx.GraphProto
    outer: MutableMapping[str, Any]

    @property
    def output_count(self) -> int:
        return len(self.graph.output)

    @property
    def speculative(self) -> "_Subgraph":
        return replace(self, walker=replace(self.walker, is_speculative=True))

    def __call__(self, *inputs: Any) -> list[Any]:
        results, problems = self._lower(inputs, range(self.output_count))
        if problems or any(x is _FAILED for x in results):
            raise _SubgraphError(problems)
        return results

    def folded(self, inputs: Sequence[Array | None], wanted: Collection[int]) -> list[Array | None]:
        results, _ = self._lower([_FAILED if x is None else x for x in inputs], wanted)
        return [x if isinstance(x, np.ndarray) else None for x in results]

    def _lower(self, inputs: Sequence[Any], wanted: Collection[int]) -> tuple[list[Any], _Problems]:
        g, names = self.walker.g, [self.graph.output[place].name for place in wanted]
        values = ChainMap(
            {port.name: x for port, x in zip(self.graph.input, inputs, strict=True)}, self.outer
        )
        source, problems = g.source, self.walker.walk(self.graph, values, names)
        g.source = source
        return [values.get(name, _FAILED) for name in names], problems


def _place(node: onnx.NodeProto) -> str:
    if module := module_of(node):
        return f"module {module}"
    return f"the top module ({node.name})" if node.name else "the model"


def _needed(nodes: list[onnx.NodeProto], outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """Finds the nodes that the outputs depend on, and all names that those read."""
    kept, read = [], set(outputs)
    for node in reversed(nodes):
        if read.intersection(filter(None, node.output)):
            kept.append(node)
            read.update(node.input)
            for inner in (each.g for each in node.attribute if each.type == each.GRAPH):
                read |= _needed(list(inner.node), (output.name for output in inner.output))[1]
    return kept[::-1], read


def _lower_node(
    g: Builder, node: onnx.NodeProto, inputs: list[Any], curves: Curves, inner: dict[str, Subgraph]
) -> list[Any]:
    if is_random(node):
        raise UnsupportedError("", "It is random, so no two runs agree. Leave it out in eval mode.")
    if node.domain not in ("", "ai.onnx"):
        raise UnsupportedError("no standard ONNX definition")
    if not inner and all(x is None or isinstance(x, np.ndarray) for x in inputs):
        return fold(node, inputs, g.opset)
    if node.op_type not in LOWERINGS:
        raise UnsupportedError("")
    lowering, attributes = LOWERINGS[node.op_type], attributes_of(node) | inner
    if unknown := [name for name in attributes if name not in lowering.signature.parameters]:
        raise UnsupportedError(f"the attribute {unknown[0]}")
    if any(x is _FAILED for x in inputs):
        return []
    try:
        with np.errstate(all="ignore"):
            result = lowering.function(g, *_operands(g, lowering, inputs), **attributes)
            result = curves.follow(node.op_type, inputs, result)
    except (ValueError, IndexError) as error:
        raise UnsupportedError(
            f"operands that do not fit ({error})", "Check the input shape and --batch."
        ) from error
    results = result if isinstance(result, list) else [result]
    for x in results:
        if isinstance(x, Value) and "int" in x.dtype:
            g.whole_types.setdefault(x.tensor, x.dtype)
    return list(map(_unwrapped, results))


def _operands(g: Builder, lowering: Lowering, inputs: list[Any]) -> list[Any]:
    wants_value = [parameter.annotation is Value for parameter in lowering.signature.parameters.values()][1:]
    return [
        g.lift(x) if index < len(wants_value) and wants_value[index] else x for index, x in enumerate(inputs)
    ]


def _unwrapped(result: Any) -> Any:
    """A constant that a lowering has only wrapped can go on being folded."""
    if isinstance(result, Value) and result.tensor.data is not None:
        return result.tensor.data.transpose(np.argsort(result.order)).astype(result.dtype)
    return result
