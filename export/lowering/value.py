"""ONNX values while they are lowered, and the builder that collects their ops.

A value is a tensor plus the order in which that tensor holds the ONNX axes. Transposing only
changes that tag, and data moves when an op insists on an order. `plain()` gives ONNX order, so a
lowering that ignores layout is still right. Constants are NumPy arrays.

A value keeps its ONNX type beside the type of its tensor: float32, int32 or bool.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from export.ir.builder import GraphBuilder
from export.ir.graph import Op, Tensor, constant, integers
from export.ir.intervals import LARGEST_INT32
from export.ir.ranges import Ranges
from export.ir.sizes import Size, largest, plain, smallest
from qship.arrays import Array, Shape

Order: TypeAlias = tuple[int, ...]  # Axis i of the tensor holds the ONNX axis order[i].
CHANNELS_LAST: Order = (0, 2, 3, 1)


class UnsupportedError(Exception):
    """Says what about a node cannot be lowered, and optionally what to do."""


@dataclass
class Builder(GraphBuilder):
    opset: int = 0
    most_unrolled: int = 1  # A loop of no more steps than this is unrolled.
    output_count: int = 1  # Of the node being lowered.
    whole_types: dict[Tensor, str] = field(default_factory=dict)  # The ONNX type of each integer result.
    may_wrap: set[Tensor] = field(default_factory=set)  # Where that does no harm.

    def __post_init__(self) -> None:
        self.ranges, self.likely = Ranges(self.graph), Ranges(self.graph, likely=True)

    def add(self, op: Op) -> list[Tensor]:
        sizes = [size for x in (*op.inputs, *op.outputs) if x.data is None for size in x.shape]
        if any(largest(size) <= 0 for size in sizes):
            raise UnsupportedError("an empty tensor")
        if any(smallest(size) <= 0 for size in sizes):
            raise UnsupportedError("an empty tensor at the smallest sizes", "Raise the lower bound in --dim.")
        return super().add(op)

    def value(self, tensor: Tensor, order: Order | None = None, dtype: str = "") -> "Value":
        return Value(
            self, tensor, tuple(range(len(tensor.shape))) if order is None else order, dtype or tensor.dtype
        )

    def lift(self, x: "Operand") -> "Value":
        if isinstance(x, Value):
            return x
        if isinstance(x, Size):
            return self.value(integers(x), dtype="int64")
        array = np.asarray(x)
        return self.value(typed_constant(array), dtype=array.dtype.name)


def typed_constant(array: Array, dtype: str = "") -> Tensor:
    """By default, the constant gets the graph's type for its kind."""
    if array.dtype.kind not in "biuf":
        raise UnsupportedError(f"the type {array.dtype.name}")
    dtype = dtype or {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int32")
    if (
        dtype == "int32"
        and array.size
        and not -LARGEST_INT32 - 1 <= int(array.min()) <= int(array.max()) <= LARGEST_INT32
    ):
        raise UnsupportedError("integers beyond int32", f"Keep integer constants within ±{LARGEST_INT32:,}.")
    return constant(array, dtype)


@dataclass(frozen=True, eq=False)
class Value:
    builder: Builder
    tensor: Tensor
    order: Order
    dtype: str

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[self.order.index(axis)] for axis in range(self.ndim))

    @property
    def ndim(self) -> int:
        return len(self.order)

    @property
    def size(self) -> int:
        return math.prod(self.tensor.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def storage(self) -> str:
        """The value is moved in this type."""
        return (
            "float32" if self.is_float else "bool" if self.dtype == self.tensor.dtype == "bool" else "int32"
        )

    def stored(self, order: Order | None = None, dtype: str = "float32") -> Tensor:
        """Gives the tensor in that order (by default its present one) and type."""
        tensor, builder = self.tensor, self.builder
        if order is not None and order != self.order:
            tensor = builder.converted(tensor, dtype if dtype == "float32" else self.storage)
            tensor = builder.transposed(tensor, [self.order.index(axis) for axis in order])
        return builder.converted(tensor, dtype)

    def as_is(self, order: Order | None = None) -> Tensor:
        """Gives the tensor for an op that only moves values."""
        return self.stored(order, self.storage)

    def plain(self, dtype: str = "float32") -> Tensor:
        return self.stored(tuple(range(self.ndim)), dtype)

    def holding(self, tensor: Tensor, order: Order | None = None) -> "Value":
        """Wraps another tensor as a value of this type, and by default this order."""
        return replace(self, tensor=tensor, order=self.order if order is None else order)

    def typed(self, dtype: str) -> "Value":
        return replace(self, dtype=dtype)

    def transpose(self, axes: Sequence[int]) -> "Value":
        return replace(self, order=tuple(list(axes).index(axis) for axis in self.order))

    def axis(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise UnsupportedError(f"axis {axis} of a tensor with {self.ndim}")
        return int(axis) % self.ndim

    def order_ending_in(self, axis: int) -> Order:
        return (*(other for other in self.order if other != axis), axis)

    def reshape(self, shape: Sequence[int]) -> "Value":
        """Keeps as much of the present order as the new shape allows."""
        shape = tuple(map(plain, shape))
        if math.prod(shape) != self.size or not self.size:
            raise UnsupportedError(
                f"a reshape from {self.shape} to {shape}", "Check the input shape, --batch and --dim."
            )
        if shape == self.shape:
            return self
        groups = sorted(
            _matching_axes(self.shape, shape), key=lambda group: min(map(self.order.index, group[0]))
        )
        needed = [axis for old, _ in groups for axis in old]
        tensor = self.as_is()
        if needed != [axis for axis in self.order if axis in needed]:
            tensor = self.as_is(_with_unit_axes(needed, self.ndim))
        order = _with_unit_axes([axis for _, new in groups for axis in new], len(shape))
        return self.holding(self.builder.reshaped(tensor, [shape[axis] for axis in order]), order)


Operand: TypeAlias = Value | Array | float


def _matching_axes(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Finds the smallest groups of old and new axes with the same values. It skips axes of size 1."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1][::-1] for shape in (old, new))
    groups = []
    while left:
        a, b = [left.pop()], [right.pop()]
        while excess := math.prod(old[axis] for axis in a) - math.prod(new[axis] for axis in b):
            if left and (smallest(excess) < 0 or not right):
                a.append(left.pop())
            else:
                b.append(right.pop())
        groups.append((a, b))
    return groups


def _with_unit_axes(order: list[int], rank: int) -> Order:
    """Put each missing axis before the one that follows it, so that (N, C, 1, W) stays channels-last."""
    full = list(order)
    for axis in reversed(range(rank)):
        if axis not in full:
            beside = full.index(axis + 1) if axis + 1 in full else _after_previous(full, axis)
            full.insert(beside if axis else 0, axis)
    return tuple(full)


def _after_previous(order: list[int], axis: int) -> int:
    earlier = [other for other in order if other < axis]
    return order.index(max(earlier)) + 1 if earlier else len(order)
