"""Sizes that vary: expressions in the named dimensions of a graph's inputs.

Dimensions are bounded, so a size simply holds its value at each choice of them. That decides equality and
order without algebra: `(h + 1) // 2 * 2` is `h` where h is even, and `n * 384 // n` is the int 384.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from qship import BadInputError
from qship.arrays import Array, Shape

Dims = Mapping[str, Sequence[int]]  # The values that each dimension may take, in rising order.
# This dimension is the batch of `--batch dynamic`, to which a file sets no bound.
OPEN_BATCH, OPEN_BATCH_SIZES = "N", range(1, 4097)
_MOST_CHOICES, _NEAR_A_BOUND = 2**14, 1024
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
}

if TYPE_CHECKING:  # A Size stands wherever a shape has an int.
    _Number = int
else:
    _Number = object


class VaryingSizeError(Exception):
    """A plain number was needed, and the size varies."""

    def __init__(self, size: int) -> None:
        super().__init__(f"the size {size} varies")
        self.size = size


class FixedSizeError(BadInputError):
    """Some ops need a plain number where a size varies. The model may still compile at each size."""

    REMEDY = "Give that axis one size. For C and wasm a short list will do, such as --dim w=160,320,640."

    @classmethod
    def of(cls, ops: Iterable[str]) -> FixedSizeError:
        return cls("\n  ".join(["These ops need a size that does not vary:", *ops]), cls.REMEDY)


def varying_axis(size: int, shapes: Iterable[Shape]) -> str:
    """Names the axis of an op's operands that has this size, or else one that varies with it."""
    axes = [(axis, each) for shape in shapes for axis, each in enumerate(shape)]
    related = [(axis, each) for axis, each in axes if set(names_in(each)) & set(names_in(size))]
    if not related:
        return f"a size that varies with {' and '.join(names_in(size))}"
    axis, each = min(related, key=lambda pair: pair[1] != size)
    return f"an input whose axis {axis} varies with {' and '.join(names_in(each))}"


def _arithmetic(symbol: str, swapped: bool = False) -> Callable[[Size, int], int]:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        return _combine(symbol, other, self) if swapped else _combine(symbol, self, other)

    return method


def _comparison(compare: Callable[[Any, Any], Array]) -> Callable[[Size, int], bool]:
    def method(self: Size, other: int) -> bool:
        holds = compare(self.values, values_of(other))
        if holds.any() != holds.all():
            raise VaryingSizeError(self)
        return bool(holds[0])

    return method


class Size(_Number):
    """It is never constant, and equal sizes are one object. `dimensions` makes the first ones."""

    operator: str  # It is "dim", whose one operand is the name, or a key of _ARITHMETIC.
    operands: tuple[Any, ...]  # Those of // and % are never negative, so C's division agrees.
    values: Array  # It has one for each choice of the dimensions.
    known: dict[bytes, Size]  # The sizes of one graph share this, and it finds them by their values.

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", swapped=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", swapped=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", swapped=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", swapped=True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", swapped=True)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)

    def __neg__(self) -> int:
        return 0 - self

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __bool__(self) -> bool:
        """A size that is only sometimes 0 counts as true, as `!= 0` does."""
        return True

    def __index__(self, *others: object) -> NoReturn:
        raise VaryingSizeError(self)

    __int__ = __float__ = __truediv__ = __rtruediv__ = __index__

    def __deepcopy__(self, memo: object) -> Size:
        return self

    def __repr__(self) -> str:
        if self.operator == "dim":
            return str(self.operands[0])
        if self.operator in ("min", "max"):
            return f"{self.operator}{self.operands}"
        a, b = (f"({x})" if isinstance(x, Size) and x.operator != "dim" else x for x in self.operands)
        return f"{a}{self.operator}{b}"


def dimensions(dims: Dims) -> dict[str, int]:
    """Makes the sizes of one graph. A dimension with a single value is that int."""
    known: dict[bytes, Size] = {}
    return {
        name: _size(known, values, "dim", name) for name, values in zip(dims, _choices(dims), strict=True)
    }


