"""Running the float graph on samples, to see the values that its tensors take."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor, integers
from export.ir.loops import repeats
from export.ir.qparams import spacing_of
from export.ir.sizes import Size, at, largest, smallest, varies
from qship.arrays import Array
from qship.formats.contract import Port
from verify.samples import Samples

# These count the values of all watched tensors together.
_MOST_SEEN, _MOST_AT_ONCE, _MOST_KEPT = 1_500_000_000, 4_000_000, 20_000_000
FEWEST_SAMPLES = 4  # Fewer do not show what varies.
_COST_OF_A_TENSOR = 3000  # Fetching one takes as long as looking at that many values.

# It runs a graph on chunks of samples, and gives each chunk's outputs, stacked by call.
GraphRunner = Callable[[Graph, Iterable[list[Array]]], Iterator[list[Array]]]


@dataclass
class Seen:
    """What is remembered of one tensor. Its channels are its last axis."""

    lows: Array = field(default_factory=lambda: np.array(np.inf))
    highs: Array = field(default_factory=lambda: np.array(-np.inf))
    spacing: float | None = 0.0  # All its values are multiples of this.
    least_top: float = math.inf  # The lowest that the top channel has been, where that is asked for.
    kept: list[Array] = field(default_factory=list)  # The first calls, if asked for. Their sizes may differ.

    def add(self, calls: Array, tops: bool, has_channels: bool = True) -> None:
        """A last axis whose size varies holds no channels."""
        if not calls.size:
            return
        rows = calls.reshape(-1, calls.shape[-1] if calls.ndim > 1 else 1).astype(np.float32, copy=False)
        if tops:
            self.least_top = min(self.least_top, float(rows.max(axis=1).min()))
        if not has_channels:
            rows = rows.reshape(-1, 1)
        # NumPy is slow along a short axis, so several rows are taken as one.
        wide = rows.reshape(-1, math.gcd(len(rows), 64), rows.shape[1])
        self.lows = np.minimum(self.lows, wide.min(axis=0).min(axis=0))
        self.highs = np.maximum(self.highs, wide.max(axis=0).max(axis=0))
        if self.spacing is not None:
            self.spacing = spacing_of(rows, self.spacing)

    @property
    def kept_rows(self) -> Array:
        return np.concatenate([calls.reshape(-1, calls.shape[-1]) for calls in self.kept])

    @property
    def low(self) -> float:
        return float(self.lows.min())

    @property
    def high(self) -> float:
        return float(self.highs.max())

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.high - self.low)

    @property
    def reach(self) -> Array:
        return np.maximum(self.highs, -self.lows)

    def less(self, amounts: Array) -> "Seen":
        kept = [calls - amounts.astype(np.float32) for calls in self.kept]
        return Seen(self.lows - amounts, self.highs - amounts, None, kept=kept)

    def divided(self, factors: Array) -> "Seen":
        kept = [calls / factors.astype(np.float32) for calls in self.kept]
        return Seen(self.lows / factors, self.highs / factors, None, kept=kept)


@dataclass(frozen=True)
class Calibration:
    """Samples, and the means to run a graph with float inputs and outputs on them."""

    samples: Samples
    ports: Sequence[Port]
    runner: GraphRunner
    most: int  # No more samples than this are observed.
    is_quick: bool = False  # Only the file's size is wanted, so weights are rounded without samples.
    _firsts: dict[int, list[Array]] = field(default_factory=dict, init=False)

    @property
    def shows_real_inputs(self) -> bool:
        return not self.samples.guessed and self.samples.count >= FEWEST_SAMPLES

    def outputs(self, graph: Graph, count: int) -> list[Array]:
        (outputs,) = self.runner(graph, [self._first(count)])
        return outputs

    def observe(
        self,
        graph: Graph,
        tensors: Iterable[Tensor],
        keep: Collection[Tensor] = (),
        tops: Collection[Tensor] = (),
    ) -> dict[Tensor, Seen]:
        """Samples stream through, so memory does not grow with their number."""
        seen = {tensor: Seen() for tensor in tensors}
        tapped = replace(graph, outputs={f"tap{i}": x for i, x in enumerate(seen)}, ops=list(graph.ops))
        for name, tensor in tapped.outputs.items():
            if tensor in graph.inputs.values():  # An output cannot be an input too.
                tapped.outputs[name] = copy = replace(tensor)
                tapped.ops.append(Op("RESHAPE", [tensor, integers(tensor.shape)], [copy]))
        times = repeats(graph.ops)  # A tensor in a loop arrives once for each step.
        sizes = {x: x.size * times.get(x, 1) for x in seen}
        room = _room_to_keep({x: largest(sizes[x]) for x in seen if x in keep}, self.most)
        for results in self.runner(tapped, self._chunks(graph, Counter(sizes.values()))):
            for (tensor, entry), result in zip(seen.items(), results, strict=True):
                with np.errstate(all="ignore"):
                    entry.add(result, tensor in tops, has_channels=not varies(tensor.shape[-1:]))
                if tensor not in room:
                    continue
                if count := room[tensor] // max(1, result[0].size):
                    entry.kept.append(result[:count].copy())
                    room[tensor] -= entry.kept[-1].size
                elif not entry.kept:  # One call is always kept, and leaves the room to any smaller ones.
                    entry.kept.append(result[:1].copy())
        for leaf in (x for op in graph.ops for x in op.inputs):
            if leaf.sizes:
                lows, highs = (np.array(list(map(bound, leaf.sizes))) for bound in (smallest, largest))
                seen[leaf] = Seen(lows, highs, spacing=1)
        return seen

    def _chunks(self, graph: Graph, sizes: Counter[int]) -> Iterator[list[Array]]:
        """The samples that can be afforded, in pieces that fit into memory. Chunks may differ in size."""
        first = next(iter(graph.inputs.values()))
        left, budget, calls = self.most, _MOST_SEEN, 0
        for chunk in map(self._as_stored, self.samples.chunks()):
            batch = smallest(first.shape[0]) if first.shape and chunk[0].shape[1] == 1 else 1
            choice = _sizes_of(graph, chunk)
            values = max(1, sum(at(size, choice) * count for size, count in sizes.items()))
            cost, at_once = (
                values + _COST_OF_A_TENSOR * sizes.total(),
                max(1, _MOST_AT_ONCE // values) * batch,
            )
            affordable = max(FEWEST_SAMPLES - calls, budget // cost) * batch
            count = min(left, affordable, len(chunk[0]))
            for start in range(0, count, at_once):
                yield [array[:count][start : start + at_once] for array in chunk]
            left, calls, budget = left - count, calls + count // batch, budget - cost * count // batch
            if count < len(chunk[0]) or not left:
                return

    def _first(self, count: int) -> list[Array]:
        if count not in self._firsts:
            self._firsts[count] = self._as_stored(self.samples.first(count))
        return self._firsts[count]

    def _as_stored(self, chunk: list[Array]) -> list[Array]:
        return [port.to_stored(array) for port, array in zip(self.ports, chunk, strict=True)]


def _sizes_of(graph: Graph, chunk: list[Array]) -> dict[str, int]:
    """Gives the size of each dimension in these samples."""
    choice = {name: sizes[0] for name, sizes in graph.dims.items()}
    for x, array in zip(graph.inputs.values(), chunk, strict=True):
        for size, found in zip(x.shape, array.shape[1:], strict=True):
            if isinstance(size, Size) and size.operator == "dim":
                choice[size.operands[0]] = found
    return choice


def _room_to_keep(sizes: dict[Tensor, int], calls: int) -> dict[Tensor, int]:
    """Tensors get equal shares of the memory, in values. What a small tensor leaves goes to the others."""
    room, left = {}, _MOST_KEPT
    for done, tensor in enumerate(sorted(sizes, key=sizes.__getitem__)):
        room[tensor] = min(calls * sizes[tensor], left // (len(sizes) - done))
        left -= room[tensor]
    return room
