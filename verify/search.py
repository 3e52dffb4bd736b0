"""Samples for a network whose inputs we were not given: the usual ranges, and the network's own edges."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product

import numpy as np

from qship.arrays import Array
from verify import noise
from verify.bounds import integer_bounds
from verify.noise import Noise
from verify.reference import Reference
from verify.samples import Draw, Origin, Range, Samples, affordable, drawn, show_range
from verify.tolerance import typical_size

UNBOUNDED = (-math.inf, math.inf)
WIDEST = 1e12  # Beyond it a bound only means "none", and squares leave float32.
LARGEST_TABLE = 2**20
MOST_EDGES = 24
NUMB = 2e-3  # Noise that moves an output by less than this share of its size is not what a network is for.


class Search:
    def __init__(self, reference: Reference, stated: Sequence[Range | None]) -> None:
        self._reference, self._specs = reference, reference.signature.inputs
        # Beside token ids, a mask holds 0 and 1.
        masks = [
            x for x in self._specs if "mask" in x.name and x.dtype[:3] == "int" and reference.traits.tables
        ]
        self._stated = [
            span or ((0, 1) if x in masks else UNBOUNDED) for x, span in zip(self._specs, stated, strict=True)
        ]
        self._integers = integer_bounds(self._specs, self._stated, reference.accepts, reference.traits.tables)

    @property
    def ranges(self) -> tuple[Range | None, ...]:
        """Give each input the range that it cannot leave, or None."""
        return tuple(self._range(place) for place in range(len(self._specs)))

    def main_count(self, wanted: int) -> int:
        """Count enough samples to reach every index of every table, as far as that is affordable."""
        needed = [
            math.ceil(sizes.max() / (sizes.size if sizes.min() == sizes.max() else 1))
            for place, (low, high) in self._integers.items()
            if self._is_table(place)
            for sizes in [high - _first_index(low, high) + 1]
        ]
        return max(wanted, affordable(self._specs, min(4096, max(needed, default=1)), 1))

    @cached_property
    def main(self) -> Draw:
        return self._draw({place: self._main(place, self._usual) for place in self._places})

    @cached_property
    def _usual(self) -> Noise:
        """Find the first noise that the network takes and responds to. A logarithm needs positive inputs."""
        if all(map(self._range, self._places)):
            return noise.usual
        indices = noise.whole(0, min(self._reference.traits.tables, default=2) - 1)
        kinds, merits = [noise.usual, noise.positive, noise.uniform(0, 1), indices, *noise.WAKING], []
        for kind in kinds:
            draw = self._draw({place: self._main(place, kind) for place in self._places})
            found = self._reference.start_tolerant(
                draw(affordable(self._specs, 16, 2), np.random.default_rng(0))
            )()
            outputs = [x[found.usable] for x in found.outputs if found.usable.any()]
            moves = any(not np.allclose(x, x[0], rtol=0, atol=NUMB * typical_size(x)) for x in outputs)
            merits.append((min(found.usable.mean(), 0.8), moves))
            if merits[-1] == (0.8, True):
                break
        return kinds[merits.index(max(merits))]

    def families(self, each: int, seed: int, origin: Origin) -> list[Samples]:
        return [
            Samples(each, name, drawn(self._specs, self._draw(noises), each, [seed, index]), origin, False)
            for index, (name, noises) in enumerate(self._sweep(each))
        ]

    def _sweep(self, each: int) -> Iterator[tuple[str, dict[int, Noise]]]:
        floats = [place for place in self._places if place not in self._integers]
        integers = [place for place in self._integers if not self._is_table(place)]
        traits = self._reference.traits
        # The usual noise meets 0 and 1. A large input takes long, and a few of its cells meet every edge.
        telling = (x for x in dict.fromkeys(traits.edges) if x != 1 and 1 / WIDEST <= abs(x) <= WIDEST)
        edges = list(telling)[: min(MOST_EDGES, 2 * each)]
        groups: list[tuple[list[int], Mapping[str, Noise]]] = [
            (
                [x for x in floats if x in traits.normalised or self._usual in noise.WAKING],
                {"normal values": noise.usual},
            ),
            (floats, noise.FLOAT_SWEEP),
            (integers, noise.INTEGER_SWEEP),
            (list(self._places), {f"values about {x:g}": noise.about(x) for x in edges}),
            (
                floats,
                {
                    f"whole numbers below {x:,}": noise.whole(0, x - 1)
                    for x in list(dict.fromkeys(traits.tables))[:2]
                },
            ),
            ([place for place in integers if not self._range(place)], noise.INTEGER_FAR),
            (floats if self._usual in noise.WAKING else [], noise.FLOAT_FAR),
        ]
        for places, noises in groups:
            for name, kind in noises.items():
                if chosen := [place for place in places if self._reaches(place, kind)]:
                    yield name, dict.fromkeys(chosen, kind)
        if len(floats) > 1:  # The inputs may be of different kinds, as pixels and a mask are.
            for place, name in product(floats[:4], ("values of 0 to 255", "values of some hundreds")):
                if self._reaches(place, kind := noise.FLOAT_SWEEP[name]):
                    yield f"{name} in {self._specs[place].name}", {place: kind}
        spans = {
            place: span for place in self._places if (span := self._range(place)) and span[1] - span[0] > 1
        }
        if spans:
            name = show_range(next(iter(spans.values())))
            yield (
                f"whole numbers of {name}",
                {p: noise.rounded(noise.within(x)) for p, x in spans.items()},
            )

    @property
    def _places(self) -> range:
        return range(len(self._specs))

    def _range(self, place: int) -> Range | None:
        if place in self._integers:
            low, high = self._integers[place]
            span = float(low.min()), float(high.max())
            return None if self._stated[place] != span and set(span) & set(noise.INT32) else span
        return self._stated[place] if np.abs(self._stated[place]).max() <= WIDEST else None

    def _is_table(self, place: int) -> bool:
        span = self._range(place)
        return span is not None and place in self._integers and span[1] - span[0] < LARGEST_TABLE

    def _main(self, place: int, unbounded: Noise) -> Noise:
        span = self._range(place)
        if place not in self._integers:
            zero, one = self._reference.traits.normalised.get(place, (0, 1))
            if (
                not span
                and unbounded in (noise.usual, *noise.WAKING)
                and np.all(np.isfinite(one - zero) & (one != zero))
            ):
                return lambda shape, rng: (unbounded(shape, rng) - np.float32(zero)) / np.float32(one - zero)
            return noise.within(span) if span else unbounded
        if self._is_table(place):
            low, high = self._integers[place]
            return noise.every_index(_first_index(low, high), high)
        if span:
            return noise.whole(*span)
        if unbounded in noise.WAKING and len(self._integers) == len(self._specs):
            return unbounded
        if unbounded not in (noise.usual, *noise.WAKING):
            return noise.whole(0, 1)  # It may be a mask.
        # An index that is wrapped or clamped before it is used has no bound, but its table is known.
        tables = () if any(map(self._is_table, self._integers)) else self._reference.traits.tables
        return noise.whole(0, max(tables, default=3) - 1)

    def _reaches(self, place: int, kind: Noise) -> bool:
        values = kind((64, 1), np.random.default_rng(0))
        (low, high) = self._range(place) or self._stated[place]
        return bool(((low <= values) & (values <= high)).mean() > 0.2)

    def _draw(self, noises: Mapping[int, Noise]) -> Draw:
        """The other inputs get the main noise."""

        def draw(count: int, rng: np.random.Generator) -> list[Array]:
            others = self.main(count, rng) if len(noises) < len(self._specs) else []
            return [
                self._fit(place, noises[place]((count, *spec.unit_shape), rng))
                if place in noises
                else others[place]
                for place, spec in enumerate(self._specs)
            ]

        return draw

    def _fit(self, place: int, values: Array) -> Array:
        if place in self._integers:
            values = np.clip(np.rint(values) if values.dtype.kind == "f" else values, *self._integers[place])
            return values.astype(self._specs[place].dtype)
        low, high = self._stated[place]
        if self._stated[place] == UNBOUNDED:
            return values.astype(self._specs[place].dtype, copy=False)
        if not self._range(place):  # Mirrored into a half-open range.
            values = np.where(
                values < low, low + np.abs(values), np.where(values > high, high - np.abs(values), values)
            )
        return np.clip(values, low, high).astype(self._specs[place].dtype)


def _first_index(low: Array, high: Array) -> Array:
    """A table may also be indexed from its end, which real inputs seldom do. The search still tries that."""
    return np.where(low == -high - 1, 0, low)
