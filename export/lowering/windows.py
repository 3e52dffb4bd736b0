"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.lowering.value import UnsupportedError
from qship.arrays import Array

Ints = Sequence[int] | None


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0  # What ceil_mode adds beyond the padding.

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        return (self.before + self.size + self.after + self.overhang - self.span) // self.stride + 1

    @property
    def pads(self) -> tuple[int, int]:
        """The padding that some window really reaches."""
        return self.before, max(0, (self.steps - 1) * self.stride + self.span - self.before - self.size)

    @property
    def cells(self) -> Array:
        """What each tap reads at each step, as (steps, kernel). Padding lies outside 0 to size."""
        return (
            np.add.outer(np.arange(self.steps) * self.stride, np.arange(self.kernel) * self.dilation)
            - self.before
        )

    def same(self, extra_first: bool = False) -> "Window":
        """With TensorFlow's SAME padding, which puts an odd cell last."""
        total = max(0, (-(-self.size // self.stride) - 1) * self.stride + self.span - self.size)
        before = (total + extra_first) // 2
        return replace(self, before=before, after=total - before, overhang=0)


def windows(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil: bool = False,
) -> list[Window]:
    rank, result = len(sizes), []
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    for axis, size in enumerate(sizes):
        stride, dilation = (each[axis] if each else 1 for each in (strides, dilations))
        window = Window(size, kernel[axis], stride, dilation, pads[axis], pads[axis + rank])
        if auto_pad.startswith("SAME"):
            window = window.same(extra_first=auto_pad == "SAME_LOWER")
        elif ceil and auto_pad == "NOTSET":
            rounded_up = replace(window, overhang=stride - 1)
            if (rounded_up.steps - 1) * stride < size + window.before:  # It may not start in the padding.
                window = rounded_up
        if window.steps < 1:
            raise UnsupportedError("a kernel larger than its input", "Check the input shape.")
        result.append(window)
    return result


def builtin_padding(slides: Sequence[Window]) -> str | None:
    """TFLite's name for this padding, if it has one."""
    if not any(any(window.pads) for window in slides):
        return "VALID"
    if all((window.before, window.steps) == (window.same().before, window.same().steps) for window in slides):
        return "SAME"
    return None
