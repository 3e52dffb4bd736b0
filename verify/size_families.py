"""What varies in use varies in the check, so a model with dimensions is also judged at other sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, islice

import numpy as np

from qship.arrays import Array
from qship.dimensions import Sizes, show_sizes
from qship.formats.signature import TensorSpec
from qship.settings.precision import PRESETS
from verify.evidence import Demand, Evidence
from verify.reference import Reference
from verify.samples import CHUNK_VALUES, Samples
from verify.sizes import distinct, largest, other_sizes, smallest, stitched, telling_sizes, values_at

POOL_SAMPLES, POOL_VALUES = 256, 8_000_000
FEWEST_EXACT, FEWEST_ROUNDED = 2, 8  # Samples at one size. Rounding is judged against what they vary by.
FEWEST_SIZES, MOST_SIZES = 12, 64  # Of those that are tried on one sample each.


def with_sizes(evidence: Evidence, reference: Reference, demand: Demand, seed: int) -> Evidence:
    """The other sizes together take a few times the work of the main samples, however wide the bounds."""
    specs, dims, main = reference.signature.inputs, reference.signature.dims, evidence.families[0]
    if not dims:
        return evidence
    count = min(main.count, demand.exact_count or demand.count)
    work = count * values_at(specs, {})
    fewest = FEWEST_ROUNDED if PRESETS[demand.precision].is_rounded else FEWEST_EXACT

    def repeated(sizes: Sizes, fewest: int = fewest) -> list[Sizes]:
        return [sizes] * max(fewest, min(count, work // (4 * values_at(specs, sizes))))

    judging, telling = _Stitcher(main, specs, seed), telling_sizes(dims)
    families = [judging.family(repeated(sizes), f"samples of {show_sizes(sizes)}") for sizes in telling]
    named = [*reference.traits.size_edges, *reference.traits.edges]
    drawn = islice(other_sizes(dims, named, np.random.default_rng(seed)), 4 * MOST_SIZES)
    others = [sizes for sizes in distinct(drawn) if sizes not in telling][:MOST_SIZES]
    affordable = np.searchsorted(np.cumsum([values_at(specs, sizes) for sizes in others]), 2 * work)
    branching = reference.ask("branching_sizes") if reference.traits.reads_sizes else []
    others = distinct([*branching, *others[: max(FEWEST_SIZES, int(affordable))]])
    if others := [sizes for sizes in others if sizes not in telling]:
        enough = sorted(others * -(-fewest // len(others)), key=others.index)
        families.append(replace(judging.family(enough, f"samples of {len(others)} sizes"), is_mixed=True))
    # A sum over an axis spreads most at its upper bound, and a mean at its lower. The scales must hold both.
    bounds = [*repeated(largest(dims), 2), *repeated(smallest(dims))]
    own = evidence.calibration
    at_bounds = _Stitcher(own, specs, seed + 1).family(bounds, "")
    span = (
        f"{len(telling) + len(others)} sizes from {show_sizes(smallest(dims))} to {show_sizes(largest(dims))}"
    )
    return replace(
        evidence,
        families=[*evidence.families, *families],
        calibration=replace(
            own,
            count=own.count + at_bounds.count,
            chunks=lambda: chain(at_bounds.chunks(), own.chunks()),
            is_mixed=True,
            unstitched=own,
            at_usual_sizes=own.at_usual_sizes or own.chunks,
        ),
        description=f"{evidence.description}; {span}",
    )


class _Stitcher:
    """Makes samples of any size out of the first ones of a family."""

    def __init__(self, source: Samples, specs: Sequence[TensorSpec], seed: int) -> None:
        self._source, self._specs, self._seed = source, specs, seed

    def family(self, choices: list[Sizes], description: str) -> Samples:
        """The family has one sample for each choice."""

        def chunks() -> Iterator[list[Array]]:
            rng, firsts = np.random.default_rng(self._seed), enumerate(choices)
            for sizes, alike in groupby(firsts, key=lambda pair: pair[1]):
                while part := list(islice(alike, max(1, CHUNK_VALUES // values_at(self._specs, sizes)))):
                    samples = [self._sample(place, sizes, rng) for place, _ in part]
                    yield [np.concatenate(arrays) for arrays in zip(*samples, strict=True)]

        source = self._source
        return Samples(
            len(choices), description, chunks, source.origin, ranges=source.ranges, is_resized=True
        )

    def _sample(self, place: int, sizes: Sizes, rng: np.random.Generator) -> list[Array]:
        return stitched(self._specs, self._pool[place % len(self._pool)], self._pool, sizes, rng)

    @cached_property
    def _pool(self) -> list[list[Array]]:
        pool, values = list[list[Array]](), 0
        for chunk in self._source.chunks():
            pool += [[x[row : row + 1] for x in chunk] for row in range(len(chunk[0]))]
            values += sum(x.size for x in chunk)
            if len(pool) >= POOL_SAMPLES or (values > POOL_VALUES and len(pool) >= FEWEST_ROUNDED):
                break
        return pool
