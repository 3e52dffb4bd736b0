"""Where each op leaves an axis of rows, and what it must do if it works along that axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

from export.ir.graph import integers
from export.ir.intervals import LARGEST_EXACT, LARGEST_FLOAT
from export.ir.sizes import largest
from export.lowering.arithmetic import add, compare, div, elementwise, maximum, minimum, mul, sub, unary
from export.lowering.movement import concatenate, take_by_row, take_ranges
from export.lowering.ops import activations, logic, trigonometry
from export.lowering.ops import elementwise as arithmetic
from export.lowering.registry import LOWERINGS, fixed_ints
from export.lowering.selections.rows import Rows, joined, places_in
from export.lowering.selections.suppression import LOWEST, suppression
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

Result: TypeAlias = tuple[list[Any], Rows | None]
Rule: TypeAlias = Callable[["Call"], Result]

RULES: dict[str, Rule] = {}
_CELLWISE = {family.__name__ for family in (activations, arithmetic, logic, trigonometry)}


@dataclass(frozen=True)
class Call:
    g: Builder
    node: onnx.NodeProto
    attributes: dict[str, Any]
    operands: list[Any]  # Those that give sizes are as they would be for full axes.
    rows: dict[int, Rows]  # The operands at these places have rows.
    # An operand that gives sizes has the real ones here, and a mask of those that vary.
    counts: dict[int, tuple[Value, Array]]
    lowering: Callable[[list[Any]], list[Any]]
    spared: set[int] = field(default_factory=set)  # The rule itself says how many of these rows are read.

    def lower(self, first: Any = None) -> list[Any]:
        return self.lowering(self.operands if first is None else [first, *self.operands[1:]])

    def value(self, place: int) -> Value:
        return self.g.lift(self.operands[place])

    def axes(self, name: str, place: int) -> list[int]:
        """Gives an operand that was once an attribute."""
        given = self.operands[place] if place < len(self.operands) else None
        return list(self.attributes.get(name) or fixed_ints(given, name))

    def axis(self, usual: int) -> int:
        return int(self.attributes.get("axis", usual)) % self.operands[0].ndim

    def count(self, place: int) -> tuple[int, Value] | None:
        """Gives the entry of an operand that follows the count, and its real value."""
        if place not in self.counts:
            return None
        real, varying = self.counts[place]
        entry, *others = np.flatnonzero(varying).tolist()
        if others:
            raise self.refusal()
        return entry, take_ranges(real.reshape([real.size]), {0: range(entry, entry + 1)}).reshape([])

    def only(self, *places: int) -> Rows:
        """Gives the rows of those operands, which agree. No other may have any."""
        if not self.rows or self.rows.keys() - set(places) or len({x.axis for x in self.rows.values()}) > 1:
            raise self.refusal()
        return next(iter(self.rows.values()))

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(
            "a number of rows that depends on the data",
            "Apply it before the boxes are selected, or outside the network.",
        )


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def is_elementwise(op_type: str) -> bool:
    return (
        op_type not in RULES and op_type in LOWERINGS and LOWERINGS[op_type].function.__module__ in _CELLWISE
    )


@_rule("Identity")
def by_broadcasting(call: Call) -> Result:
    results = call.lower()
    moved = [
        replace(x, axis=x.axis + results[0].ndim - call.operands[at].ndim) for at, x in call.rows.items()
    ]
    if len({x.axis for x in moved}) > 1:
        raise call.refusal()
    return results, moved[0]


@_rule("NonMaxSuppression")
def _suppress(call: Call) -> Result:
    scores = call.value(1)
    if call.rows.get(1, Rows(2, scores)).axis != 2 or (0 in call.rows and 1 not in call.rows):
        raise call.refusal()
    scores = call.rows[1].filled(scores, LOWEST) if call.rows else scores
    kept, rows = suppression(call.g, call.value(0), scores, *call.operands[2:], **call.attributes)
    return [kept], rows


@_rule("NonZero")
def _nonzero(call: Call) -> Result:
    if not call.rows and isinstance(call.operands[0], np.ndarray):
        return call.lower(), None
    x = call.rows[0].filled(call.value(0), 0) if call.rows else call.value(0)
    mask = x if x.dtype == "bool" else compare("NOT_EQUAL", x, 0)
    places, count = places_in(mask.reshape([x.size]))
    coordinates = []
    for axis, size in enumerate(x.shape):
        stride = math.prod(x.shape[axis + 1 :])
        along = places if stride == 1 else div(places, stride)
        coordinates.append(elementwise("FLOOR_MOD", along, size) if axis else along)
    return [concatenate(call.g, [each.reshape([1, places.size]) for each in coordinates], 0)], Rows(1, count)


@_rule("Reshape Flatten Squeeze Unsqueeze")
def _reshape(call: Call) -> Result:
    """The rows may also be merged with the axes after them, or split from those."""
    rows, before = call.only(0), call.operands[0].shape
    (result,), size, outer = call.lower(), before[rows.axis], math.prod(before[: rows.axis])
    axes = [axis for axis in range(result.ndim) if math.prod(result.shape[:axis]) == outer]
    if not axes:
        raise call.refusal()
    axis = next((axis for axis in axes if result.shape[axis] != 1), axes[0])
    if (new := result.shape[axis]) == size:
        return [result], replace(rows, axis=axis)
    if new % size and size % new:
        raise call.refusal()
    return [result], Rows(axis, mul(rows.count, new // size) if new > size else div(rows.count, size // new))


@_rule("Transpose")
def _transpose(call: Call) -> Result:
    rows, order = call.only(0), list(call.attributes.get("perm") or range(call.operands[0].ndim)[::-1])
    return call.lower(), replace(rows, axis=order.index(rows.axis))


@_rule("Expand ConstantOfShape Tile")
def _fill(call: Call) -> Result:
    place = len(call.operands) - 1
    if not (counted := call.count(place)):
        results, rows = by_broadcasting(call)
        assert rows
        # Repeated rows would have padding between them.
        if results[0].shape[rows.axis] != call.operands[0].shape[call.only(0).axis]:
            raise call.refusal()
        return results, rows
    results, (entry, count) = call.lower(), counted
    axis = entry + results[0].ndim - call.operands[place].size
    if call.node.op_type == "Tile" and call.operands[0].shape[axis] != 1:
        raise call.refusal()
    return results, Rows(axis, count)


@_rule("Range")
def _range(call: Call) -> Result:
    counted = call.count(1)
    if not counted or 0 in call.counts or call.operands[2] != 1:
        raise call.refusal()
    return call.lower(), Rows(0, maximum(sub(counted[1], call.operands[0]), 0))


@_rule("Gather")
def _gather(call: Call) -> Result:
    axis, indices, data = call.axis(0), call.operands[1], call.rows.get(0)
    if data and data.axis != axis:
        moved = data.axis + (indices.ndim - 1 if data.axis > axis else 0)
        return call.lower(), replace(call.only(0), axis=moved)
    if data and isinstance(indices, np.ndarray) and (indices < 0).any():
        raise call.refusal()
    picks = call.rows.get(1)
    return call.lower(), picks and replace(picks, axis=axis + picks.axis)


@_rule("GatherND")
def _gather_by_tuples(call: Call) -> Result:
    indices, data = call.operands[1], call.rows.get(0)
    if data and data.axis >= indices.shape[-1]:
        return call.lower(), replace(call.only(0), axis=data.axis - indices.shape[-1] + indices.ndim - 1)
    return call.lower(), call.rows.get(1)


@_rule("GatherElements")
def _gather_elements(call: Call) -> Result:
    return call.lower(), call.rows.get(1)


@_rule("ScatterND")
def _assign(call: Call) -> Result:
    """Only slices are taken, such as `x[:, :4] = y`. Computed indices beyond the count would do harm."""
    if not isinstance(call.operands[1], np.ndarray):
        raise call.refusal()
    return call.lower(), call.rows.get(0)


@_rule("Slice")
def _slice(call: Call) -> Result:
    x, starts, ends = call.operands[0], call.axes("starts", 1), call.axes("ends", 2)
    axes = [axis % x.ndim for axis in call.axes("axes", 3)] or list(range(len(starts)))
    rows, counted = call.rows.get(0), call.count(2)
    axis = axes[counted[0]] if counted else rows.axis if rows else None
    if axis is None or axis not in axes:
        return call.lower(), call.only(0)
    entry = axes.index(axis)
    start, end, step = starts[entry], ends[entry], (call.axes("steps", 4) or [1] * len(axes))[entry]
    if start < 0 or end < 0 or step != 1 or 1 in call.counts or (rows and rows.axis != axis):
        raise call.refusal()
    count = counted[1] if counted else call.g.lift(np.array(min(end, largest(x.shape[axis]))))
    if rows:
        rows.needs(largest(min(end, largest(x.shape[axis]))))
        call.spared.add(0)
        count = minimum(rows.count, count)
    return call.lower(), Rows(axis, maximum(sub(count, start), 0) if start else count)


@_rule("Concat")
def _concatenate(call: Call) -> Result:
    rows = call.only(*range(len(call.operands)))
    if call.axis(0) != rows.axis or len(call.operands) == 1:
        return call.lower(), rows
    parts = [(call.value(at), call.rows.get(at)) for at, x in enumerate(call.operands) if x.size]
    result, rows = joined(parts, rows.axis)
    return [result], rows


@_rule("Pad")
def _pad(call: Call) -> Result:
    rows, x, amounts = call.only(0), call.value(0), call.axes("pads", 1)
    axes = [axis % x.ndim for axis in call.axes("axes", 3)] or list(range(x.ndim))
    counted, entry = call.count(1), axes.index(rows.axis) if rows.axis in axes else None
    if entry is None or not (counted or amounts[entry] or amounts[entry + len(axes)]):
        return call.lower(), rows
    last, fill = entry + len(axes), (*call.operands, None)[2]
    if (
        amounts[entry]
        or (counted and counted[0] != last)
        or call.attributes.get("mode", "constant") != "constant"
    ):
        raise call.refusal()
    filled = rows.filled(x, 0 if fill is None or not fill.size else fill.reshape([]))
    results = [each.typed(x.dtype) for each in call.lower(filled)]
    return results, Rows(rows.axis, add(rows.count, counted[1] if counted else amounts[last]))


@_rule("Split Softmax LogSoftmax CumSum")
def _across_rows(call: Call) -> Result:
    rows, op_type = call.only(0), call.node.op_type
    if op_type != "CumSum" and call.axis(0 if op_type == "Split" else -1) == rows.axis:
        raise call.refusal()
    return call.lower(rows.filled(call.value(0), 0) if op_type == "CumSum" else None), rows


@_rule("ReduceMax ReduceMin ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ArgMax ArgMin")
def _reduce(call: Call) -> Result:
    rows, x, op_type = call.only(0), call.value(0), call.node.op_type
    axes = [call.axis(0)] if op_type.startswith("Arg") else call.axes("axes", 1)
    axes = [axis % x.ndim for axis in axes] or list(range(x.ndim))
    if rows.axis not in axes:
        dropped = 0 if call.attributes.get("keepdims", 1) else sum(axis < rows.axis for axis in axes)
        return call.lower(), replace(rows, axis=rows.axis - dropped)
    last = LARGEST_FLOAT if x.is_float else LARGEST_EXACT - 1
    (result,) = call.lower(rows.filled(x, {"Max": -last, "Min": last, "rod": 1}.get(op_type[-3:], 0)))
    if op_type == "ReduceMean":
        result = div(mul(result, x.shape[rows.axis]), rows.count)
    return [result], None


@_rule("TopK")
def _top_k(call: Call) -> Result:
    """A detector cannot run on Micro anyway, so it gets TFLite's own op."""
    x, axis, rows, counted = call.value(0), call.axis(-1), call.rows.get(0), call.count(1)
    if rows and rows.axis != axis:
        return call.lower(), call.only(0)
    is_largest, (k,) = call.attributes.get("largest", 1), call.axes("k", 1)
    k = min(k, x.shape[axis])
    keys = x.holding(x.stored()).typed("float32")
    keys = keys if is_largest else unary("NEG", keys)
    keys = rows.filled(maximum(keys, LOWEST), LOWEST) if rows else keys
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    lines = [x.size // x.shape[axis], x.shape[axis]]
    _, found = call.g.emit_many("TOPK_V2", [keys.transpose(order).reshape(lines).plain(), integers(k)])
    found.dtype = "int32"
    places = minimum(maximum(call.g.value(found, dtype="int64"), 0), x.shape[axis] - 1)
    results = [take_by_row(x.transpose(order).reshape(lines), places), places]
    shape, back = [*(x.shape[other] for other in order[:-1]), k], np.argsort(order).tolist()
    count = counted[1] if counted else call.g.lift(np.array(k))
    own = Rows(axis, minimum(rows.count, count) if rows else count)
    return [each.reshape(shape).transpose(back) for each in results], own


@_rule("RoiAlign")
def _regions(call: Call) -> Result:
    return call.lower(), call.only(1, 2)


@_rule(
    "Conv ConvTranspose Gemm MatMul MaxPool AveragePool GlobalAveragePool "
    "BatchNormalization LayerNormalization"
)
def _by_row(call: Call) -> Result:
    rows = call.only(0)
    if rows.axis or call.attributes.get("transA") or not 1 < call.operands[0].ndim >= call.operands[-1].ndim:
        raise call.refusal()
    return call.lower(), rows
