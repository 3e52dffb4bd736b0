"""Outputs that join parts of different scales, such as boxes in pixels and scores from 0 to 1."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from export.ir.builder import GraphBuilder, add_output
from export.ir.graph import Graph, Op, Tensor, constant
from export.ir.ops import Trait
from export.ir.sizes import varies
from export.quantise.calibration import Calibration, Seen
from export.quantise.flow import computed

_UNEVEN = 2  # The range of a whole output, over that of its narrowest part.
_MOST_PARTS = 10  # More are steps or heads of one kind, and too many for one CONCATENATION on Micro.
Cuts = dict[int, frozenset[int]]  # For some axes, the places at which one part ends and the next begins.


@dataclass(frozen=True)
class Join:
    name: str  # Of the model's output.
    axis: int
    parts: list[str]  # The names of the outputs that take its place.


def split_outputs(
    graph: Graph, calibration: Calibration, whole: Collection[int], only_uneven: bool
) -> tuple[Graph, list[Join]]:
    """Gives each part an output of its own. The outputs at the places in `whole` stay as they are."""
    cutter, joins = _Cutter(graph), []
    ways = {
        name: cutter.ways_to_split(x)
        for place, (name, x) in enumerate(graph.outputs.items())
        if place not in whole and x.dtype == "float32"
    }
    watched = dict.fromkeys(x for each in ways.values() for parts in each.values() for x in parts)
    if not watched:
        return graph, []
    split = cutter.builder.graph
    seen = replace(calibration, most=min(calibration.most, 256)).observe(split, watched)
    for name, tensor in graph.outputs.items():
        axis, parts, unevenness = 0, [tensor], 1.0 if only_uneven else 0.0
        for other, pieces in ways.get(name, {}).items():  # The outermost join comes first, and is preferred.
            if (found := _unevenness([seen[x] for x in pieces])) > _UNEVEN * unevenness:
                axis, parts, unevenness = other, pieces, found
        names = [name]
        if len(parts) > 1:
            names = _free_names(name, len(parts), {*graph.inputs, *graph.outputs, *split.outputs})
            joins.append(Join(name, axis, names))
        for each, part in zip(names, parts, strict=True):
            add_output(cutter.builder, each, part)
    split.drop_unused_ops()
    return split, joins


def joined_again(graph: Graph, joins: Collection[Join]) -> Graph:
    """Joins the parts once they are floats again."""
    builder = GraphBuilder(replace(graph, outputs={}, ops=list(graph.ops)))
    join_of = {part: join for join in joins for part in join.parts}
    for name, tensor in graph.outputs.items():
        if not (join := join_of.get(name)):
            builder.graph.outputs[name] = tensor
        elif name == join.parts[0]:
            builder.source = f"{join.name}/Concat"
            parts = [graph.outputs[part] for part in join.parts]
            builder.graph.outputs[join.name] = _concatenated(builder, parts, join.axis)
    return builder.graph


class _Cutter:
    """Computes slices of an output from what was joined, so that they never share a tensor."""

    def __init__(self, graph: Graph) -> None:
        self.builder = GraphBuilder(replace(graph, outputs={}, ops=list(graph.ops)))
        self._producers = self.builder.producers = graph.producers()

    def ways_to_split(self, x: Tensor) -> dict[int, list[Tensor]]:
        """The parts along each axis that has some. A last step such as a gain is applied to each part."""
        cuts = self._cuts(x, through_arithmetic=False) or self._cuts(x, through_arithmetic=True)
        return {
            axis: [self._slice(x, axis, *ends) for ends in pairwise([0, *sorted(places), x.shape[axis]])]
            for axis, places in cuts.items()
            if len(places) < _MOST_PARTS
        }

    def _cuts(self, x: Tensor, through_arithmetic: bool) -> Cuts:
        if not (op := self._producers.get(x)):
            return {}
        if op.code == "PACK":
            op = self._producers[x] = self._as_concatenation(op)
        if op.code == "CONCATENATION" and all(part in self._producers for part in op.inputs):
            inner, axis = [self._cuts(part, False) for part in op.inputs], _axis_of(op)
            cuts = {
                other: frozenset.intersection(*(each.get(other, frozenset()) for each in inner))
                for other in inner[0]
                if other != axis
            }
            if not varies(sizes := [part.shape[axis] for part in op.inputs]):
                starts = [0, *accumulate(sizes[:-1])]
                pairs = zip(starts, inner, strict=True)
                nested = (start + place for start, each in pairs for place in each.get(axis, ()))
                cuts = {axis: frozenset([*starts[1:], *nested])} | cuts
            return {axis: places for axis, places in cuts.items() if places}
        if op.code in ("RESHAPE", "TRANSPOSE"):
            inside = self._cuts(op.data, through_arithmetic)
            sources, cuts = {axis: _source_axis(op, axis) for axis in range(len(x.shape))}, {}
            for own, places in inside.items():
                for axis in (axis for axis, source in sources.items() if source == own):
                    moved = (divmod(place * x.shape[axis], op.data.shape[own]) for place in places)
                    cuts[axis] = frozenset(place for place, rest in moved if not rest)
            return {axis: places for axis, places in cuts.items() if places}
        if through_arithmetic and op.has(Trait.ELEMENTWISE) and len(operands := computed(op.inputs)) == 1:
            return self._cuts(operands[0], True) if operands[0].shape == x.shape else {}
        return {}

    def _as_concatenation(self, pack: Op) -> Op:
        axis, shape = _axis_of(pack), pack.output.shape
        parts = [self.builder.reshaped(x, (*shape[:axis], 1, *shape[axis + 1 :])) for x in pack.inputs]
        return Op("CONCATENATION", parts, pack.outputs, {"axis": axis})

    def _slice(self, x: Tensor, axis: int, start: int, end: int) -> Tensor:
        """`start` and `end` are among the cuts of x."""
        if (start, end) == (0, x.shape[axis]):
            return x
        b, op = self.builder, self._producers[x]
        if op.code == "CONCATENATION" and _axis_of(op) == axis:
            ends = pairwise([0, *accumulate(part.shape[axis] for part in op.inputs)])
            parts = [
                self._slice(part, axis, max(start, first) - first, min(end, last) - first)
                for part, (first, last) in zip(op.inputs, ends, strict=True)
                if first < end and start < last
            ]
        elif op.code in ("RESHAPE", "TRANSPOSE"):
            source = _source_axis(op, axis)
            assert source is not None
            first, last = (place * op.data.shape[source] // x.shape[axis] for place in (start, end))
            parts = [self._slice(op.data, source, first, last)]
        else:
            parts = [self._operand(each, axis - len(x.shape), start, end) for each in op.inputs]
        b.source = x.source
        match op.code:
            case "CONCATENATION":
                return _concatenated(b, parts, _axis_of(op))
            case "RESHAPE":
                return b.reshaped(parts[0], (*x.shape[:axis], end - start, *x.shape[axis + 1 :]))
            case "TRANSPOSE":
                return b.transposed(parts[0], op.inputs[1].values.tolist())
        return b.emit(op.code, parts, x.dtype, **op.options)

    def _operand(self, x: Tensor, from_end: int, start: int, end: int) -> Tensor:
        if x.data is None:
            return self._slice(x, from_end + len(x.shape), start, end)
        if len(x.shape) < -from_end or x.shape[from_end] == 1:
            return x
        return constant(np.take(x.data, range(start, end), from_end), x.dtype)


def _axis_of(concatenation: Op) -> int:
    return int(concatenation.option("axis")) % len(concatenation.output.shape)


def _source_axis(op: Op, axis: int) -> int | None:
    """The axis of a reshape's or a transpose's input that begins where that one of its result does."""
    if op.code == "TRANSPOSE":
        return int(op.inputs[1].values[axis])
    before, after = op.data.shape, op.output.shape
    for source, size in enumerate(before):
        is_cuttable = not varies([size, after[axis]]) and 1 not in (size, after[axis])
        if is_cuttable and math.prod(before[:source]) == math.prod(after[:axis]):
            return source
    return None


def _concatenated(builder: GraphBuilder, parts: list[Tensor], axis: int) -> Tensor:
    return builder.emit("CONCATENATION", parts, axis=axis) if len(parts) > 1 else parts[0]


def _unevenness(parts: list[Seen]) -> float:
    """Every scale covers 0."""
    lows, highs = [min(part.low, 0) for part in parts], [max(part.high, 0) for part in parts]
    narrowest = min((high - low for low, high in zip(lows, highs, strict=True) if high > low), default=0)
    unevenness = (max(highs) - min(lows)) / narrowest if narrowest else 1
    return unevenness if math.isfinite(unevenness) else 1


def _free_names(name: str, count: int, taken: Collection[str]) -> list[str]:
    names = [f"{name}_{index}" for index in range(count)]
    return _free_names(f"{name}_part", count, taken) if any(each in taken for each in names) else names
