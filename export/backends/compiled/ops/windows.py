"""The geometry of convolutions and pooling, as window.h takes it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from export.backends.compiled.values import require
from export.ir.graph import Op
from export.ir.sizes import is_exhaustive, largest, smallest, values_of, varies
from export.ir.window import Window
from qship.arrays import Array, Shape

_LARGEST_REACH = 2**29


class Axis(NamedTuple):
    """Its fields are those of qs_axis."""

    size: int = 1
    out_size: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0  # This much comes before. What comes after follows from the sizes.

    @classmethod
    def of(cls, op: Op, name: str, size: int, taps: int, added: tuple[int, int] = (0, 0)) -> "Axis":
        """`name` is H or W, and `added` the padding that the op has taken over."""
        window = Window.of(op, name, size, taps, added)
        require(max(window.stride, window.dilation, window.span, *added) < 2**24, "an absurd window")
        return cls(size, window.steps, taps, window.stride, window.dilation, window.before)

    @property
    def is_plain(self) -> bool:
        """Says whether each output reads the input at its own place, and no other."""
        return (
            self.taps == 1
            and self.size == self.out_size
            and not self.padding
            and 1 in (self.stride, self.size)
        )

    def firsts(self) -> Array:
        """Gives, for each output, a place before which it reads nothing."""
        return np.maximum(np.arange(self.out_size) * self.stride - self.padding, 0)


@dataclass(frozen=True)
class Geometry:
    """Says how a kernel slides over a batch of images."""

    batch: int
    y: Axis
    x: Axis
    pixel_stride: int
    groups: int = 1

    def __post_init__(self) -> None:
        for size in (self.y.out_size, self.x.out_size):
            require(largest(size) > 0 and smallest(size) >= 0, "a window larger than its input")
        reach = self.y.taps * self.y.dilation * max(largest(self.x.size), self.x.taps * self.x.dilation)
        require(reach * largest(self.pixel_stride) < _LARGEST_REACH, "an absurd window")

    @property
    def pixels(self) -> int:
        return self.batch * self.y.out_size * self.x.out_size

    @property
    def channels(self) -> int:
        return self.pixel_stride // self.groups

    @property
    def depth(self) -> int:
        return self.y.taps * self.x.taps * self.channels

    @property
    def is_pointwise(self) -> bool:
        return self.y.is_plain and self.x.is_plain

    def output_shape(self, channels: int) -> Shape:
        return self.batch, self.y.out_size, self.x.out_size, channels

    def fields(self) -> dict[str, object]:
        sizes = {"pixels": self.pixels, "channels": self.channels, "pixel_stride": self.pixel_stride}
        return {"y": self.y, "x": self.x, **sizes}

    def lead(self, outputs: int, block: int, copies_first: bool) -> int:
        """Says by how many values the output must begin before the input, to spare what is still to be read.

        The kernel takes `block` pixels at a time. It may copy all their patches before it writes.
        """
        if varies(sizes := (self.batch, *self.y, *self.x)):
            if not all(map(is_exhaustive, sizes)):
                return largest(self.pixels) * outputs
            return self._largest_gain(outputs) + (0 if copies_first else largest(block) * outputs)
        rows = np.arange(self.batch)[:, None] * self.y.size + self.y.firsts()
        reads = (rows[:, :, None] * self.x.size + self.x.firsts()).ravel() * self.pixel_stride
        still_read = np.append(np.minimum.accumulate(reads[::-1])[::-1], 2**40)
        pixel = np.arange(self.pixels)
        unread = pixel // block * block
        if copies_first:
            unread = np.where(unread + block <= self.pixels, unread + block, pixel + 1)
        return int(((pixel + 1) * outputs - still_read[unread]).max(initial=-self.pixels * self.pixel_stride))

    def _largest_gain(self, outputs: int) -> int:
        """Says how far a pixel's place in the output may lie beyond its first input, at any size."""
        gain, read, written = 0, self.pixel_stride, outputs
        for axis in (self.x, self.y, Axis(self.batch, self.batch)):
            size, out_size, _, stride, _, padding = map(values_of, axis)
            # The gain is linear on either side of the padding's edge.
            turns = np.broadcast_arrays(0, padding // stride, padding // stride + 1, out_size - 1)
            places = np.minimum(np.maximum(np.stack(turns).reshape(4, -1), 0), out_size - 1)
            gain = gain + (places * written - np.maximum(places * stride - padding, 0) * read).max(axis=0)
            read, written = read * size, written * out_size
        return int(np.max(gain))
