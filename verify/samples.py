"""The inputs of a check. They come in families, and each family in small chunks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from qship.arrays import Array
from qship.formats.signature import TensorSpec
from verify.state import Rollout

CHUNK_SAMPLES, CHUNK_VALUES = 1024, 1_000_000

Range: TypeAlias = tuple[float, float]
Draw: TypeAlias = Callable[[int, np.random.Generator], list[Array]]
# The user's own samples, a domain's, noise in a stated range, any noise, or noise that the user asked for.
Origin = Literal["given", "domain", "stated", "guessed", "random"]


@dataclass(frozen=True, eq=False)
class Samples:
    """One family. Its outputs are judged on a scale of their own."""

    count: int
    description: str
    chunks: Callable[[], Iterator[list[Array]]]  # For each input of the model, samples stacked as calls.
    origin: Origin = "given"
    # Main samples are what the inputs are, as far as we know. The search's are what they may be.
    is_main: bool = True
    ranges: tuple[Range | None, ...] = ()  # For each input, the range that the user or the model stated.
    rollout: Rollout | None = None  # If there is one, the only chunk drives it.
    is_mixed: bool = False  # Its chunks differ in the sizes of the model's dimensions.
    is_resized: bool = False  # Its samples were cut or stitched to a size at which the file is to be tried.
    at_usual_sizes: Callable[[], Iterator[list[Array]]] | None = None  # Its chunks, if they have other sizes.
    unstitched: "Samples | None" = None  # The same, without the samples that were made for the bounds.

    @property
    def is_real(self) -> bool:
        return self.origin in ("given", "domain")

    @property
    def guessed(self) -> bool:
        return not self.is_real

    def first(self, count: int) -> list[Array]:
        """Stack the first samples, with each dimension at its usual size."""
        chunks: list[list[Array]] = []
        for chunk in (self.at_usual_sizes or self.chunks)():
            chunks.append(chunk)
            if sum(len(each[0]) for each in chunks) >= count:
                break
        return [np.concatenate(arrays)[:count] for arrays in zip(*chunks, strict=True)]


def values_per_sample(specs: Sequence[TensorSpec]) -> int:
    return max(1, sum(math.prod(spec.unit_shape) for spec in specs))


def chunk_size(specs: Sequence[TensorSpec]) -> int:
    return min(CHUNK_SAMPLES, max(1, CHUNK_VALUES // values_per_sample(specs)))


def affordable(specs: Sequence[TensorSpec], most: int, fewest: int) -> int:
    return affordable_count(values_per_sample(specs), most, fewest)


def affordable_count(values: int, most: int, fewest: int) -> int:
    """Large inputs exercise every weight many times in one sample, and take long."""
    return min(most, max(fewest, 1000 * most // values))


def drawn(
    specs: Sequence[TensorSpec], draw: Draw, count: int, seed: int | Sequence[int]
) -> Callable[[], Iterator[list[Array]]]:
    """Give a source of chunks that are the same on every pass."""

    def chunks() -> Iterator[list[Array]]:
        rng, step = np.random.default_rng(seed), chunk_size(specs)
        for start in range(0, count, step):
            yield draw(min(step, count - start), rng)

    return chunks


def scrambled(samples: list[Array]) -> list[Array] | None:
    """Shuffle the pixels of the first sample's pictures a few times. Give None if it has no picture."""
    rng, stacks = np.random.default_rng(0), [x[[0] * 4] for x in samples]
    pictures = [stack for stack in stacks if stack.ndim > 4]
    for picture in (each for stack in pictures for each in stack):
        height, width = np.argsort(picture.shape, kind="stable")[-2:]
        pixels = np.moveaxis(picture, (height, width), (0, 1))
        pixels[...] = rng.permutation(pixels.reshape(-1, *pixels.shape[2:])).reshape(pixels.shape)
    return stacks if pictures else None


def widened(known: Range | None, values: Array) -> Range | None:
    """Widen the known range until it holds these values."""
    low, high = (float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax))
    if math.isnan(low):
        return known
    return (min(low, known[0]), max(high, known[1])) if known else (low, high)


def show_range(span: Range) -> str:
    return " to ".join(
        f"{int(end):,}" if abs(end) < 1e10 and (end % 1 == 0 or abs(end) > 1000) else f"{end:.3g}"
        for end in span
    )
