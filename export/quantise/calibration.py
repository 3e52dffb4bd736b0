"""Running the float graph on samples, to see the values that its tensors take."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor, integers
from export.ir.qparams import spacing_of
from export.ir.sizes import smallest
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
    kept: list[Array] = field(default_factory=list)  # The first calls, where they are asked for.

    def add(self, calls: Array, tops: bool) -> None:
        rows = calls.reshape(-1, calls.shape[-1] if calls.ndim > 1 else 1).astype(np.float32, copy=False)
        # NumPy is slow along a short axis, so several rows are taken as one.
        wide = rows.reshape(-1, math.gcd(len(rows), 64), rows.shape[1])
        self.lows = np.minimum(self.lows, wide.min(axis=0).min(axis=0))
        self.highs = np.maximum(self.highs, wide.max(axis=0).max(axis=0))
        if self.spacing is not None:
            self.spacing = spacing_of(rows, self.spacing)
        if tops:
            self.least_top = min(self.least_top, float(rows.max(axis=1).min()))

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

    @property
    def shows_real_inputs(self) -> bool:
        return not self.samples.guessed and self.samples.count >= FEWEST_SAMPLES

    def outputs(self, graph: Graph, count: int) -> list[Array]:
        (outputs,) = self.runner(graph, [self._as_stored(self.samples.first(count))])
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
        values = sum(smallest(tensor.size) for tensor in seen)
        calls = max(4, _MOST_SEEN // (values + _COST_OF_A_TENSOR * len(seen)))
        room = _calls_to_keep(keep, min(calls, self.most))
        for results in self.runner(tapped, self._chunks(graph, calls, max(1, _MOST_AT_ONCE // values))):
            for (tensor, entry), result in zip(seen.items(), results, strict=True):
                with np.errstate(all="ignore"):
                    entry.add(result, tensor in tops)
                if room.get(tensor, 0) > 0:
                    entry.kept.append(result[: room[tensor]].copy())
                    room[tensor] -= len(result)
        return seen

    def _chunks(self, graph: Graph, calls: int, at_once: int) -> Iterator[list[Array]]:
        first, left = next(iter(graph.inputs.values())), self.most
        for chunk in map(self._as_stored, self.samples.chunks()):
            batch = smallest(first.shape[0]) if first.shape and chunk[0].shape[1] == 1 else 1
            left = min(left, calls * batch)
            for start in range(0, min(left, len(chunk[0])), at_once * batch):
                yield [array[:left][start : start + at_once * batch] for array in chunk]
            if (left := left - len(chunk[0])) <= 0:
                return

    def _as_stored(self, chunk: list[Array]) -> list[Array]:
        return [port.to_stored(array) for port, array in zip(self.ports, chunk, strict=True)]


def _calls_to_keep(tensors: Collection[Tensor], calls: int) -> dict[Tensor, int]:
    """Tensors get equal shares of the memory. What a small tensor leaves goes to the others."""
    room, left = {}, _MOST_KEPT
    for done, tensor in enumerate(sorted(tensors, key=lambda tensor: smallest(tensor.size))):
        room[tensor] = max(1, min(calls, left // (len(tensors) - done) // smallest(tensor.size)))
        left -= room[tensor] * smallest(tensor.size)
    return room
