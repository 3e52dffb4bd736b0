"""Sizes that vary, in a file that LiteRT resizes. Where no constant can say one, ops compute it."""

from dataclasses import replace
from functools import cache

from export.ir.builder import GraphBuilder
from export.ir.graph import Graph, Op, Tensor, constant, integers
from export.ir.shapes import numbers
from export.ir.sizes import OPEN_BATCH, Size, at, dims_in, largest

_FUSED = {"fusedActivationFunction": "NONE"}
_CODES = {"+": "ADD", "-": "SUB", "*": "MUL", "//": "DIV", "min": "MINIMUM", "max": "MAXIMUM"}


def stored_size(size: int) -> int:
    """A runtime that cannot resize a file runs it at the largest sizes, but with an open batch of 1."""
    return at(size, {str(dim): 1 if str(dim) == OPEN_BATCH else largest(dim) for dim in dims_in(size)})


def with_computed_sizes(graph: Graph) -> Graph:
    """Gives a graph in which no operand holds a Size, and leaves the given one as it is."""
    g = GraphBuilder(replace(graph, ops=[]), source="size")

    @cache
    def shape_of(x: Tensor) -> Tensor:
        return g.emit("SHAPE", [x], "int32", outType="INT32")

    @cache
    def vector(size: int) -> Tensor:
        if not isinstance(size, Size):
            return constant([size], "int32")
        if size.operator == "dim":
            x = next(x for x in graph.inputs.values() if size in x.shape)
            axis = x.shape.index(size)
            bounds = (constant([number], "int32") for number in (axis, axis + 1, 1))
            return g.emit("STRIDED_SLICE", [shape_of(x), *bounds], beginMask=0)
        if size.operator == "%":
            a, b = size.operands
            return combined("-", vector(a), combined("*", combined("//", vector(a), vector(b)), vector(b)))
        return combined(size.operator, *map(vector, size.operands))

    def combined(operator: str, *operands: Tensor) -> Tensor:
        return g.emit(_CODES[operator], operands, **({} if operator in ("min", "max") else _FUSED))

    @cache
    def computed(sizes: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
        first, *others = map(vector, sizes)
        return g.reshaped(g.emit("CONCATENATION", [first, *others], axis=0) if others else first, shape)

    # They come first, so that a loop's body only reads them.
    ops = [with_constants(op) for op in graph.ops]
    for op in ops:
        op.inputs = [computed(x.sizes, x.shape) if x.sizes else x for x in op.inputs]
    return replace(graph, ops=g.graph.ops + ops)


def with_constants(op: Op) -> Op:
    """Micro and the delegates take only constants here, and these will do for a batch that varies."""
    op = replace(op, inputs=list(op.inputs))
    if op.code == "RESHAPE" and op.inputs[-1].sizes and len(op.inputs) == 2:
        target = [-1 if isinstance(size, Size) else size for size in op.output.shape]
        if target.count(-1) == 1:
            op.inputs[1] = constant(target, "int32")
    elif op.code == "STRIDED_SLICE" and (op.inputs[1].sizes or op.inputs[2].sizes):
        starts, stops, steps = map(numbers, op.inputs[1:])
        mask = op.option("endMask")
        for axis, size in enumerate(op.data.shape):
            starts[axis] = _from_end(starts[axis], size)
            if isinstance(stops[axis], Size) and largest(size - stops[axis]) < steps[axis]:
                stops[axis], mask = 0, mask | 1 << axis
            stops[axis] = _from_end(stops[axis], size)
        op.inputs[1:3], op.options = (integers(starts), integers(stops)), op.options | {"endMask": mask}
    return op


def _from_end(index: int, size: int) -> int:
    is_shorter = isinstance(index, Size) and not isinstance(index - size, Size) and index < size
    return index - size if is_shorter else index
