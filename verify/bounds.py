"""Which integers a network takes, as an embedding or a one-hot limits them. The network itself is asked."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from qship.arrays import Array
from qship.formats.signature import TensorSpec
from verify.noise import INT32
from verify.samples import Range

Accepts = Callable[[list[Array]], bool]
FEW_CELLS = 64  # Up to here, each cell may index a table of its own.
STAGES = (1, 2**12, 2**20)


def integer_bounds(
    specs: Sequence[TensorSpec], stated: Sequence[Range], accepts: Accepts, tables: Sequence[int]
) -> dict[int, tuple[Array, Array]]:
    """For each integer input, by its place: the lowest and the highest value of each cell."""
    limits = {
        place: _type_range(spec, span)
        for place, (spec, span) in enumerate(zip(specs, stated, strict=True))
        if np.dtype(spec.dtype).kind != "f"
    }
    bounds = {
        place: (np.full(specs[place].unit_shape, low), np.full(specs[place].unit_shape, high))
        for place, (low, high) in limits.items()
    }
    starts = (
        [
            np.full((1, *s.unit_shape), np.clip(fill, *span), s.dtype)
            for s, span in zip(specs, stated, strict=True)
        ]
        for fill in (1, 0, 2)
    )
    if not limits or (base := next(filter(accepts, starts), None)) is None:
        return bounds

    def takes(place: int, cells: slice | int, value: int) -> bool:
        sample = base[place].copy()
        sample.reshape(-1)[cells] = value
        return accepts([*base[:place], sample, *base[place + 1 :]])

    for place, span in limits.items():
        for bound, end in zip(bounds[place], span, strict=True):
            start = int(base[place].flat[0])
            common = bound[...] = _furthest(partial(takes, place, slice(None)), start, end, tables)
            # Cells along an axis that varies have no meaning of their own.
            if common != end and 1 < bound.size <= FEW_CELLS and not specs[place].open_axes:
                for cell in range(bound.size):
                    bound.flat[cell] = _furthest(partial(takes, place, cell), common, end, tables)
    return bounds


def _type_range(spec: TensorSpec, stated: Range) -> tuple[int, int]:
    low, high = (0, 1) if spec.dtype == "bool" else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    if np.isinf(stated).any():  # A file's integers end at 32 bits. Only a stated range goes beyond.
        low, high = max(low, int(INT32[0])), min(high, int(INT32[1]))
    return int(np.ceil(max(low, stated[0]))), int(np.floor(min(high, stated[1])))


def _furthest(takes: Callable[[int], bool], good: int, end: int, tables: Sequence[int]) -> int:
    """The last value from `good` towards `end` that is taken."""
    way = 1 if end > good else -1
    # By stages, since a network may allocate as much as a length says before it refuses that length.
    for bad in [good + way * step for step in STAGES if step < abs(end - good)] + [end]:
        if bad != good and not takes(bad):
            break
        good = bad
    likely = [0, -1, *(value for size in tables for value in (size - 1, size, -size, -size - 1))]
    while abs(bad - good) > 1:
        middle = next((x for x in likely if min(good, bad) < x < max(good, bad)), (good + bad) // 2)
        good, bad = (middle, bad) if takes(middle) else (good, middle)
    return good
