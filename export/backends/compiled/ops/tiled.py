"""What the tiled kernels share: their walk over an image, as tiled.h takes it, and their panels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from export.backends.compiled.machine import Machine
from export.backends.compiled.ops.conv import Conv
from export.backends.compiled.ops.float_weights import rounded
from export.backends.compiled.ops.windows import Axis, Geometry
from export.backends.compiled.program import Trail
from export.backends.compiled.values import View, allocate
from export.ir.sizes import largest, smallest, varies
from qship.arrays import Array

_MOST_TILES = 16  # In a block. More would gain nothing, and cost room for results that wait.


class Tiling(NamedTuple):
    """What a tiled kernel takes at a time."""

    rows: int
    panel: int  # Outputs.
    narrow: int  # The last panel has this many outputs, if no more are left.
    group: int = 1  # Inputs. A run is rounded up to a multiple, with weights of zero.
    band: str = "float32"  # The type of the values in the band.

    def padded(self, outputs: int) -> int:
        return rounded(outputs, self.narrow)

    def panels(self, array: Array, groups: int = 1) -> list[Array]:
        """Cuts along the first axis, which has the outputs. Zeros fill each group's last panel."""
        outputs = len(array) // groups
        padding = [(0, self.padded(outputs) - outputs), *[(0, 0)] * (array.ndim - 1)]
        padded = (np.pad(group, padding) for group in np.split(array, groups))
        return [x[first : first + self.panel] for x in padded for first in range(0, outputs, self.panel)]


class Walk:
    def __init__(
        self,
        machine: Machine,
        window: Geometry,
        dtype: str,
        outputs: int,
        tiling: Tiling,
        depthwise: bool = False,
    ) -> None:
        """It passes all the channels, even where a patch takes those of one group, which has `outputs`."""
        self.window, self._outputs, self._tiling, self._dtype = (
            replace(window, groups=1),
            outputs,
            tiling,
            dtype,
        )
        y, x, channels = window.y, window.x, window.pixel_stride
        self.runs = y.taps * (x.taps if depthwise or x.dilation > 1 or window.groups > 1 else 1)
        values = window.depth // self.runs
        self.run = tiling.padded(values) if depthwise else rounded(values, tiling.group)
        # A kernel may read past a run's end, and so past the last one, which only a band has room for.
        is_exact = not varies([self.run - values]) and self.run == values
        is_as_stored = is_exact and tiling.band == dtype and all(map(_stays_inside, (y, x)))
        self.line = channels * (x.size if is_as_stored else _reach(x, x.out_size))
        itemsize = np.dtype(tiling.band).itemsize
        tiles = _MOST_TILES if machine.has_spare_memory else -(-32 // tiling.rows)
        self.block, self.lines = min(tiles * tiling.rows, largest(window.pixels)), 0
        if window.is_pointwise:
            # Once a block is copied, its results may overwrite it. That halves a microcontroller's arena.
            if not machine.has_spare_memory and largest(window.pixels) > 2 * self.block:
                is_as_stored = False
            if not is_as_stored or machine.has_spare_memory:
                fitting = machine.band_bytes // itemsize // largest(channels) // tiling.rows
                self.block = min(self.block, max(fitting, 1) * tiling.rows)
            self._band = self.block * largest(channels)
        else:
            height = largest(y.out_size)
            fitting = (machine.band_bytes // itemsize // largest(self.line) - _reach(y, 1)) // y.stride + 1
            self.lines = -(-height // -(-height // max(fitting, 1)))  # All bands are about equal.
            self.block = min(self.block, self.lines * largest(x.out_size))
            self._band = _reach(y, self.lines) * largest(self.line)
        self._band = 0 if is_as_stored else self._band + largest(self.run - values)

    @property
    def is_affordable(self) -> bool:
        """A window that reaches far into the padding would need a band much larger than its image."""
        window = self.window
        return (
            self._band <= 4 * largest(window.batch * window.y.size * window.x.size * window.channels) + 2**14
        )

    def fields(self) -> dict[str, object]:
        sizes = {
            "runs": self.runs,
            "run": self.run,
            "line": self.line,
            "lines": self.lines,
            "block": self.block,
        }
        return {"window": self.window.fields(), "outputs": self._outputs, **sizes}

    def scratch(self) -> list[View | None]:
        """Gives room for the table of places, for the band, and for a panel with outputs to spare."""
        has_spare = largest(self._outputs % self._tiling.narrow)
        return [
            allocate("int32", self.runs + self.block),
            allocate(self._tiling.band, self._band) if self._band else None,
            allocate(self._dtype, self.block * self._tiling.panel) if has_spare else None,
        ]

    def trail(self, layer: Conv, x: View) -> Trail | None:
        """What has been copied to the band may be overwritten. Without one, each turn must be read first."""
        if self._band:
            return layer.trail(x, 1, copies_first=True)
        if self.lines:
            height = self.window.y.out_size
            is_even = not varies([height]) and (self.window.batch == 1 or height % self.lines == 0)
            return (
                layer.trail(x, self.lines * self.window.x.out_size, copies_first=False) if is_even else None
            )
        return layer.trail(x, self.block, copies_first=False)


def _reach(axis: Axis, outputs: int) -> int:
    return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1


def _stays_inside(axis: Axis) -> bool:
    return axis.padding == 0 and smallest(axis.size - _reach(axis, axis.out_size)) >= 0
