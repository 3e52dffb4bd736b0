"""What every layer with weights is brought to: one convolution."""

from collections.abc import Callable
from dataclasses import dataclass

from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.fusion import Fused
from export.backends.compiled.ops.windows import Window
from export.backends.compiled.values import View
from export.ir.graph import Op, Tensor


@dataclass(frozen=True)
class Layer:
    op: Op
    x: View  # Contiguous.
    window: Window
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
        """Before any ADD."""
        return (isinstance(self.op, Fused) and self.op.unadded) or self.op.output

    @property
    def repeats(self) -> tuple[int, ...]:
        return (self.window.groups,) * (self.window.groups > 1)

    @property
    def activation(self) -> str:
        """After any ADD."""
        return (self.add or self.op).activation

    def float_fields(self) -> dict[str, object]:
        low, high = activation_range(self.activation)
        return {"window": self.window.fields(), "low": low, "high": high}

    def by_group(self, view: View | None, step: int) -> View | None:
        """A pointer that moves on by `step` for each group."""
        return view and View(view.buffer, view.offset, (self.window.groups,), (step,))

    def trails(self, block: int, copies_first: bool) -> tuple[View, int] | None:
        if self.repeats or self.op.code == "TRANSPOSE_CONV":
            return None
        return self.x, self.window.lead(self.outputs, block, copies_first) * self.x.buffer.itemsize
