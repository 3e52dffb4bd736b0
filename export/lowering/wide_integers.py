"""int64 arithmetic in a graph that has only int32: avoiding an overflow where possible, or refusing."""

from collections.abc import Callable
from dataclasses import replace

from export.ir.graph import Op, Tensor, constant
from export.ir.intervals import LARGEST_EXACT, LARGEST_INT32
from export.ir.ops import Trait
from export.ir.ranges import WRAPPED
from export.lowering.value import Builder, Value
from qship import CheckFailedError

_SUMS = ("ADD", "SUB", "NEG", "SUM", "CUMSUM")
_REMEDY = (
    "State what the inputs hold with --input-range, to rule this out, or export to ONNX, which has int64."
)


def as_float(x: Value) -> Value:
    """A product that is only wanted as a float is computed as one. `(a - b).float()` is best exact."""
    g = x.builder

    def in_floats(op: Op) -> bool:
        follows = op.code in (*_SUMS, "ABS") or op.has(Trait.MOVES | Trait.SELECTS)
        return op.code in ("MUL", "SUM", "CUMSUM") or (follows and any(_wraps(g, x) for x in op.carried))

    return x.holding(_recomputed(x, in_floats, lambda tensor: g.converted(tensor, "float32")))


def with_same_remainder(x: Value, modulus: int) -> Value:
    """For a hash such as `(ids * 31 + 7) % 1000`, take the remainder of every term on the way."""
    g = x.builder

    def remainder(tensor: Tensor) -> Tensor:
        if tensor.data is not None:
            return constant(tensor.data % modulus, "int32")
        if g.ranges.magnitude(tensor) < modulus:
            return tensor
        return g.emit("FLOOR_MOD", [tensor, constant(modulus, "int32")])

    if not _wraps(g, x.tensor) or modulus <= 0:
        return x
    return x.holding(_recomputed(x, lambda op: op.code in (*_SUMS, "MUL") or op.has(Trait.MOVES), remainder))


def _wraps(g: Builder, tensor: Tensor) -> bool:
    """A narrower type of the model's own wraps just as ours does."""
    return (
        tensor.dtype == "int32"
        and g.whole_types.get(tensor, "int64") == "int64"
        and g.likely[tensor] == WRAPPED
    )


def _recomputed(x: Value, wanted: Callable[[Op], bool], adapt: Callable[[Tensor], Tensor]) -> Tensor:
    """Repeat the `wanted` ops that overflow on the way to `x`, with `adapt` applied to every value."""
    g, repeated, pending = x.builder, set(), [x.tensor]
    while pending:
        tensor = pending.pop()
        op = g.producers.get(tensor)
        if op and op not in repeated and _wraps(g, tensor) and wanted(op):
            repeated.add(op)
            pending += op.carried
    if not repeated:
        return adapt(x.tensor)
    new: dict[Tensor, Tensor] = {}
    for op in [op for op in g.graph.ops if op in repeated]:
        inputs = [(new.get(each) or adapt(each)) if each in op.carried else each for each in op.inputs]
        copy = replace(op, inputs=inputs, options=dict(op.options))
        copy.outputs = [replace(output, dtype=copy.data.dtype) for output in op.outputs]
        g.whole_types.update((output, "int64") for output in g.add(copy) if output.dtype == "int32")
        new.update(zip(op.outputs, map(adapt, copy.outputs), strict=True))
    return new.get(x.tensor) or adapt(x.tensor)


def require_exact(g: Builder) -> None:
    wrapped: dict[str, None] = {}
    rounded: dict[str, None] = {}
    used = replace(g.graph)
    used.drop_unused_ops()
    for op in used.ops:
        if op.output not in g.whole_types:
            continue
        if _wraps(g, op.output) and op.output not in g.may_wrap:
            if any(_wraps(g, x) for x in op.carried):
                continue  # Only the first of them is named.
            wrapped[op.output.source] = None
        elif op.output.dtype == "float32" and g.likely.magnitude(op.output) > LARGEST_EXACT:
            rounded[op.output.source] = None
    for places, limit, dtype in ((wrapped, LARGEST_INT32, "int32"), (rounded, LARGEST_EXACT, "float32")):
        if places:
            raise CheckFailedError(
                f"Whole numbers in {', '.join(list(places)[:3])} may pass ±{limit:,}, and would then be "
                f"wrong, as the file computes them in {dtype}. Nothing was written.",
                _REMEDY,
            )
