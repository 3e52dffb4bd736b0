"""What the compiler knows of a tensor: where its values lie, or how to compute them from others.

Nothing is computed until something needs it in memory. So chains of elementwise ops fuse into one loop,
and ops that only move values cost nothing until then.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from export.ir.sizes import Size, broadcast_shapes, largest, values_of, varies
from qship.arrays import Array, Shape

CHANNEL = np.dtype([("bias", "i8"), ("doubled", "u4"), ("places", "i4")])  # qs_channel
LARGEST_BUFFER = 2**30  # Kernels count bytes in 32 bits.


class CannotCompileError(Exception):
    """Says what an op has that the compiler cannot serve."""


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise CannotCompileError(otherwise)


@dataclass(eq=False)
class Buffer:
    dtype: str
    count: int  # It may vary, like any size.
    # An `index` buffer is not stored: each element is its own position.
    role: Literal["arena", "input", "output", "constant", "index"] = "arena"
    data: Array | None = None

    def __post_init__(self) -> None:
        require(self.nbytes <= LARGEST_BUFFER, f"a tensor of {self.nbytes:,} bytes")

    @property
    def itemsize(self) -> int:
        return CHANNEL.itemsize if self.dtype == "channel" else np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        """This is the most that it needs."""
        return largest(self.count) * self.itemsize


@dataclass(frozen=True)
class View:
    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    def __post_init__(self) -> None:
        """Since every view is checked, no generated loop can leave its buffer, whatever a file claims."""
        low = high = values_of(self.offset)
        is_empty = False
        for size, stride in zip(map(values_of, self.shape), map(values_of, self.strides), strict=True):
            reach = (size - 1) * stride
            low, high = low + (reach - abs(reach)) // 2, high + (reach + abs(reach)) // 2
            is_empty = is_empty | (size == 0)
        fits = is_empty | ((low >= 0) & (high < values_of(self.buffer.count)))
        require(fits is True or np.all(fits) or self.buffer.role == "index", "sizes that do not fit together")

    @property
    def varies(self) -> bool:
        return varies((self.offset, *self.shape, *self.strides))

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, packed_strides(self.shape), strict=True)
        return all(size == 1 or stride == packed for size, stride, packed in pairs)

    @property
    def is_whole(self) -> bool:
        return self.is_contiguous and math.prod(self.shape) == self.buffer.count

    @property
    def array(self) -> Array | None:
        """Gives the values of a constant, unless they are a part of it that varies."""
        if (data := self.buffer.data) is None or self.varies:
            return None
        strides = [stride * data.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data[self.offset :], self.shape, strides, writeable=False)


@dataclass(frozen=True)
class Address:
    """Points at a view's element, for an expression that looks further on from there."""

    view: View


@dataclass(frozen=True, eq=False)
class Expression:
    template: str  # This is C, with {0} for the first operand. All operands have the expression's shape.
    dtype: str
    shape: Shape
    operands: tuple["Value | Address", ...]


Value = View | Expression


def packed_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def whole(buffer: Buffer, shape: Sequence[int]) -> View:
    return View(buffer, 0, tuple(shape), packed_strides(shape))


def allocate(dtype: str, *shape: int) -> View:
    return whole(Buffer(dtype, math.prod(shape)), shape)


def stored(data: Any, dtype: str | None = None) -> View:
    array = np.asarray(data, dtype)
    name = "channel" if array.dtype == CHANNEL else array.dtype.name
    return whole(Buffer(name, array.size, "constant", array.ravel()), array.shape)


def positions(shape: Shape, axis: int) -> View:
    strides = tuple(int(each == axis) for each in range(len(shape)))
    return View(Buffer("int32", shape[axis], "index"), 0, shape, strides)


def number(size: int, dtype: str = "int32") -> Value:
    """Gives a size as a scalar."""
    if not isinstance(size, Size):
        return stored(size, dtype)
    value = View(Buffer("int32", 1, "index"), size, (), ())
    return value if dtype == "int32" else apply("(float){0}" if dtype == "float32" else "{0}", dtype, value)


def apply(template: str, dtype: str, *operands: Value) -> Expression:
    shape = broadcast_shapes(*(x.shape for x in operands))
    return Expression(template, dtype, shape, tuple(broadcast(x, shape) for x in operands))


def formula(expression: Expression, **sizes: int) -> Expression:
    """Puts each size in the place of its {name} in the template. One that varies becomes an operand."""
    template, operands = expression.template, list(expression.operands)
    for name, size in sizes.items():
        if isinstance(size, Size) and f"{{{name}}}" in template:
            template = template.replace(f"{{{name}}}", f"{{{len(operands)}}}")
            operands.append(broadcast(number(size), expression.shape))
        else:
            template = template.replace(f"{{{name}}}", str(size))
    return replace(expression, template=template, operands=tuple(operands))


def look_up(template: str, dtype: str, table: View, index: Value) -> Expression:
    """In the template, {0} points at the table. The caller keeps {1} within it."""
    start = View(table.buffer, table.offset, index.shape, (0,) * len(index.shape))
    return Expression(template, dtype, index.shape, (Address(start), index))


def leaves(value: Value | Address) -> Iterator[View | Address]:
    if isinstance(value, Expression):
        for operand in value.operands:
            yield from leaves(operand)
    else:
        yield value


def views(value: Value) -> list[View]:
    return [leaf.view if isinstance(leaf, Address) else leaf for leaf in leaves(value)]


def moved(value: Value, shape: Sequence[int], move: Callable[[View], tuple[int, Sequence[int]]]) -> Any:
    """`move` gives each view its new offset and strides. A view stays a view."""

    def follow(part: Value | Address) -> Any:
        if isinstance(part, Address):
            return Address(follow(part.view))
        if isinstance(part, Expression):
            return replace(part, shape=tuple(shape), operands=tuple(map(follow, part.operands)))
        offset, strides = move(part)
        return View(part.buffer, offset, tuple(shape), tuple(strides))

    return follow(value)


def broadcast(value: Value, shape: Sequence[int]) -> Any:
    if value.shape == tuple(shape):
        return value
    require(broadcast_shapes(value.shape, tuple(shape)) == tuple(shape), "shapes that do not broadcast")
    added = [0] * (len(shape) - len(value.shape))

    def move(view: View) -> tuple[int, list[int]]:
        pairs = zip(view.shape, view.strides, strict=True)
        return view.offset, added + [0 if size == 1 else stride for size, stride in pairs]

    return moved(value, shape, move)
