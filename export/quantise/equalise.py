"""Evening out channels before they share one int8 scale.

Dividing a channel by a factor and multiplying the weights that read it changes nothing in float. In
int8 it saves a weak channel from being rounded away beside a strong one, as after a concatenation.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant
from export.passes.scales import scale_outputs
from export.quantise.calibration import Seen
from export.quantise.columns import even_out_columns
from export.quantise.flow import was_trained_quantised
from export.quantise.ranges import narrows
from export.quantise.tables import by_constant
from qship.arrays import Array
from qship.settings.precision import Preset

# How far to even out activations rather than weights. The wider their type, the less they need it.
_SHARES = {"int8": 0.5, "int16": 0.25, "float32": 0}
_LARGEST_FACTOR = 64
_LARGEST_FLOAT_FACTOR = 2**16  # This holds where only weights are rounded.
_UNEVEN_COLUMNS = 16  # Evening out gains nothing until the strongest column is this far above the weak.
_WORTH_AN_OP = 4  # How much less error earns a MUL of its own.
_WORTH_A_FLOAT_OP = 1.3  # It is cheaper among ops that are in floats anyway.
_LARGEST_FILLING, _HEADROOM = 1024, 1.5
_NEGLIGIBLE = 0.5  # A channel is not refined until its error is under this share of the usual one.
_BY_CHANNEL = (
    "HARD_SWISH",
    "LOGISTIC",
    "TANH",
    "GELU",
    "ELU",
    "RELU6",
    "PRELU",
    "MUL",
    "PAD",
    "MEAN",
    "RESHAPE",
)


@dataclass
class _Stream:
    """Tensors whose channels can only be scaled together, such as the trunk of a residual network."""

    tensors: list[Tensor]
    writers: list[Op] = field(default_factory=list)
    readers: list[Op] = field(default_factory=list)
    joins: list[Op] = field(default_factory=list)  # Concatenations, whose parts are streams of their own.


def equalise(
    graph: Graph,
    layers: list[Op],
    scalable: list[Op],
    seen: dict[Tensor, Seen],
    preset: Preset,
    io_type: str,
    notes: Counter[str],
) -> list[Op]:
    """Rescales layers in place, and `seen` to match. Gives the float ops that it had to add.

    It is done for the sake of `layers`. The other `scalable` ones are wider, and only go along.
    """
    if not layers or was_trained_quantised(graph):  # Scaling would move learned weights off their integers.
        return []
    users = by_constant(graph)
    # Scaling would copy shared weights.
    layers, scalable = ([op for op in ops if len(users[op.inputs[1]]) == 1] for ops in (layers, scalable))
    if not seen:
        _balance_weights(graph, [op for op in layers if np.isfinite(op.inputs[1].values).all()])
        return []
    # A linear layer has one scale for all its weights, which scaling its rows would coarsen.
    added, writers = [], [op for op in scalable if op.code != "FULLY_CONNECTED"]
    if preset.is_integer and not preset.is_fully_integer:
        balancer = _Balancer(graph, scalable, seen, writers)
        restoring = {op: balancer.even_out_result(op) for op in layers if op in writers}
        graph.ops = [each for op in graph.ops for each in (op, *restoring.get(op, ()))]
        added = [each for ops in restoring.values() for each in ops]
        notes["faint channels enlarged around an activation"] = len(added)
    if preset.is_integer and not preset.is_fully_integer and io_type == "float32":
        columns = even_out_columns(graph, layers, seen)
        notes["output columns evened out"] = sum(op.code == "MUL" for op in columns)
        added += columns
    balancer = _Balancer(graph, scalable, seen, writers)
    balancer.floating.update(added)
    for op in layers:
        if op in balancer.reading and op not in balancer.done and seen[op.data].spacing is None:
            balancer.balance(op, preset)
    graph.ops = [each for op in graph.ops for each in (*balancer.added.get(op, ()), op)]
    return added + [each for ops in balancer.added.values() for each in ops]


def _balance_weights(graph: Graph, layers: list[Op]) -> None:
    """Evens out the columns of weights that get a scale for each row. That takes no samples."""
    readers = [op for op in layers if op.code != "DEPTHWISE_CONV_2D"]
    balancer = _Balancer(graph, readers, {}, writers=layers)
    for op in balancer.reading:
        if op not in balancer.done:
            balancer.even_out_weights(op)


class _Balancer:
    def __init__(self, graph: Graph, layers: list[Op], seen: dict[Tensor, Seen], writers: list[Op]) -> None:
        # A native grouped conv has fewer channels in its weights than in its input.
        self.reading = {op: None for op in layers if op.inputs[1].shape[-1] % op.data.shape[-1] == 0}
        self._writing = set(filter(_keeps_scale, writers))
        self._producers, self._readers, self._seen = graph.producers(), graph.readers(), seen
        self.added: dict[Op, list[Op]] = {}
        self.done: set[Op] = set()
        self.floating: set[Op] = set()

    def even_out_weights(self, op: Op) -> None:
        """The median channel keeps its size, so that the biases still show where the network works."""
        stream = self._stream_of(op.data)
        if stream and not stream.joins:
            reach = np.max(list(map(_weight_reach, stream.readers)), axis=0)
            live = reach > 0
            if live.any() and reach.max() > _UNEVEN_COLUMNS * np.quantile(reach[live], 0.25):
                shares = np.where(live, reach.astype(np.float64) / np.median(reach[live]), 1)
                self._scale(stream, 1 / shares.clip(1 / _LARGEST_FLOAT_FACTOR, _LARGEST_FLOAT_FACTOR))

    def even_out_result(self, op: Op) -> list[Op]:
        """Scaling cannot pass an activation such as SiLU, so a float MUL ahead of it undoes the scaling."""
        result, before = op.output, self._seen[op.output]
        if op not in self._writing or self._stream_of(result) or not before.is_finite:
            return []
        following = self._until_layers(result)
        if not (readers := [each for each in following if each in self.reading]):
            return []
        worth = _WORTH_A_FLOAT_OP if any(narrows(each, self._seen) for each in following) else _WORTH_AN_OP
        # A channel counts by the weights that read it, and by how much of it reaches them.
        arriving = np.max([_weight_reach(each) * self._seen[each.data].reach for each in readers], axis=0)
        importance = arriving / np.maximum(before.reach, 1e-30)
        factors = _filling(before.reach, importance)
        if np.linalg.norm(importance) < worth * np.linalg.norm(importance * factors):
            return []
        scale_outputs(op, 1 / factors)
        op.outputs = [even := replace(result)]
        top = np.full_like(factors, before.reach.max())
        self._seen[even] = replace(
            before.divided(factors), lows=-top if before.low < 0 else 0 * top, highs=top
        )
        return [Op("MUL", [even, constant(factors)], [result], {"fusedActivationFunction": "NONE"})]

    def _until_layers(self, start: Tensor) -> list[Op]:
        """The activations and gates after it, and the layers that read them. It is empty if more does."""
        tensors, found = [start], []
        for tensor in tensors:  # It grows on the way.
            for op in self._readers[tensor]:
                if not op or not (op in self.reading or _is_by_channel(op)):
                    return []
                found.append(op)
                if op not in self.reading and op.output not in tensors:
                    tensors.append(op.output)
        return found

    def _is_float_anyway(self, x: Tensor) -> bool:
        if not (op := self._producers.get(x)):
            return False
        if op in self.floating or narrows(op, self._seen):
            return True
        return _is_by_channel(op) and any(map(self._is_float_anyway, op.carried))

    def balance(self, op: Op, preset: Preset) -> None:
        """A MUL helps only ahead of the shared scale: in float, or on the parts of a concatenation."""
        stream = self._stream_of(op.data)
        joins = stream.joins if stream else []
        parts = [(join, x, self._stream_of(x, join)) for join in joins for x in join.inputs]
        owned = [x for *_, part in parts if part for x in part.tensors]
        lacking = not all(part for *_, part in parts)
        if len(set(owned)) < len(owned) or (lacking and not preset.is_fully_integer):
            stream = None
        tensors, readers = (stream.tensors, stream.readers) if stream else ([op.data], [op])
        ranges = np.max([self._seen[x].reach for x in tensors if x in self._seen], axis=0)
        reach = np.max(list(map(_weight_reach, readers)), axis=0)
        if not np.isfinite(ranges).all():
            return
        factors = _factors(ranges, reach, _SHARES["int8" if preset.is_dynamic else preset.activations])
        earns_an_op = _error(ranges, reach) > _WORTH_AN_OP * _error(ranges / factors, reach * factors)
        if stream and (earns_an_op or not lacking):
            self._scale(stream, factors)
            offsets = dict.fromkeys(stream.joins, 0)
            for join, x, part in parts:
                share = factors[offsets[join] :][: x.shape[-1]]
                offsets[join] += x.shape[-1]
                if part:
                    self._scale(part, share)
                else:
                    self._add_scaling(join, x, share)
        elif not stream and preset.is_integer and not preset.is_fully_integer:
            if op.code == "DEPTHWISE_CONV_2D":  # Each channel's weights have a scale, so they lose nothing.
                factors = _filling(ranges, reach)
            worth = _WORTH_A_FLOAT_OP if self._is_float_anyway(op.data) else _WORTH_AN_OP
            if _error(ranges, reach) > worth * _error(ranges / factors, reach * factors):
                self._add_scaling(op, op.data, factors)
                scale_inputs(op, factors)

    def _scale(self, stream: _Stream, factors: Array) -> None:
        for writer in stream.writers:
            scale_outputs(writer, 1 / factors)
        for reader in stream.readers:
            scale_inputs(reader, factors)
        self._seen.update({x: self._seen[x].divided(factors) for x in stream.tensors if x in self._seen})
        self.done.update(stream.readers)

    def _add_scaling(self, reader: Op, x: Tensor, factors: Array) -> None:
        if x.data is not None:
            scaled = constant(x.data / factors)
        else:
            scaled = replace(x)
            scaling = Op("MUL", [x, constant(1 / factors)], [scaled], {"fusedActivationFunction": "NONE"})
            self.added.setdefault(reader, []).append(scaling)
            self._seen[scaled], self._producers[scaled] = self._seen[x].divided(factors), scaling
            self._readers[x].append(scaling)
        reader.inputs[reader.inputs.index(x)] = scaled

    def _stream_of(self, start: Tensor, join: Op | None = None) -> _Stream | None:
        """Gives None if something would notice the scaling. `start` may be a part of `join`."""
        stream = _Stream([start])
        for tensor in stream.tensors:  # It grows on the way.
            writer = self._producers.get(tensor)
            readers = [op for op in self._readers[tensor] if not (join and op is join and tensor is start)]
            stream.readers += [op for op in readers if op and op in self.reading]
            others = [op for op in readers if op not in self.reading]
            if writer and writer in self._writing:
                stream.writers.append(writer)
            elif writer and not join and _joins_channels(writer):
                stream.joins.append(writer)
            else:
                others.append(writer)
            for op in others:
                linked = _linked(op) if op else []
                if tensor not in linked:
                    return None
                stream.tensors += [each for each in dict.fromkeys(linked) if each not in stream.tensors]
        return stream


def _joins_channels(op: Op) -> bool:
    return op.code == "CONCATENATION" and op.option("axis") == len(op.output.shape) - 1


def _is_by_channel(op: Op) -> bool:
    return op.code in _BY_CHANNEL and op.output.shape[-1:] == op.data.shape[-1:]


def _keeps_scale(op: Op) -> bool:
    return op.activation in ("NONE", "RELU")


def _linked(op: Op) -> list[Tensor]:
    """The op's output and the inputs that scale with it, if it is in proportion channel by channel."""
    x, channels = op.inputs[0], op.output.shape[-1:]
    wide = [each for each in op.inputs if each.shape[-1:] not in ((), (1,))]
    match op.code:
        case "RELU" | "LEAKY_RELU" | "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            inputs = [x]
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            inputs = [x]
        case "PAD" | "RESHAPE" if x.shape[-1:] == channels:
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


