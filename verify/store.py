"""A fair draw from samples that come in any order, kept on disk so that memory does not grow with them."""

import math
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np

from qship.arrays import Array, Shape
from qship.formats.signature import TensorSpec
from verify.samples import CHUNK_SAMPLES, CHUNK_VALUES, Range, widened


def largest_bytes(spec: TensorSpec) -> int:
    return np.dtype(spec.dtype).itemsize * math.prod(spec.largest_shape)


class Store:
    """Each sample has a slot for the largest size. What it leaves of that is never written."""

    def __init__(self, specs: Sequence[TensorSpec], room: int | None, seed: int) -> None:
        self._specs, self._room, self._rng = specs, room, np.random.default_rng(seed)
        self._files = [tempfile.TemporaryFile() for _ in specs]  # noqa: SIM115
        for file in self._files:
            weakref.finalize(self, file.close)
        self.arrivals: list[int] = []  # For each sample that is kept, how many came before it.
        self.shapes: dict[int, tuple[Shape, ...]] = {}  # Those of the sample at each place.
        self.seen = 0
        self.is_cut = False  # Whether the source went on.
        self.ranges: tuple[Range | None, ...] = (None,) * len(specs)

    def add(self, stacks: list[Array]) -> None:
        """Once the room is full, a sample replaces another by chance, which gives all the same chance."""
        count = len(stacks[0])
        free = count if self._room is None else min(count, self._room - len(self.arrivals))
        runs = [(len(self.arrivals), 0, free)]
        self.arrivals += range(self.seen, self.seen + free)
        places = self._rng.integers(self.seen + np.arange(free, count) + 1)
        for index in np.flatnonzero(places < len(self.arrivals)).tolist():
            runs.append((places[index], free + index, 1))
            self.arrivals[places[index]] = self.seen + free + index
        shapes = tuple(stack.shape[1:] for stack in stacks)
        for first, row, length in runs:
            self.shapes |= dict.fromkeys(range(first, first + length), shapes)
            for file, spec, stack in zip(self._files, self._specs, stacks, strict=True):
                slot = largest_bytes(spec)
                for offset in range(length):
                    file.seek((first + offset) * slot)
                    file.write(stack[row + offset].tobytes())
        self.seen += count
        self.ranges = tuple(map(widened, self.ranges, stacks))

    def chunks(self, places: Array, keeps_order: bool = False) -> Iterator[list[Array]]:
        """A chunk has one shape. Unless their order matters, nearby samples of that shape join it."""
        for start in range(0, len(places), CHUNK_SAMPLES):
            near = places[start : start + CHUNK_SAMPLES].tolist()
            if not keeps_order:
                ranks = {x: rank for rank, x in enumerate(dict.fromkeys(map(self.shapes.get, near)))}
                near.sort(key=lambda place: ranks[self.shapes[place]])
            for shapes, alike in groupby(near, self.shapes.__getitem__):
                while part := list(islice(alike, max(1, CHUNK_VALUES // sum(map(math.prod, shapes))))):
                    yield self._read(part, shapes)

    def _read(self, places: list[int], shapes: tuple[Shape, ...]) -> list[Array]:
        stacks = []
        for file, spec, shape in zip(self._files, self._specs, shapes, strict=True):
            stack, slot = np.empty((len(places), *shape), spec.dtype), largest_bytes(spec)
            for row, place in enumerate(places):
                file.seek(place * slot)
                file.readinto(stack[row : row + 1].data)
            stacks.append(stack)
        return stacks
