"""Evening out channels before they share one int8 grid.

Dividing a channel by a factor and multiplying the weights that read it changes nothing in float. In
int8 it saves a weak channel from being rounded away beside a strong one, as after a concatenation.
"""

import numpy as np

from export._quantise.grids import exact_grid
from export._rewrites.scales import scale_outputs
from export._tflite.graph import WEIGHTED, Graph, Op, Tensor, constant
from qship._arrays import Array

_LARGEST_FACTOR = 64
_WORTH_AN_OP = 4  # How uneven channels must be to earn a MUL of their own.


def balance_channels(graph: Graph, layers: list[Op], seen: dict[Tensor, Array], may_add_ops: bool) -> None:
    """Changes the graph, and `seen` to match."""
    producers, readers, extra = graph.producers(), graph.readers(), {}
    for op in layers:
        x = op.inputs[WEIGHTED[op.code][0]]
        if x not in seen or (reach := _weight_reach(op, x)) is None or exact_grid(seen[x], headroom=2):
            continue
        ranges = np.abs(seen[x]).reshape(-1, x.shape[-1]).max(axis=0)
        live = (ranges > 0) & (reach > 0)
        if live.sum() < 2:
            continue
        factors = np.sqrt(np.divide(ranges, reach, out=np.ones_like(ranges), where=live))
        factors = np.where(live, factors / factors[live].max(), 1).clip(1 / _LARGEST_FACTOR, 1)
        producer = producers.get(x)
        if producer and producer in layers and len(readers[x]) == 1 and _commutes(producer):
            scale_outputs(producer, 1 / factors)
            seen[x] = seen[x] / factors
        elif may_add_ops and _gain(ranges, reach, factors) > _WORTH_AN_OP:
            scaled = Tensor(x.shape, x.dtype, source=x.source, open_axes=x.open_axes)
            extra[op] = Op("MUL", [x, constant(1 / factors)], [scaled], {"fusedActivationFunction": "NONE"})
            op.inputs[WEIGHTED[op.code][0]], seen[scaled] = scaled, seen[x] / factors
        else:
            continue
        _scale_inputs(op, factors)
    graph.ops = [each for op in graph.ops for each in (extra.get(op), op) if each]


def _by_input_channel(op: Op, channels: int) -> Array:
    """The weights as (anything, input channel, anything)."""
    weights = op.inputs[1].values
    return weights.reshape(-1, channels, op.options.get("depthMultiplier", 1))


def _weight_reach(op: Op, x: Tensor) -> Array | None:
    width = op.inputs[1].shape[-1]
    if width % x.shape[-1]:
        return None  # A native grouped conv.
    return np.abs(_by_input_channel(op, x.shape[-1])).max(axis=(0, 2))


def _gain(ranges: Array, reach: Array, factors: Array) -> float:
    """How much less the rounding of the input disturbs the output."""
    return float(
        ranges.max() * np.linalg.norm(reach) / ((ranges / factors).max() * np.linalg.norm(reach * factors))
    )


def _commutes(op: Op) -> bool:
    # A linear layer has one grid for all its weights, which scaling its rows would coarsen.
    return op.code != "FULLY_CONNECTED" and op.options.get("fusedActivationFunction", "NONE") in (
        "NONE",
        "RELU",
    )


def _scale_inputs(op: Op, factors: Array) -> None:
    op.inputs[1] = constant(
        (_by_input_channel(op, len(factors)) * factors[:, None]).reshape(op.inputs[1].shape)
    )
