"""Samples for a network whose inputs we were not given: the usual ranges, and the network's own edges."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from qship.arrays import Array
from verify import _noise
from verify._bounds import integer_bounds
from verify._noise import Noise
from verify.reference import Reference
from verify.samples import Draw, Range, Role, Samples, affordable, drawn, show_range, values_per_sample
from verify.tolerance import typical_size

UNBOUNDED = (-math.inf, math.inf)
WIDEST = 1e12  # Beyond it a bound only means "none", and squares leave float32.
LARGEST_TABLE = 2**20
FEW_VALUES = 32  # Noise fills a box of up to so many dimensions. Pictures and sounds lie elsewhere.
MOST_EDGES = 24


class Search:
    def __init__(self, reference: Reference, stated: Sequence[Range | None]) -> None:
        self._reference, self._specs = reference, reference.signature.inputs
        self._stated = [span or UNBOUNDED for span in stated]
        self._integers = integer_bounds(self._specs, self._stated, reference.accepts, reference.traits.tables)

    @property
    def ranges(self) -> tuple[Range | None, ...]:
        """For each input, the range that it cannot leave, if there is one."""
        return tuple(self._range(place) for place in range(len(self._specs)))

    def covers(self, places: Sequence[int]) -> bool:
        """Whether noise reaches all that these inputs can be."""
        few = values_per_sample([self._specs[place] for place in places]) <= FEW_VALUES
        return few and all(map(self._range, places))

    def main_count(self, wanted: int) -> int:
        """Enough for every index of every table, as far as that is affordable."""
        needed = [
            math.ceil(sizes.max() / (sizes.size if sizes.min() == sizes.max() else 1))
            for place, (low, high) in self._integers.items()
            if self._is_table(place)
            for sizes in [high - low + 1]
        ]
        return max(wanted, affordable(self._specs, min(4096, max(needed, default=1)), 1))

    @cached_property
    def main(self) -> Draw:
        """The first kind of noise that the network takes. Logarithms and roots need positive inputs."""
        tables = self._reference.traits.tables
        kinds = [
            _noise.usual,
            _noise.positive,
            _noise.uniform(0, 1),
            _noise.whole(0, min(tables, default=2) - 1),
        ]
        draws = [self._draw({place: self._main(place, kind) for place in self._places}) for kind in kinds]
        if all(map(self._range, self._places)):
            return draws[0]
        shares = []
        for draw in draws:
            probe = draw(affordable(self._specs, 16, 1), np.random.default_rng(0))
            shares.append(self._reference.start_tolerant(probe)().usable.mean())
            if shares[-1] > 0.8:
                break
        return draws[int(np.argmax(shares))]

    def families(self, each: int, seed: int) -> list[Samples]:
        return [
            Samples(each, name, drawn(self._specs, self._draw(noises), each, [seed, index]), role)
            for index, (name, role, noises) in enumerate(self._sweep(each))
        ]

    def _sweep(self, each: int) -> Iterator[tuple[str, Role, dict[int, Noise]]]:
        floats = [place for place in self._places if place not in self._integers]
        integers = [place for place in self._integers if not self._is_table(place)]
        traits = self._reference.traits
        # A large input takes long, and a few of its cells already meet every edge.
        edges = [edge for edge in traits.edges if 1 / WIDEST <= abs(edge) <= WIDEST][
            : min(MOST_EDGES, 2 * each)
        ]
        groups: list[tuple[Role, list[int], Mapping[str, Noise]]] = [
            ("search", floats, _noise.FLOAT_SWEEP),
            ("search", integers, _noise.INTEGER_SWEEP),
            ("search", list(self._places), {f"values about {x:g}": _noise.about(x) for x in edges}),
            (
                "search",
                floats,
                {f"whole numbers below {x:,}": _noise.whole(0, x - 1) for x in traits.tables[:2]},
            ),
            ("far", [place for place in integers if not self._range(place)], _noise.INTEGER_FAR),
            ("far", floats if each > 1 and self._is_numb(floats) else [], _noise.FLOAT_FAR),
        ]
        for role, places, noises in groups:
            for name, noise in noises.items():
                if chosen := [place for place in places if self._reaches(place, noise)]:
                    yield name, role, dict.fromkeys(chosen, noise)
        # Inputs of different kinds, as pixels and a mask.
        for place in floats[:4] if len(floats) > 1 else ():
            for name in ("values of 0 to 255", "values of some hundreds"):
                if self._reaches(place, noise := _noise.FLOAT_SWEEP[name]):
                    yield f"{name} in {self._specs[place].name}", "search", {place: noise}
        spans = {
            place: span for place in self._places if (span := self._range(place)) and span[1] - span[0] > 1
        }
        if spans:
            name = show_range(next(iter(spans.values())))
            yield (
                f"whole numbers of {name}",
                "search",
                {p: _noise.rounded(_noise.within(x)) for p, x in spans.items()},
            )

    def _is_numb(self, floats: Sequence[int]) -> bool:
        """Whether even large inputs leave an output much as it is."""
        if not (unbounded := [place for place in floats if not self._range(place)]):
            return False
        probe = self._draw(dict.fromkeys(unbounded, _noise.normal(0, 1e4)))(8, np.random.default_rng(0))
        found = self._reference.start_tolerant(probe)()
        outputs = [x[found.usable] for x in found.outputs if x.dtype.kind == "f"]
        return any(len(x) and np.allclose(x, x[0], rtol=0, atol=typical_size(x)) for x in outputs)

    @property
    def _places(self) -> range:
        return range(len(self._specs))

    def _range(self, place: int) -> Range | None:
        if place in self._integers:
            low, high = self._integers[place]
            span = float(low.min()), float(high.max())
            return None if self._stated[place] != span and set(span) & set(_noise.INT32) else span
        return self._stated[place] if np.abs(self._stated[place]).max() <= WIDEST else None

    def _is_table(self, place: int) -> bool:
        span = self._range(place)
        return span is not None and place in self._integers and span[1] - span[0] < LARGEST_TABLE

    def _main(self, place: int, unbounded: Noise) -> Noise:
        span = self._range(place)
        if place not in self._integers:
            return _noise.within(span) if span else unbounded
        if self._is_table(place):
            return _noise.every_index(*self._integers[place])
        if span:
            return _noise.whole(*span)
        if unbounded is not _noise.usual:
            return _noise.whole(0, 1)  # As a mask is.
        # An index that is wrapped or clamped before it is used has no bound, but its table is known.
        tables = () if any(map(self._is_table, self._integers)) else self._reference.traits.tables
        return _noise.whole(0, max(tables, default=3) - 1)

    def _reaches(self, place: int, noise: Noise) -> bool:
        values = noise((64, 1), np.random.default_rng(0))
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
        if self._stated[place] != UNBOUNDED and not self._range(place):  # Mirrored into a half-open range.
            values = np.where(
                values < low, low + np.abs(values), np.where(values > high, high - np.abs(values), values)
            )
        return np.clip(values, low, high).astype(self._specs[place].dtype)
