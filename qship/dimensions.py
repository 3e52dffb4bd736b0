"""A dimension is a named size that is chosen at run time, from the sizes that the user allows."""

import bisect
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, Self, TypeAlias

from qship.errors import BadInputError

Sizes: TypeAlias = Mapping[str, int]  # One size for each dimension, by its name.

_LARGEST = 2**31 - 1
_HOW_TO_WRITE = "Give a range such as 1..256, one with a step such as 32..960:32, or a list such as 160,320."


@dataclass(frozen=True)
class Dimension:
    name: str
    sizes: range | tuple[int, ...]  # They rise.
    usual: int = field(compare=False)  # The network is traced, and most samples are drawn, at this size.

    @classmethod
    def of(cls, name: str, allowed: Any) -> Self:
        """`allowed` is a range, some numbers, or the text of either."""
        sizes = _parsed(allowed) if isinstance(allowed, str) else _listed(allowed)
        if not name or not sizes or sizes[0] < 1 or sizes[-1] > _LARGEST:
            raise BadInputError(
                f"{allowed!r:.60} is not a set of sizes above 0 for the dimension {name!r}.", _HOW_TO_WRITE
            )
        # Exporters take a size of 1 for a constant.
        middle = max(2, math.isqrt(sizes[0] * sizes[-1]))
        return cls(name, sizes, sizes[min(bisect.bisect_left(sizes, middle), len(sizes) - 1)])

    @property
    def smallest(self) -> int:
        return self.sizes[0]

    @property
    def largest(self) -> int:
        return self.sizes[-1]

    @property
    def bounds(self) -> str:
        """The allowed sizes, as --dim takes them."""
        if not isinstance(self.sizes, range):
            return ",".join(map(str, self.sizes))
        return f"{self.smallest}..{self.largest}" + (f":{self.sizes.step}" if self.sizes.step > 1 else "")

    def nearest(self, size: float) -> int:
        place = bisect.bisect_left(self.sizes, size)
        return min(self.sizes[max(place - 1, 0) : place + 1], key=lambda allowed: abs(allowed - size))

    def __str__(self) -> str:
        return f"{self.name}={self.bounds}"


def _parsed(text: str) -> range | tuple[int, ...]:
    if span := re.fullmatch(r"\s*(\d+)\.\.(\d+)(?::([1-9]\d*))?\s*", text):
        low, high, step = int(span[1]), int(span[2]), int(span[3] or 1)
        if low < high and (high - low) % step:
            below = high - (high - low) % step
            raise BadInputError(
                f"Steps of {step} from {low} do not reach {high}.", f"End at {below} or {below + step}."
            )
        return range(low, high + 1, step)
    words = [word.strip() for word in text.split(",")]
    return _listed(map(int, words)) if all(word.isdecimal() for word in words) else ()


def _listed(allowed: Any) -> range | tuple[int, ...]:
    if isinstance(allowed, range):
        return allowed if allowed.step > 0 else allowed[::-1]
    numbers = list(allowed) if isinstance(allowed, Iterable) else [allowed]
    if not all(isinstance(number, Integral) for number in numbers):
        return ()
    sizes = tuple(sorted(set(map(int, numbers))))
    steps = {later - earlier for earlier, later in pairwise(sizes)}
    return range(sizes[0], sizes[-1] + 1, steps.pop()) if len(sizes) > 8 and len(steps) == 1 else sizes


def told_apart(dimensions: Iterable[Dimension]) -> dict[str, Dimension]:
    """Give each its own usual size where that is possible, so that a mix-up of two axes shows."""
    distinct: dict[str, Dimension] = {}
    for each in dimensions:
        taken, place = {other.usual for other in distinct.values()}, each.sizes.index(each.usual)
        near = (*each.sizes[place : place + len(taken) + 1], *each.sizes[max(place - 1, 0) : place])
        usual = next((size for size in near if size > 1 and size not in taken), each.usual)
        distinct[each.name] = replace(each, usual=usual)
    return distinct


def bound_shapes(
    shapes: Sequence[Sequence[int | str | None]], dimensions: Iterable[Dimension]
) -> list[tuple[int | Dimension | None, ...]]:
    """Replace each name by its dimension, or by a plain number if it has only one size."""
    known = told_apart(dimensions)
    names = list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))
    if unused := [name for name in known if name not in names]:
        raise BadInputError(
            f"--dim {known[unused[0]]} bounds a dimension that no input has.",
            f"The inputs have: {', '.join(names)}."
            if names
            else f"Put its name in place of a size, as in --input-shape 1,{unused[0]}.",
        )
    if unbounded := [name for name in names if name not in known]:
        raise BadInputError(
            f"The dimension {unbounded[0]} has no bounds.",
            f"Give them as in --dim {unbounded[0]}=1..256, or write a number in its place.",
        )
    entries = {name: each if len(each.sizes) > 1 else each.usual for name, each in known.items()}
    return [tuple(entries[size] if isinstance(size, str) else size for size in shape) for shape in shapes]


def show_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
