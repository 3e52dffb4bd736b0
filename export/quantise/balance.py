"""Evening out channels before they share one int8 grid.

Dividing a channel by a factor and multiplying the weights that read it changes nothing in float. In
int8 it saves a weak channel from being rounded away beside a strong one, as after a concatenation.
"""

from dataclasses import dataclass, field

import numpy as np

from export.ir.graph import WEIGHTED, Graph, Op, Tensor, constant
from export.passes.scales import scale_outputs
from export.quantise.grids import exact_grid
from qship.arrays import Array

_LARGEST_FACTOR = 64
_WORTH_AN_OP = 4  # How much less error earns a layer a MUL of its own.


@dataclass
class _Stream:
    """Tensors whose channels can only be scaled together, such as the trunk of a residual network."""

    tensors: list[Tensor]
    writers: list[Op] = field(default_factory=list)
    readers: list[Op] = field(default_factory=list)


def balance_channels(graph: Graph, layers: list[Op], seen: dict[Tensor, Array], may_add_ops: bool) -> None:
    """Changes the graph, and `seen` to match."""
    # A native grouped conv has fewer channels in its weights than in its input.
    reading = [op for op in layers if op.inputs[1].shape[-1] % op.data.shape[-1] == 0]
    producers, readers, extra = graph.producers(), graph.readers(), {}
    balanced: set[Op] = set()
    for op in reading:
        x = op.data
        if op in balanced or exact_grid(seen[x], headroom=2):
            continue
        stream = _stream_of(x, producers, readers, layers, reading)
        ranges = np.max(
            [_ranges(seen[each]) for each in (stream.tensors if stream else [x]) if each in seen], axis=0
        )
        reach = np.max([_weight_reach(each) for each in (stream.readers if stream else [op])], axis=0)
        factors = _factors(ranges, reach)
        if stream:
            for writer in stream.writers:
                scale_outputs(writer, 1 / factors)
            for reader in stream.readers:
                _scale_inputs(reader, factors)
            seen.update({each: seen[each] / factors for each in stream.tensors if each in seen})
            balanced.update(stream.readers)
        elif may_add_ops and _error(ranges, reach) > _WORTH_AN_OP * _error(ranges / factors, reach * factors):
            scaled = Tensor(x.shape, x.dtype, source=x.source, open_axes=x.open_axes)
            extra[op] = Op("MUL", [x, constant(1 / factors)], [scaled], {"fusedActivationFunction": "NONE"})
            op.inputs[WEIGHTED[op.code][0]], seen[scaled] = scaled, seen[x] / factors
            readers[x], producers[scaled] = [extra[op], *readers[x]], extra[op]
            _scale_inputs(op, factors)
    graph.ops = [each for op in graph.ops for each in (extra.get(op), op) if each]


def _stream_of(
    start: Tensor,
    producers: dict[Tensor, Op],
    readers: dict[Tensor, list[Op | None]],
    layers: list[Op],
    reading: list[Op],
) -> _Stream | None:
    """None if something would notice the scaling."""
    stream = _Stream([start])
    for tensor in stream.tensors:  # It grows on the way.
        writer = producers.get(tensor)
        # A linear layer has one grid for all its weights, which scaling its rows would coarsen.
        if writer and writer in layers and writer.code != "FULLY_CONNECTED" and _keeps_scale(writer):
            stream.writers.append(writer)
        others = [op for op in readers[tensor] if op not in reading]
        stream.readers += [op for op in readers[tensor] if op and op in reading]
        for op in others if writer in stream.writers else [writer, *others]:
            linked = _linked(op) if op else []
            if tensor not in linked:
                return None
            stream.tensors += [each for each in dict.fromkeys(linked) if each not in stream.tensors]
    return stream


def _keeps_scale(op: Op) -> bool:
    return op.options.get("fusedActivationFunction", "NONE") in ("NONE", "RELU")


def _linked(op: Op) -> list[Tensor]:
    """The op's output and the inputs that scale with it, if it is in proportion channel by channel."""
    x, channels = op.inputs[0], op.output.shape[-1:]
    wide = [each for each in op.inputs if each.shape[-1:] not in ((), (1,))]
    match op.code:
        case "RELU" | "LEAKY_RELU" | "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            inputs = [x]
        case "PAD" if x.shape[-1:] == channels:
            inputs = [x]
        case "SUM" | "MEAN" if len(x.shape) - 1 not in op.inputs[1].values:
            inputs = [x]
        case "ADD" if len(wide) == 2:
            inputs = wide
        case "MUL" if len(wide) == 1:
            inputs = wide
        case _:
            return []
    return [op.output, *inputs] if _keeps_scale(op) else []


def _ranges(values: Array) -> Array:
    return np.abs(values).reshape(-1, values.shape[-1]).max(axis=0)


def _factors(ranges: Array, reach: Array) -> Array:
    """Half of the unevenness moves to the weights, as in SmoothQuant (Xiao et al., 2023)."""
    live = (ranges > 0) & (reach > 0)
    factors = np.sqrt(np.divide(ranges, reach, out=np.ones_like(ranges), where=live))
    return np.where(live, factors / factors[live].max(initial=1e-30), 1).clip(1 / _LARGEST_FACTOR, 1)


def _error(ranges: Array, reach: Array) -> float:
    """In proportion to what rounding the input does to the output."""
    return float(ranges.max() * np.linalg.norm(reach))


def _by_input_channel(op: Op) -> Array:
    """The weights as (anything, input channel, anything)."""
    return op.inputs[1].values.reshape(-1, op.data.shape[-1], op.options.get("depthMultiplier", 1))


def _weight_reach(op: Op) -> Array:
    return np.abs(_by_input_channel(op)).max(axis=(0, 2))


def _scale_inputs(op: Op, factors: Array) -> None:
    op.inputs[1] = constant((_by_input_channel(op) * factors[:, None]).reshape(op.inputs[1].shape))
