"""Folding the arithmetic that a model does on sizes that vary, such as `x.shape[2] // 2`.

Its whole results are values whose tensor holds Sizes, so a lowering can read one as a shape or compute with
it. Anything else, such as `h / 7`, is lowered as usual, but is followed here in case it is rounded again.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from export.ir.graph import integers
from export.ir.sizes import Size, VaryingSizeError, largest, maximum, minimum, smallest, values_of, varies
from export.lowering.folding import attributes_of, fold
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

_MOST_ENTRIES = 256  # A larger tensor is data, and no list of sizes.
_LARGEST_DIVISOR = 1024
# These only move the entries of some of their operands.
_MOVED = {"Concat": range(_MOST_ENTRIES), "ScatterND": (0, 2), "Pad": (0, 2)} | dict.fromkeys(
    [
        "Identity",
        "Gather",
        "GatherND",
        "Slice",
        "Split",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Tile",
    ],
    (0,),
)


def _greater(a: int, b: int) -> int:
    return minimum(maximum(a - b, 0), 1)


def _equal(a: int, b: int) -> int:
    return 1 - minimum(abs(a - b), 1)


def _quotient(a: int, b: int) -> int:
    """ONNX rounds towards zero."""
    return (maximum(a, 0) // abs(b) - maximum(-a, 0) // abs(b)) * (-1 if b < 0 else 1)


def _where(condition: int, a: int, b: int) -> int:
    if isinstance(condition, Size):
        return b + condition * (a - b)
    return a if condition else b


# Booleans are 0 and 1.
_ON_WHOLE_NUMBERS: dict[str, Callable[..., int]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Neg": operator.neg, "Abs": abs,
    "Max": lambda *sizes: functools.reduce(maximum, sizes),
    "Min": lambda *sizes: functools.reduce(minimum, sizes),
    "Equal": _equal, "Greater": _greater, "Less": lambda a, b: _greater(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _greater(b, a), "LessOrEqual": lambda a, b: 1 - _greater(a, b),
    "Not": lambda a: 1 - a, "And": minimum, "Or": maximum, "Xor": lambda a, b: abs(a - b), "Where": _where,
    "Floor": lambda a: a, "Ceil": lambda a: a, "Round": lambda a: a,
}  # fmt: skip
_ON_INTEGERS: dict[str, Callable[..., int]] = {"Div": _quotient, "Mod": operator.mod}
_ON_FLOATS: dict[str, Callable[..., Array]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Neg": np.negative,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt,
    "Pow": np.power, "Mod": np.fmod,
}  # fmt: skip
_REDUCING = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMax": "Max", "ReduceMin": "Min"}
_COMPARING = ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")


@dataclass(frozen=True, eq=False)
class _Real:
    """A float that is computed from sizes."""

    values: Array  # It has one for each choice of the dimensions.
    sources: tuple[Size, ...]


def as_operand(g: Builder, sizes: Any, dtype: str = "int64") -> Value | Array:
    """Gives a size, or a list of them, as a lowering's result or operand."""
    array = np.array(sizes, object)
    return g.value(integers(array), dtype=dtype) if varies(array.flat) else array.astype(dtype)