def _choices(dims: Dims) -> list[Array]:
    """Gives each dimension's value in every choice, or where they are too many in a fair draw of them."""
    allowed = list(dims.values())
    if math.prod(map(len, allowed)) <= _MOST_CHOICES:
        return list(_crossed(allowed))
    # Sizes have their extremes at the corners, or if they are periodic near the largest one.
    near = int((_MOST_CHOICES // 4) ** (1 / len(allowed)))
    parts = [_crossed([(x[0], x[-1]) for x in allowed]), _crossed([x[-near:] for x in allowed])]
    for axis, own in enumerate(allowed):
        line = [*own[:_NEAR_A_BOUND], *own[-_NEAR_A_BOUND:]]
        parts.append(_crossed([line if other == axis else x[-1:] for other, x in enumerate(allowed)]))
    random = np.random.default_rng(0)
    parts.append(np.array([[x[i] for i in random.integers(len(x), size=_MOST_CHOICES)] for x in allowed]))
    return list(np.concatenate(parts, axis=1))


def _crossed(allowed: Sequence[Sequence[int]]) -> Array:
    return np.array(list(itertools.product(*allowed)), np.int64).T


def is_exhaustive(size: int) -> bool:
    """Says whether what is known of the size holds at every choice, and not only at those of a draw."""
    return not isinstance(size, Size) or len(size.values) <= _MOST_CHOICES


def _size(known: dict[bytes, Size], values: Array, symbol: str, *operands: int | str) -> int:
    if values.min() == values.max():
        return int(values[0])
    if (key := values.tobytes()) not in known:
        size = known[key] = Size()
        size.operator, size.operands, size.known = symbol, operands, known
        size.values = np.frombuffer(key, np.int64)
    return known[key]


def _combine(symbol: str, a: Any, b: Any) -> int:
    a, b = plain(a), plain(b)
    if not (varying := [x for x in (a, b) if isinstance(x, Size)]):
        return int(_ARITHMETIC[symbol](a, b))
    if symbol in ("//", "%"):
        if largest(b) < 0:
            return -a // -b if symbol == "//" else -(-a % -b)
        if smallest(b) <= 0:
            raise VaryingSizeError(b) if isinstance(b, Size) else ZeroDivisionError("division by zero")
        if largest(a) <= 0 and symbol == "//":
            return -((b - 1 - a) // b)
        if smallest(a) < 0:
            shift = -(smallest(a) // smallest(b))
            return (a + shift * b) // b - shift if symbol == "//" else (a + shift * b) % b
    values = _ARITHMETIC[symbol](values_of(a), values_of(b))
    if values.tobytes() not in varying[0].known and (shorter := _regrouped(symbol, a, b)) is not None:
        return shorter
    return _size(varying[0].known, values, symbol, a, b)


def _regrouped(symbol: str, a: int, b: int) -> int | None:
    """Joins constants, so that the size after a chain of convolutions is still `(w + 3) // 8`."""
    if symbol in ("+", "*") and not isinstance(a, Size):
        return _combine(symbol, b, a)
    if not isinstance(a, Size) or isinstance(b, Size) or isinstance(a.operands[-1], Size | str):
        return None
    inner, constant = a.operands
    if symbol in ("+", "-"):
        shift = b if symbol == "+" else -b
        if a.operator in ("+", "-"):
            total = shift + (constant if a.operator == "+" else -constant)
            return inner + total if total > 0 else inner - -total
        if a.operator == "//" and smallest(inner) + shift * constant >= 0:
            return (inner + shift * constant if shift > 0 else inner - -shift * constant) // constant
    if symbol == a.operator and symbol in ("*", "//"):
        return _combine(symbol, inner, constant * b)
    return None


def plain(size: Any) -> int:
    """Turns one of NumPy's integers into Python's, and leaves a Size as it is."""
    return size if isinstance(size, Size) else int(size)


def values_of(size: int) -> Any:
    return size.values if isinstance(size, Size) else size


def maximum(a: int, b: int) -> int:
    return _combine("max", a, b)


def minimum(a: int, b: int) -> int:
    return _combine("min", a, b)


def largest(size: int) -> int:
    return int(size.values.max()) if isinstance(size, Size) else size


def smallest(size: int) -> int:
    return int(size.values.min()) if isinstance(size, Size) else size


def varies(sizes: Iterable[object]) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def at(size: int, choice: Mapping[str, int]) -> int:
    """Gives the value at that choice of the dimensions."""
    if not isinstance(size, Size):
        return size
    if size.operator == "dim":
        return choice[size.operands[0]]
    return _combine(size.operator, *(at(operand, choice) for operand in size.operands))


def dims_in(size: int) -> list[Size]:
    """Finds the dimensions that a size is computed from."""
    if not isinstance(size, Size):
        return []
    if size.operator == "dim":
        return [size]
    return list(dict.fromkeys(dim for operand in size.operands for dim in dims_in(operand)))


def names_in(size: int) -> list[str]:
    return list(map(str, dims_in(size)))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcasts as NumPy does. A size that varies matches only itself and 1."""
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        first, *others = dict.fromkeys(size for size in sizes if size != 1) or [1]
        if others and varies(sizes):
            raise VaryingSizeError(first if isinstance(first, Size) else others[0])
        if others:
            raise ValueError("it has an operand that does not broadcast")
        result.append(first)
    return tuple(result[::-1])


def sliced(size: int, part: slice) -> tuple[int, int, int]:
    """Gives the first index, the count and the step of what a slice takes from an axis of that size."""
    step = 1 if part.step is None else int(part.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(index: int | None, default: int) -> int:
        if index is None:
            return default
        if not isinstance(index, Size):  # ONNX writes the largest int64 for "to the end".
            index = max(-(2**31), min(int(index), 2**31))
        return maximum(index + size, low) if index < 0 else minimum(index, high)

    start, stop = (
        clamped(part.start, low if step > 0 else high),
        clamped(part.stop, high if step > 0 else low),
    )
    length = stop - start if step > 0 else start - stop
    return start, (maximum(length, 0) + abs(step) - 1) // abs(step), step
