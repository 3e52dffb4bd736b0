"""Reductions"""

import math
from collections.abc import Callable, Sequence

from export.ir.graph import constant
from export.ir.intervals import FINITE
from export.lowering.arithmetic import add, clip, extreme_index, mul, number_type, reduce, sub, unary
from export.lowering.movement import pad, split, take_ranges
from export.lowering.registry import fixed, fixed_ints, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

Reduction = Callable[[Value, Sequence[int], bool], Value]


def _plain(code: str) -> Reduction:
    return lambda x, axes, keep: reduce(code, x, axes, keep)


def _product(x: Value, axes: Sequence[int], keep: bool) -> Value:
    """Micro has no REDUCE_PROD, so halves are multiplied until one cell is left."""
    for axis in map(x.axis, axes):
        while (size := x.shape[axis]) > 1:
            x = pad(x, [(0, size % 2 if other == axis else 0) for other in range(x.ndim)], 1.0)
            x = mul(*split(x, axis, [x.shape[axis] // 2] * 2))
    return reduce("SUM", x, axes, keep)  # This only drops the axes.


def _log_sum_exp(x: Value, axes: Sequence[int], keep: bool) -> Value:
    largest = reduce("REDUCE_MAX", x, axes)
    if math.isinf(x.builder.likely.magnitude(x.tensor)):  # A row may be masked whole.
        largest = clip(largest, *FINITE)
    rest = unary("LOG", reduce("SUM", unary("EXP", sub(x, largest)), axes))
    return reduce("SUM", add(rest, largest), axes, keep)  # This only drops the axes.


REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _plain("SUM"),
    "ReduceMean": _plain("MEAN"),
    "ReduceMax": _plain("REDUCE_MAX"),
    "ReduceMin": _plain("REDUCE_MIN"),
    "ReduceProd": _product,
    "ReduceL1": lambda x, *over: reduce("SUM", unary("ABS", x), *over),
    "ReduceL2": lambda x, *over: unary("SQRT", reduce("SUM", mul(x, x), *over)),
    "ReduceSumSquare": lambda x, *over: reduce("SUM", mul(x, x), *over),
    "ReduceLogSum": lambda x, *over: unary("LOG", reduce("SUM", x, *over)),
    "ReduceLogSumExp": _log_sum_exp,
}
_EXACT_ON_INTEGERS = ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceSumSquare")


def _register_reduction(op_type: str, apply: Reduction) -> None:
    @lowers(op_type)
    def lowering(
        g: Builder, x: Value, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        if not x.is_float and op_type not in _EXACT_ON_INTEGERS:
            raise UnsupportedError(f"the type {x.dtype}", "Cast to float first.")
        return apply(
            x, fixed_ints(axes, "axes") or ([] if noop_with_empty_axes else range(x.ndim)), bool(keepdims)
        )


def _register_extreme(op_type: str, code: str) -> None:
    @lowers(op_type)
    def lowering(
        g: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = x.axis(axis)
        last = x.shape[axis] - 1
        x = take_ranges(x, {axis: slice(None, None, -1)}) if select_last_index else x
        index = extreme_index(code, x, axis)
        index = sub(last, index) if select_last_index else index
        return index.reshape([*x.shape[:axis], 1, *x.shape[axis + 1 :]]) if keepdims else index


for _name, _apply in REDUCTIONS.items():
    _register_reduction(_name, _apply)
_register_extreme("ArgMax", "ARG_MAX")
_register_extreme("ArgMin", "ARG_MIN")


@lowers("CumSum")
def cumulative_sum(g: Builder, x: Value, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Value:
    place = constant(x.order.index(x.axis(fixed(axis, "axis").item())), "int32")
    operands = [x.stored(dtype=number_type("CUMSUM", x)), place]
    return x.holding(g.emit("CUMSUM", operands, exclusive=bool(exclusive), reverse=bool(reverse)))
