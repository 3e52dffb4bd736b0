"""Lowering what a detector does around its NMS, where the number of rows depends on the data.

Such a value has room for the most rows that there can be, and its `Rows` say how many are in use. Most ops
treat each row alike, so they are lowered as usual. A shape that holds the count is lowered three times: as
the real number for arithmetic, and as constants for a full and for an empty axis, which size other values.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from export.ir.intervals import LARGEST_INT32
from export.ir.sizes import largest
from export.lowering.arithmetic import add, mul
from export.lowering.folding import attributes_of
from export.lowering.selections.rows import Rows
from export.lowering.selections.rules import RULES, Call, by_broadcasting, is_elementwise
from export.lowering.size_arithmetic import as_operand
from export.lowering.value import Builder, Value
from qship.arrays import Array

Lower = Callable[[list[Any]], list[Any]]  # It lowers the node, with those operands.

# These operands give the size of the result. A branch on the count is taken as a guard for there being none.
_SIZING = {
    "Reshape": (1,), "Expand": (1,), "ConstantOfShape": (0,), "Range": (0, 1), "Slice": (1, 2), "TopK": (1,),
    "Pad": (1,), "Tile": (1,), "If": (0,),
}  # fmt: skip
_SELECTING = ("NonZero", "NonMaxSuppression")


@dataclass(frozen=True)
class _Counted:
    full: Any
    empty: Any


class Selections:
    def __init__(self, g: Builder, is_detector: bool) -> None:
        self._g, self._is_detector = g, is_detector
        # Each entry keeps its value, and so its id, alive.
        self._known: dict[int, tuple[Any, Rows | _Counted]] = {}

    def lower(self, node: onnx.NodeProto, inputs: list[Any], lower: Lower) -> list[Any]:
        known = {at: self._known[id(x)][1] for at, x in enumerate(inputs) if id(x) in self._known}
        if not (known or (self._is_detector and node.op_type in _SELECTING)):
            return lower(inputs)
        if not all(x is None or isinstance(x, Value | np.ndarray) for x in inputs):
            return []  # An earlier node has failed.
        rows = {at: x for at, x in known.items() if isinstance(x, Rows)}
        counted = {at: x for at, x in known.items() if isinstance(x, _Counted)}
        if node.op_type in ("Shape", "Size") and rows:
            return [self._measured(inputs[0], rows[0], lower)]
        sizing = {at: x for at, x in counted.items() if at in _SIZING.get(node.op_type, ())}
        if not (rows or sizing or node.op_type in _SELECTING):
            return self._on_counts(node, inputs, counted, lower)
        operands = [sizing[at].full if at in sizing else x for at, x in enumerate(inputs)]
        if node.op_type == "If":
            return lower(operands)
        rule = by_broadcasting if is_elementwise(node.op_type) else RULES.get(node.op_type)
        counts = {at: (self._g.lift(inputs[at]), _varying(x)) for at, x in sizing.items()}
        call = Call(self._g, node, attributes_of(node), operands, rows, counts, lower)
        if not rule:
            raise call.refusal()
        results, own = rule(call)
        # Rows that go on in another form than these may all be read.
        for at, each in rows.items():
            if at not in call.spared and not (own and own.needs is each.needs):
                each.needs(largest(inputs[at].shape[each.axis]))
        return [self._noted(x, own) for x in results] if own else results

    def _noted(self, x: Any, what: Rows | _Counted) -> Any:
        """A lowering may give back its operand, so the result gets an identity of its own."""
        x = replace(x) if isinstance(x, Value) else np.asarray(x).view()
        self._known[id(x)] = x, what
        return x

    def _measured(self, x: Any, rows: Rows, lower: Lower) -> Any:
        """Shape and Size are linear in the count."""
        rows.needs(largest(x.shape[rows.axis]))

        def at(count: int) -> Any:
            shape = [count if axis == rows.axis else size for axis, size in enumerate(x.shape)]
            stand_in = self._g.value(replace(self._g.lift(x).tensor, shape=tuple(shape), data=None))
            return lower([stand_in])[0]

        full, empty, one = at(x.shape[rows.axis]), at(0), at(1)
        slope = as_operand(self._g, _entries(one) - _entries(empty))
        return self._noted(add(mul(rows.count, slope), empty).typed("int64"), _Counted(full, empty))

    def _on_counts(
        self, node: onnx.NodeProto, inputs: list[Any], counted: dict[int, _Counted], lower: Lower
    ) -> list[Any]:
        if node.op_type in ("Shape", "Size") or any(
            isinstance(x, Value) and not x.tensor.sizes for at, x in enumerate(inputs) if at not in counted
        ):
            return lower(inputs)
        fulls, empties = (
            lower([getattr(counted[at], end) if at in counted else x for at, x in enumerate(inputs)])
            for end in ("full", "empty")
        )
        if not all(map(_is_known, (*fulls, *empties))):
            return lower(inputs)
        ends = list(map(_Counted, fulls, empties))
        if not any(_varying(x).any() for x in ends):
            return fulls
        return list(map(self._noted, lower([_within_int32(x) for x in inputs]), ends))


def _is_known(x: Any) -> bool:
    return isinstance(x, np.ndarray) or bool(isinstance(x, Value) and x.tensor.sizes)


def _entries(x: Any) -> Array:
    return np.array(x.tensor.sizes, object).reshape(x.shape) if isinstance(x, Value) else x.astype(object)


def _varying(x: _Counted) -> Array:
    return np.asarray(_entries(x.full) != _entries(x.empty), bool)


def _within_int32(x: Any) -> Any:
    """Exporters write the largest int64 for no limit."""
    is_wide = isinstance(x, np.ndarray) and x.dtype == np.int64
    return np.asarray(x.clip(-LARGEST_INT32, LARGEST_INT32)) if is_wide else x
