"""The geometry that convolutions and pools share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from export.ir.sizes import Size, maximum
from qship.arrays import Array

if TYPE_CHECKING:
    from export.ir.graph import Op


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0  # ceil_mode adds this much beyond the padding.

    @classmethod
    def of(cls, op: Op, axis: str, size: int, kernel: int, pads: tuple[int, int] = (0, 0)) -> Window:
        """`axis` is H or W. `pads` are those of a PAD that an op with VALID padding has taken over."""
        window = cls(
            size, kernel, op.option(f"stride{axis}"), op.options.get(f"dilation{axis}Factor", 1), *pads
        )
        if min(kernel, window.stride, window.dilation) < 1:
            raise ValueError("it has an absurd window")
        return window.same() if op.option("padding") == "SAME" else window

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        return (self.before + self.size + self.after + self.overhang - self.span) // self.stride + 1

    @property
    def pads(self) -> tuple[int, int]:
        """This is the padding that some window really reaches, at some size."""
        reached = maximum(0, (self.steps - 1) * self.stride + self.span - self.before - self.size)
        return self.before, self.after + self.overhang if isinstance(reached, Size) else reached

    @property
    def cells(self) -> Array:
        """Says what each tap reads at each step, as (steps, kernel). Padding lies outside 0 to size."""
        return (
            np.add.outer(np.arange(self.steps) * self.stride, np.arange(self.kernel) * self.dilation)
            - self.before
        )

    def same(self, extra_first: bool = False) -> Window:
        """Gives it TensorFlow's SAME padding, which puts an odd cell last."""
        total = maximum(0, (-(-self.size // self.stride) - 1) * self.stride + self.span - self.size)
        before = (total + extra_first) // 2
        return replace(self, before=before, after=total - before, overhang=0)
