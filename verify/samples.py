"""The inputs of a check. They come in families, and each family in small chunks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from qship.arrays import Array
from qship.signature import TensorSpec

CHUNK_SAMPLES, CHUNK_VALUES = 1024, 1_000_000

Range: TypeAlias = tuple[float, float]
Draw: TypeAlias = Callable[[int, np.random.Generator], list[Array]]
# main: what the inputs are, as far as we know. Every file is judged on these, and so are its decisions.
# search: what they may also be. An integer file, whose grids fit one range, is not judged on these.
# far: what they can hardly be. A difference here is a warning.
Role = Literal["main", "search", "far"]


@dataclass(frozen=True, eq=False)
class Samples:
    """One family. Its outputs are judged on a scale of their own."""

    count: int
    description: str
    chunks: Callable[[], Iterator[list[Array]]]  # For each input of the model, samples stacked as calls.
    role: Role = "main"
    ranges: tuple[Range | None, ...] = ()  # For each input, the range that the user or the model stated.
    guessed: bool = False  # Whether they only stand in for real inputs.
    steps: int = 1  # Above 1, a chunk holds sequences of so many steps, with the state fed back.

    def first(self, count: int) -> list[Array]:
        chunks: list[list[Array]] = []
        for chunk in self.chunks():
            chunks.append(chunk)
            if sum(len(each[0]) for each in chunks) >= count:
                break
        return [np.concatenate(arrays)[:count] for arrays in zip(*chunks, strict=True)]


def values_per_sample(specs: Sequence[TensorSpec]) -> int:
    return max(1, sum(math.prod(spec.unit_shape) for spec in specs))


def chunk_size(specs: Sequence[TensorSpec]) -> int:
    return min(CHUNK_SAMPLES, max(2, CHUNK_VALUES // values_per_sample(specs)))


def affordable(specs: Sequence[TensorSpec], most: int, fewest: int) -> int:
    """Large inputs exercise every weight many times in one sample, and take long."""
    return min(most, max(fewest, 1000 * most // values_per_sample(specs)))


def drawn(
    specs: Sequence[TensorSpec], draw: Draw, count: int, seed: int | Sequence[int]
) -> Callable[[], Iterator[list[Array]]]:
    """Chunks that are the same on every pass."""

    def chunks() -> Iterator[list[Array]]:
        rng, step = np.random.default_rng(seed), chunk_size(specs)
        for start in range(0, count, step):
            yield draw(min(step, count - start), rng)

    return chunks


def widened(known: Range | None, values: Array) -> Range | None:
    """`known`, stretched over these values."""
    low, high = (float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax))
    if math.isnan(low):
        return known
    return (min(low, known[0]), max(high, known[1])) if known else (low, high)


def show_range(span: Range) -> str:
    return " to ".join(
        f"{int(end):,}" if abs(end) < 1e10 and (end % 1 == 0 or abs(end) > 1000) else f"{end:.3g}"
        for end in span
    )
