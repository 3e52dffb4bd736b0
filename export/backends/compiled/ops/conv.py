"""The convolution that every layer with weights is brought to, and what a kernel for it declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.fusion import Fused
from export.backends.compiled.machine import Machine
from export.backends.compiled.ops.windows import Geometry
from export.backends.compiled.program import Argument, Call, Trail
from export.backends.compiled.values import Value, View, broadcast
from export.ir.graph import Op, Tensor


@dataclass(frozen=True)
class Conv:
    op: Op
    window: Geometry
    outputs: int
    # From the op's weights to (outputs, height, width, channels), or (height, width, outputs) if depthwise.
    arrange: Callable[[View], View]
    depthwise: bool = False

    @property
    def weights(self) -> Tensor:
        return self.op.inputs[1]

    @property
    def bias(self) -> Tensor | None:
        return self.op.inputs[-1] if len(self.op.inputs) == len(self.op.definition.operands) else None

    @property
    def add(self) -> Op | None:
        return self.op.add if isinstance(self.op, Fused) else None

    @property
    def residual(self) -> Tensor | None:
        return self.op.residual if isinstance(self.op, Fused) else None

    @property
    def result(self) -> Tensor:
        """The layer's own output, before any ADD."""
        return (isinstance(self.op, Fused) and self.op.unadded) or self.op.output

    @property
    def group_outputs(self) -> int:
        return self.outputs // self.window.groups

    @property
    def repeats(self) -> tuple[int, ...]:
        return (self.window.groups,) if self.window.groups > 1 else ()

    @property
    def activation(self) -> str:
        """The activation that comes last, after any ADD."""
        return (self.add or self.op).activation

    def image(self, b: Builder) -> View:
        """The input in memory. A depthwise layer gets one channel for each of its outputs."""
        x = b.memory(self.op.data)
        if not self.depthwise:
            return x
        return b.contiguous(broadcast(b.reshape(x, [*x.shape, 1]), [*x.shape, self.outputs // x.shape[-1]]))

    def float_fields(self) -> dict[str, object]:
        low, high = activation_range(self.activation)
        return {"window": self.window.fields(), "low": low, "high": high}

    def by_group(self, view: View | None, step: int) -> View | None:
        """A pointer that moves on by `step` for each group."""
        return view and View(view.buffer, view.offset, (self.window.groups,), (step,))

    def trail(self, x: View, block: int, copies_first: bool) -> Trail | None:
        if self.repeats or self.op.code == "TRANSPOSE_CONV":
            return None
        return trail_of(self.window, x, self.outputs, block, copies_first)


def trail_of(window: Geometry, x: View, outputs: int, block: int, copies_first: bool) -> Trail:
    lead = window.lead(outputs, block, copies_first) * x.buffer.itemsize
    return Trail(x, lead, (window.y, window.x), window.pixel_stride, block, copies_first)


class Tile(NamedTuple):
    """How many pixels, output channels and weights of each output a kernel takes at a time."""

    pixels: int = 1
    outputs: int = 1
    depth: int = 1


class Kernel(NamedTuple):
    """A row of the table in kernel_table.py."""

    header: str
    function: str
    dtype: str  # The type of its input.
    emit: Callable[[Builder, Conv, "Kernel"], Value]  # It adds the steps that call the function.
    pack: Callable[[Builder, Conv, Tile], Sequence[View]]  # It gives the weights as the kernel reads them.
    suits: Callable[[Builder, Conv], bool] = lambda b, layer: True
    tile: Tile = Tile()
    scratch: Callable[[Machine, Conv, Tile], Sequence[View | None]] = lambda machine, layer, tile: ()

    def call(self, b: Builder, arguments: Sequence[Argument], target: View, **more: Any) -> View:
        b.steps.append(Call(self.header, self.function, arguments, target, **more))
        return target
