"""The slices of an output. Nothing says which axis holds its columns, so every axis is tried."""

import math
from dataclasses import dataclass

import numpy as np

from qship.arrays import Array, Shape

FEW_ELEMENTS = 64  # Up to here, each element of an output may mean something of its own.


@dataclass(frozen=True)
class Slicing:
    """One way to cut an output: along one axis, into its elements, or not at all.

    Its methods take samples stacked on an extra first axis, and give one value for each slice.
    """

    shape: Shape
    axes: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def within(self) -> tuple[int, ...]:
        """The axes of a stack that lie within a slice, but for that of the samples."""
        return tuple(1 + axis for axis in range(len(self.shape)) if axis not in self.axes)

    def sum(self, stack: Array) -> Array:
        return stack.sum((0, *self.within), np.float64, keepdims=True)

    def mean(self, stack: Array) -> Array:
        return self.sum(stack) * (self.count / stack.size)

    def max(self, stack: Array) -> Array:
        return stack.max((0, *self.within), keepdims=True)

    def rms(self, stack: Array) -> Array:
        axes, kept = range(stack.ndim), [1 + axis for axis in self.axes]
        squares = np.einsum(stack, axes, stack, axes, kept, dtype=np.float64)  # It copies no large stack.
        return np.sqrt(np.expand_dims(squares, (0, *self.within)) * (self.count / stack.size))

    def name(self, output: str, places: Array) -> str:
        """Such as `output[:, 4:7, :]`. Of slices that do not adjoin, the first run is named."""
        if not self.axes:
            return output
        first, run = int(places[0]), 1
        while len(self.axes) == 1 and run < len(places) and places[run] == first + run:
            run += 1
        index = np.unravel_index(first, [self.shape[axis] for axis in self.axes])
        parts = dict(zip(self.axes, (f"{x}:{x + run}" if run > 1 else str(x) for x in index), strict=True))
        name = f"{output}[{', '.join(parts.get(axis, ':') for axis in range(len(self.shape)))}]"
        return name if run == len(places) else f"{name} (and {len(places) - run:,} more like it)"


def slicings(shape: Shape) -> list[Slicing]:
    """List the whole output first, and then the slicings from the fewest slices to the most."""
    axes = tuple(sorted((axis for axis, size in enumerate(shape) if size > 1), key=shape.__getitem__))
    cuts: list[tuple[int, ...]] = [(), *((axis,) for axis in axes)]
    if len(axes) > 1 and math.prod(shape) <= FEW_ELEMENTS:
        cuts.append(tuple(sorted(axes)))
    return [Slicing(shape, cut) for cut in cuts]
