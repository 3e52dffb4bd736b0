"""What an ONNX graph does with its integers, which tells whether int32 can hold them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from export.ir.intervals import LARGEST_INT32
from qship import CheckFailedError

_MOVES = (
    *("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice"),
    *("Split", "Gather", "Floor", "Round", "Abs", "Neg", "ReduceMax", "ReduceMin", "Clip"),
)
_MEETS = ("Add", "Sub", "Div", "Mod", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
# A minute, an hour, a day and a week, in milliseconds. In finer units, all but one are beyond int32 anyway.
_DURATIONS = (60_000, 3_600_000, 86_400_000, 604_800_000, 60_000_000)
_KEEP_REMAINDERS = ("Add", "Sub", "Mul", "Neg", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


class NarrowedInputs:
    """Follows int64 inputs through casts, moves and scaling, to the constants that they meet."""

    def __init__(self, names: Iterable[str]) -> None:
        self._scaled = {name: (name, 1.0) for name in names}  # For each value: an input, and its divisor.

    def follow(self, node: onnx.NodeProto, inputs: Sequence[Any]) -> None:
        if not (found := [(at, self._scaled[x]) for at, x in enumerate(node.input) if x in self._scaled]):
            return
        place, (name, divisor) = found[0]
        if node.op_type in _MOVES and place == 0:
            self._scaled.update(dict.fromkeys(node.output, (name, divisor)))
        if node.op_type not in (*_MEETS, "Mul") or (place and node.op_type in ("Div", "Mod")):
            return
        other = inputs[1 - place]
        if not isinstance(other, np.ndarray):
            return
        sizes = np.abs(other[other != 0].astype(np.float64))
        sizes = (1 / sizes if node.op_type == "Mul" else sizes) * divisor
        # Beyond int64 lie only the stand-ins for infinity, and a table of factors spans any size.
        is_factor = node.op_type in ("Mul", "Div")
        sizes = sizes[sizes < 2.0**63]
        if is_factor and len(sizes) > len(_DURATIONS):
            return
        is_wide = sizes > LARGEST_INT32 + 1
        if is_factor or node.op_type == "Mod":
            for turn in (1, 2 * math.pi):
                is_wide |= np.isclose(sizes[:, None] * turn, _DURATIONS, rtol=1e-6).any(axis=1)
        if is_wide.any():
            raise CheckFailedError(
                f"The file would take {name} as int32, but the network measures it against "
                f"{sizes[is_wide].max():,.0f}, as it would a timestamp or a 64-bit id. Nothing was written.",
                "Subtract an origin or reduce it before the network, or export to ONNX, which has int64. "
                f"If it does stay within ±{LARGEST_INT32:,}, state that with --input-range.",
            )
        if is_factor and len(sizes) == 1:
            self._scaled[node.output[0]] = name, float(sizes[0])
        elif node.op_type in ("Add", "Sub"):
            self._scaled[node.output[0]] = name, divisor


def only_indices(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> set[str]:
    """Finds the values used only as indices. A valid one fits int32, so wrapping does no harm."""
    indices: set[str] = set()
    others = set(outputs)
    for node in reversed(nodes):
        passes_on = (
            node.op_type in _KEEP_REMAINDERS and node.output[0] in indices and node.output[0] not in others
        )
        for place, name in enumerate(node.input):
            is_index = passes_on or (node.op_type == "Gather" and place == 1)
            (indices if is_index else others).add(name)
    return indices - others
