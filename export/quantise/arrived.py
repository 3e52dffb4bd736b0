"""A model that arrives dynamically quantised keeps its weights, and if need be its way of rounding inputs.

It has one scale for a whole input, where the file's layers have one for each row. So the file is nearer to
the unrounded answer. Where outliers make the model's own error large, only the same rounding matches it.
"""

from dataclasses import replace

from export.ir.graph import Graph, Op, Tensor, constant
from export.ir.ops import Trait
from export.ir.qparams import spacing_of
from export.quantise.tables import by_constant
from export.quantise.weights import is_exact, rows_of, with_zero_point


def rounded_before(graph: Graph) -> list[Op]:
    """The layers and tables that hold the real values of integers."""
    found = []
    for tensor, group in by_constant(graph).items():
        rows = rows_of(group[0]) if group[0].has(Trait.WEIGHTED) else [tensor.values]
        if all(spacing_of(row) is not None for row in rows):
            found += group
    return found


def stays_exact(op: Op) -> bool:
    """Whether int8 can store what was rounded before with no further rounding."""
    return not op.has(Trait.WEIGHTED) or bool(with_zero_point(op)) or is_exact(op, {})


def with_rounded_inputs(graph: Graph, steps: int) -> Graph:
    """The input of each such layer is rounded, in floats, to that many steps between its extremes."""
    layers, ops = {op for op in rounded_before(graph) if op.has(Trait.WEIGHTED)}, list[Op]()
    rounded: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        if op in layers:
            if op.data not in rounded:
                rounded[op.data] = _rounded(op.data, steps, ops)
            op = replace(op, inputs=[rounded[x] if x is op.data else x for x in op.inputs])
        ops.append(op)
    return replace(graph, ops=ops)


def _rounded(x: Tensor, steps: int, ops: list[Op]) -> Tensor:
    def emit(code: str, *inputs: Tensor | float, **options: bool) -> Tensor:
        operands = [each if isinstance(each, Tensor) else constant(each) for each in inputs]
        shape = (1,) * len(x.shape) if options else operands[0].shape
        ops.append(Op(code, operands, [Tensor(shape, "float32", source=x.source)], options))
        return ops[-1].output

    axes = constant(range(len(x.shape)), "int32")
    low = emit("MINIMUM", emit("REDUCE_MIN", x, axes, keepDims=True), 0)
    high = emit("MAXIMUM", emit("REDUCE_MAX", x, axes, keepDims=True), 0)
    step = emit("MAXIMUM", emit("DIV", emit("SUB", high, low), steps), 1e-30)
    top = emit("ADD", emit("ROUND", emit("DIV", low, step)), steps)
    return emit("MUL", emit("MINIMUM", emit("ROUND", emit("DIV", x, step)), top), step)