class SizeArithmetic:
    def __init__(self, g: Builder) -> None:
        self._g = g
        self._reals: dict[Value, Array] = {}

    def fold(self, node: onnx.NodeProto, inputs: Sequence[Any], lower: Callable[[], list[Any]]) -> list[Any]:
        """Gives the node's results. It calls `lower` unless they are sizes."""
        try:
            return self._fold(node, inputs, lower)
        except UnsupportedError:
            # A whole number that follows no rule, such as `int(0.7 * n)` in floats, is no input's value.
            followed = (self._reals[x] for x in inputs if isinstance(x, Value) and x in self._reals)
            if real := next((x for entries in followed for x in entries.flat if isinstance(x, _Real)), None):
                raise VaryingSizeError(real.sources[0]) from None
            raise

    def _fold(self, node: onnx.NodeProto, inputs: Sequence[Any], lower: Callable[[], list[Any]]) -> list[Any]:
        known = [None if x is None else self._entries(x) for x in inputs]
        if any(x is not None and entries is None for x, entries in zip(inputs, known, strict=True)):
            return lower()
        results, dtype = self._compute(node, inputs, known), _result_type(node, inputs)
        if results is None:
            return lower()
        if all(_is_whole(x) for each in results for x in each.flat):
            return [as_operand(self._g, _each(_whole, each), dtype) for each in results]
        if not any(isinstance(x, Size | _Real) for each in results for x in each.flat):
            return [each.astype(dtype) for each in results]
        lowered = lower()
        self._reals.update(
            (x, each) for x, each in zip(lowered, results, strict=False) if isinstance(x, Value)
        )
        return lowered

    def _entries(self, x: Any) -> Array | None:
        if isinstance(x, Value) and x.tensor.sizes:
            return np.array(x.tensor.sizes, object).reshape(x.tensor.shape).transpose(np.argsort(x.order))
        if isinstance(x, np.ndarray):
            return x.astype(object) if x.size <= _MOST_ENTRIES else None
        return self._reals.get(x) if isinstance(x, Value) else None

    def _compute(self, node: onnx.NodeProto, inputs: Sequence[Any], known: list[Any]) -> list[Array] | None:
        op_type, dtype = node.op_type, _result_type(node, inputs)
        if op_type in _MOVED:
            return self._moved(node, inputs, known)
        if (
            op_type in _REDUCING
            and known[0].ndim == 1
            and not attributes_of(node).get("noop_with_empty_axes")
        ):
            result = functools.reduce(functools.partial(_apply, _REDUCING[op_type], dtype), known[0])
            return [np.array([result] if attributes_of(node).get("keepdims", 1) else result, object)]
        if op_type in ("Cast", "CastLike"):
            return [_each(functools.partial(_cast, dtype), known[0])]
        if op_type not in _ON_WHOLE_NUMBERS | _ON_FLOATS:
            return None
        if op_type == "Mod" and attributes_of(node).get("fmod") and not dtype.startswith("float"):
            return None
        result = _each(functools.partial(_apply, op_type, dtype), *known)
        return None if any(x is None for x in result.flat) else [result]

    def _moved(self, node: onnx.NodeProto, inputs: Sequence[Any], known: list[Any]) -> list[Array] | None:
        """ONNX's own implementation moves numbers that stand for the entries."""
        entries: list[Any] = [0]  # This is what a Pad adds by default.
        coded = list(inputs)
        for place, each in enumerate(known):
            if each is not None and place in _MOVED[node.op_type]:
                coded[place] = np.arange(len(entries), len(entries) + each.size).reshape(each.shape)
                entries.extend(each.flat)
        if any(isinstance(x, Value) for x in coded) or attributes_of(node).get("reduction", "none") != "none":
            return None
        results = fold(node, coded, self._g.opset)
        if any(codes.size > _MOST_ENTRIES for codes in results):
            return None
        return [_each(entries.__getitem__, codes) for codes in results]


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _result_type(node: onnx.NodeProto, inputs: Sequence[Any]) -> str:
    if node.op_type == "Cast":
        return onnx.helper.tensor_dtype_to_np_dtype(attributes_of(node)["to"]).name
    if node.op_type in _COMPARING:
        return "bool"
    return str(inputs[1 if node.op_type in ("Where", "CastLike") else 0].dtype)


def _is_whole(x: Any) -> bool:
    return isinstance(x, Size | int) or (isinstance(x, float) and x.is_integer() and abs(x) < 2**31)


def _whole(x: Any) -> int:
    return x if isinstance(x, Size) else int(x)


def _apply(op_type: str, dtype: str, *operands: Any) -> Any:
    """Gives None if the result cannot be followed."""
    is_float = dtype.startswith("float")
    exact = _ON_WHOLE_NUMBERS.get(op_type) or (None if is_float else _ON_INTEGERS.get(op_type))
    if exact and all(map(_is_whole, operands)):
        return exact(*map(_whole, operands))
    if not is_float or op_type not in _ON_FLOATS:
        return None
    arrays = (np.asarray(x.values if isinstance(x, _Real) else values_of(x), dtype) for x in operands)
    with np.errstate(all="ignore"):
        values = _ON_FLOATS[op_type](*arrays)
    sources = [x for each in operands for x in (each.sources if isinstance(each, _Real) else [each])]
    return _recognised(values, tuple(x for x in sources if isinstance(x, Size)))


def _cast(dtype: str, x: Any) -> Any:
    if isinstance(x, _Real):
        return _recognised(x.values.astype(dtype), x.sources)
    if not isinstance(x, Size):
        return np.asarray(x).astype(dtype).item()
    if dtype == "bool":
        return 1 - _equal(x, 0)
    is_exact = (
        dtype.startswith("float") or np.iinfo(dtype).min <= smallest(x) <= largest(x) <= np.iinfo(dtype).max
    )
    return x if is_exact else _recognised(x.values.astype(dtype), (x,))


def _recognised(values: Array, sources: tuple[Size, ...]) -> Any:
    """Gives a number if the values are constant, and a Size if they are `(a * source + b) // c`."""
    if (values == values.flat[0]).all():
        return values.flat[0].item()
    if np.isfinite(values).all() and (values == np.rint(values)).all():
        whole = values.astype(np.int64)
        for source in sources:
            if (size := _fitted(whole, source)) is not None:
                return size
    return _Real(values, sources)


def _fitted(values: Array, source: Size) -> int | None:
    if known := source.known.get(values.tobytes()):
        return known
    low, high = source.values.argmin(), source.values.argmax()
    slope = (values[high] - values[low]) / (source.values[high] - source.values[low])
    for divisor in range(1, _LARGEST_DIVISOR + 1):
        factor = round(slope * divisor)
        rest = values * divisor - factor * source.values
        if rest.max() - rest.min() < divisor:
            return (source * factor + int(rest.max())) // divisor
    return None
