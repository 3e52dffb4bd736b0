"""Choosing the scale and zero point of each tensor."""

import math
from collections.abc import Collection

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait
from export.ir.qparams import LIMITS, QParams
from export.quantise.calibration import Seen
from export.quantise.flow import after_layers, carries, computed
from export.quantise.loops import share_state_ranges
from export.quantise.ranges import needed_ranges

_HEADROOM = 2  # For values beyond those seen, where it costs nothing.
_TABLE_HEADROOM = 1.25
_LATE_HEADROOM = 1.5


def learned_params(op: Op) -> QParams:
    """A FAKE_QUANT of fewer than 256 levels takes the top ones, so that it saturates as it did."""
    scale = (op.option("max") - op.option("min")) / (2 ** op.option("numBits") - 1)
    return QParams("int8", 1, LIMITS["int8"][1] - round(op.option("max") / scale)).with_scale(scale)


class ScalePlan:
    def __init__(self, graph: Graph, seen: dict[Tensor, Seen], dtype: str) -> None:
        self.dtype, self.seen, self.ranges = dtype, seen, needed_ranges(graph, seen, dtype)
        self._graph, self._producers = graph, graph.producers()
        share_state_ranges(graph, self.ranges)
        for layers in graph.layers_by_weights().values():
            # With one scale for their inputs, the steps of a recurrent layer share their bias too.
            inexact = [op.data for op in layers if not seen[op.data].spacing]
            if len(layers) > 1 and inexact:
                lows, highs = zip(*(self.ranges[op.data] for op in layers), strict=True)
                self.ranges.update(dict.fromkeys(inexact, (min(lows), max(highs))))

    def leave_room_after(self, layers: Collection[Op]) -> None:
        """A rare input that saturates one of the last hidden layers shows undiluted in the outputs."""
        final = after_layers(self._graph, set(self._graph.outputs.values()))
        wider = {op.output for op in layers} - final
        for op in self._graph.ops:
            if not op.has(Trait.WEIGHTED) and wider.intersection(op.inputs):
                wider.update(op.outputs)
        for x in wider:
            (low, high), seen = self.ranges[x], self.seen[x]
            if seen.spacing is None:  # A bound that readers cannot tell from what lies beyond it stays.
                self.ranges[x] = (
                    low * _LATE_HEADROOM if low == seen.low < 0 else low,
                    high * _LATE_HEADROOM if high == seen.high > 0 else high,
                )

    def is_finite(self, tensor: Tensor) -> bool:
        low, high = self.ranges[tensor]
        return math.isfinite(high - low)

    def never_negative(self, tensor: Tensor) -> bool:
        op = self._producers.get(tensor)
        return op is not None and "RELU" in op.options.get("fusedActivationFunction", op.code)[:4]

    def own(self, tensor: Tensor, dtype: str = "") -> QParams:
        dtype, (low, high), spacing = dtype or self.dtype, self.ranges[tensor], self.seen[tensor].spacing
        is_whole = spacing and spacing <= max(high, -low) * 1.001
        if spacing and is_whole and (params := QParams.exact(dtype, low, high, spacing, _HEADROOM)):
            return params
        if dtype == "int16":
            return QParams.covering(dtype, _HEADROOM * low, _HEADROOM * high)
        params = QParams.covering(dtype, low, high)
        op = self._producers.get(tensor)
        if op and op.code == "CONCATENATION":  # Planes stay exact beside other parts.
            spacing = min(filter(None, (self.seen[part].spacing for part in computed(op.inputs))), default=0)
            if spacing >= 8 * params.scale:
                return params.with_scale(spacing / math.floor(spacing / params.scale))
        return params

    def pieces(self, tensor: Tensor) -> QParams:
        """The 256 values at which a function of the tensor is tabled. Whole numbers are among them."""
        low, high = self.ranges[tensor]
        if self.seen[tensor].spacing:
            return self.own(tensor, "int8")
        return QParams.covering("int8", _TABLE_HEADROOM * low, _TABLE_HEADROOM * high)

    def wanted(self, integer: Collection[Op]) -> dict[Tensor, QParams]:
        """Where a tensor's only reader would rescale it, it is better computed at that scale at once."""
        readers, wanted = self._graph.readers(), dict[Tensor, QParams]()
        for op in reversed(self._graph.ops):
            if op not in integer or len(op.outputs) > 1 or op.output.dtype != "float32":
                continue
            if op.code == "FAKE_QUANT":
                params = learned_params(op)
            elif carries(op):
                params = wanted.get(op.output) or self.own(op.output)
            else:
                continue
            wanted.update((x, params) for x in computed(op.carried) if set(readers[x]) == {op})
        return wanted
