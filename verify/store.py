"""A fair draw from samples that come in any order, kept on disk so that memory does not grow with them."""

import tempfile
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from qship.arrays import Array
from qship.formats.signature import TensorSpec
from verify.samples import Range, chunk_size, widened


class Store:
    def __init__(self, specs: Sequence[TensorSpec], room: int | None, seed: int) -> None:
        self._specs, self._room, self._rng = specs, room, np.random.default_rng(seed)
        self._files = [tempfile.TemporaryFile() for _ in specs]  # noqa: SIM115
        for file in self._files:
            weakref.finalize(self, file.close)
        self.arrivals: list[int] = []  # For each sample that is kept, how many came before it.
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
        for file, stack in zip(self._files, stacks, strict=True):
            for place, row, length in runs:
                file.seek(place * stack[:1].nbytes)
                file.write(stack[row : row + length].tobytes())
        self.seen += count
        self.ranges = tuple(map(widened, self.ranges, stacks))

    def chunks(self, places: Array) -> Iterator[list[Array]]:
        step = chunk_size(self._specs)
        for part in (places[start : start + step].tolist() for start in range(0, len(places), step)):
            stacks = [np.empty((len(part), *spec.unit_shape), spec.dtype) for spec in self._specs]
            for file, stack in zip(self._files, stacks, strict=True):
                for row, place in enumerate(part):
                    file.seek(place * stack[:1].nbytes)
                    file.readinto(stack[row : row + 1].data)
            yield stacks
