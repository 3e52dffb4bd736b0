"""Output columns of very different sizes. At one scale, a price near 500 would round a share near 1 to 0."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant
from export.passes.scales import scale_outputs
from export.quantise.calibration import Seen
from export.quantise.flow import after_layers, weighted

_UNEVEN = 6  # The range of all columns, over that of the narrowest.
_CONSTANT = 1e-5  # A range under this share of a column's size is only float32's noise.
_HEADROOM = 2  # Each column would otherwise saturate at its own extremes, which are soon passed.


def even_out_columns(graph: Graph, layers: Collection[Op], seen: dict[Tensor, Seen]) -> list[Op]:
    """Such a last layer gives every column one range, and float ops restore them. Gives those ops."""
    inner = after_layers(graph, {op.data for op in weighted(graph)})
    added = {op: _evened(op, seen) for op in layers if op.output not in inner}
    graph.ops = [each for op in graph.ops for each in (op, *added.get(op, ()))]
    return [each for ops in added.values() for each in ops]


def _evened(layer: Op, seen: dict[Tensor, Seen]) -> list[Op]:
    result, fused = layer.output, layer.activation
    before = seen[result]
    # A RELU that is fused must keep its bend at 0. Where a column stays far from that, it moves to the end.
    last = "NONE"
    if fused != "NONE" and (before.lows > before.highs - before.lows).any():
        fused, last = last, fused
    centres = (before.lows + before.highs) / 2 * (fused == "NONE")
    sizes = np.maximum(before.highs - centres, centres - before.lows)
    live = sizes > _CONSTANT * before.reach
    whole = (max(before.high, 0) - min(before.low, 0)) / (1 + (fused == "NONE"))
    if fused not in ("NONE", "RELU") or not live.any() or whole < _UNEVEN * sizes[live].min():
        return []
    roomy = np.minimum(_HEADROOM * sizes, whole)
    sizes = np.where(live, roomy, np.maximum(before.reach, sizes.max() * (before.reach == 0)))
    layer.options = layer.options | {"fusedActivationFunction": fused}
    layer.inputs[-1] = constant(layer.inputs[-1].values - centres)
    scale_outputs(layer, 1 / sizes)
    layer.outputs = [even := replace(result)]
    ones = np.ones_like(sizes)
    seen[even] = replace(before.less(centres).divided(sizes), lows=-ones * (fused == "NONE"), highs=ones)
    plain = {"fusedActivationFunction": "NONE"}
    if not centres.any():
        return [Op("MUL", [even, constant(sizes)], [result], plain)]
    seen[scaled := replace(result)] = before.less(centres)
    return [
        Op("MUL", [even, constant(sizes)], [scaled], plain),
        Op("ADD", [scaled, constant(centres)], [result], {"fusedActivationFunction": last}),
    ]