def _factors(ranges: Array, reach: Array, share: float) -> Array:
    """That share of the unevenness moves to the weights, as in SmoothQuant (Xiao et al., 2023)."""
    live = (ranges > 0) & (reach > 0)
    factors = np.divide(ranges**share, reach ** (1 - share), out=np.ones_like(ranges), where=live)
    return np.where(live, factors / factors[live].max(initial=1e-30), 1).clip(1 / _LARGEST_FACTOR, 1)


def _filling(ranges: Array, importance: Array) -> Array:
    """Factors by which each channel nearly fills the range of all, as far as its errors matter."""
    if not (ranges * importance).any():
        return np.ones_like(ranges)
    usual = np.sqrt(np.mean(np.square(ranges * importance)))
    wanted = np.maximum(_HEADROOM * ranges, _NEGLIGIBLE * usual / np.maximum(importance, 1e-30))
    return (wanted / ranges.max()).clip(1 / _LARGEST_FILLING, 1)


def _error(ranges: Array, reach: Array) -> float:
    """It is in proportion to what rounding the input does to the output."""
    return float(ranges.max() * np.linalg.norm(reach))


def _by_input_channel(op: Op, channels: int) -> Array:
    """The weights as (anything, input channel, anything)."""
    return op.inputs[1].values.reshape(-1, channels, op.options.get("depthMultiplier", 1))


def _weight_reach(op: Op) -> Array:
    weights = _by_input_channel(op, op.data.shape[-1])
    return np.maximum(weights.max(axis=(0, 2)), -weights.min(axis=(0, 2)))


def scale_inputs(op: Op, factors: Array) -> None:
    op.inputs[1] = constant(
        (_by_input_channel(op, len(factors)) * factors[:, None].astype(np.float32)).reshape(
            op.inputs[1].shape
        )
    )
