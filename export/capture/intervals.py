"""This bounds each tensor in `forward`, for any inputs within their stated ranges.

This is interval arithmetic on ATen's ops. It proves that a branch is never taken, which no samples can.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from export.capture.calls import SIZED_BY_VALUES, storage_of
from qship.loading.operands import name_of, tensors_in

# Each is monotonic in each operand on either side of zero, so its extremes lie at the bounds or at zero.
_ELEMENTWISE = {
    *("add", "sub", "rsub", "mul", "div", "neg", "abs", "pow", "sqrt", "rsqrt", "reciprocal", "exp", "log"),
    *("relu", "leaky_relu", "hardtanh", "hardsigmoid", "elu", "softplus", "sigmoid", "tanh", "log1p", "sign"),
    *("clamp", "clamp_min", "clamp_max", "maximum", "minimum", "floor", "ceil", "round", "trunc", "where"),
    *("gt", "ge", "lt", "le", "eq", "ne", "isnan", "isinf", "masked_fill", "_to_copy"),
    *("logical_not", "logical_and", "logical_or"),
}
_ON_BOOLEANS = {"bitwise_not", "bitwise_and", "bitwise_or"}
# The first result lies among the values of the first argument.
_SELECTING = {
    *("max", "min", "amax", "amin", "median", "mean", "sort", "topk", "cat", "stack", "clone", "flip"),
    *("repeat", "index", "index_select", "gather", "embedding", "max_pool2d_with_indices"),
    "_adaptive_avg_pool2d",
}
_LARGEST_BATCH = 2**31


@dataclass(frozen=True)
class Interval:
    low: float = -math.inf
    high: float = math.inf
    has_nan: bool = True

    @classmethod
    def of(cls, values: Tensor) -> Self:
        numbers = values[values == values]
        low, high = map(float, numbers.aminmax()) if numbers.numel() else (0.0, 0.0)
        return cls(low, high, numbers.numel() < values.numel())

    @classmethod
    def around(cls, intervals: Iterable["Interval"]) -> Self:
        lows, highs, nans = zip(*((x.low, x.high, x.has_nan) for x in intervals), strict=True)
        return cls(min(lows), max(highs), any(nans))

    @property
    def magnitude(self) -> float:
        return math.inf if self.has_nan else max(-self.low, self.high)

    def holds(self, number: float) -> bool:
        return self.has_nan if number != number else self.low <= number <= self.high

    def clip(self, number: float) -> float:
        return min(max(number, self.low), self.high)


class IntervalAnalysis(TorchDispatchMode):
    """An interval belongs to a storage, so views share it. A storage without one is a constant."""

    def __init__(self, batch: int | None, has_dims: bool = False) -> None:
        super().__init__()
        self._batch = batch or _LARGEST_BATCH
        self._has_dims = has_dims  # Any axis may then have another length.
        self._intervals: WeakKeyDictionary[Any, Interval] = WeakKeyDictionary()
        self._sizes_vary = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def set_input(self, tensor: Tensor, bounds: tuple[float, float] | None) -> None:
        if bounds and not tensor.is_floating_point():
            limits = Interval(0, 1) if tensor.dtype == torch.bool else _of_integers(tensor.dtype)
            bounds = math.ceil(limits.clip(bounds[0])), math.floor(limits.clip(bounds[1]))
        self._set(tensor, Interval(*bounds, has_nan=False) if bounds else Interval())

    def forget(self, tensor: Tensor) -> None:
        if storage_of(tensor) not in self._intervals:
            self._set(tensor, Interval())

    def _set(self, tensor: Tensor, interval: Interval) -> None:
        if tensor.dtype == torch.bool:
            interval = Interval(float(interval.low > 0), float(interval.high > 0), False)
        elif not (tensor.is_floating_point() or tensor.is_complex() or tensor.is_quantized):
            limits = _of_integers(tensor.dtype)
            fits = limits.holds(interval.low) and limits.holds(interval.high)
            interval = Interval(interval.low, interval.high, False) if fits else limits
        elif tensor.is_floating_point() and max(-interval.low, interval.high) > torch.finfo(tensor.dtype).max:
            largest = torch.finfo(tensor.dtype).max
            low, high = (x if abs(x) <= largest else x * math.inf for x in (interval.low, interval.high))
            interval = Interval(low, high, interval.has_nan)
        self._intervals[storage_of(tensor)] = interval

    def of(self, tensor: Tensor) -> Interval:
        return self._intervals.get(storage_of(tensor), Interval())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        operands = list(tensors_in((args, kwargs)))
        if func.is_view or not any(storage_of(x) in self._intervals for x in operands):
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        is_masked = name == "index" and any(x.dtype == torch.bool for x in operands[1:])
        self._sizes_vary |= is_masked or name.strip("_2") in SIZED_BY_VALUES
        for place, tensor in enumerate(tensors_in(result)):
            is_known = place == 0 and not self._sizes_vary and "out" not in kwargs
            interval = self._result(func, args, kwargs, tensor) if is_known else Interval()
            if func._schema.is_mutable and tensor.nbytes < tensor.untyped_storage().nbytes():
                interval = Interval.around([interval, self.of(tensor)])
            self._set(tensor, interval)
        return result

    def _operand(self, tensor: Tensor | None) -> Interval:
        if tensor is None:
            return Interval(0, 1, False)  # It stands for a missing weight or bias.
        return self._intervals.get(storage_of(tensor)) or Interval.of(tensor)

    def _result(self, func: Any, args: Any, kwargs: dict[str, Any], result: Tensor) -> Interval:
        name, operands = name_of(func).removesuffix("_"), list(tensors_in((args, kwargs)))
        if any(x.is_complex() or x.is_quantized or x.layout != torch.strided for x in (result, *operands)):
            return Interval()
        if func._schema.is_mutable and storage_of(args[0]) not in self._intervals:
            return Interval()  # What it held before is gone.
        if name in _ELEMENTWISE or (name in _ON_BOOLEANS and result.dtype == torch.bool):
            return self._at_corners(func, args, kwargs, result)
        x = Interval.around(map(self._operand, list(tensors_in(args[0])) or operands))
        if name in _SELECTING:
            return x if name != "mean" or x.magnitude < math.inf else Interval()
        if name in ("any", "all") and args[0].dtype == torch.bool:
            return x
        if name == "_softmax":
            return Interval(0, 1, x.magnitude == math.inf)
        if x.magnitude == math.inf:
            return Interval()
        count = args[0].numel() // max(result.numel(), 1) if isinstance(args[0], Tensor) else 1
        axes = args[1] if name == "sum" and len(args) > 1 else None
        # A total over the first axis grows with the batch.
        most = count if axes and all(axis % max(args[0].ndim, 1) for axis in axes) else count * self._batch
        if self._has_dims:
            count, most = min(count, 1), count * _LARGEST_BATCH
        if name == "sum":
            return Interval(min(x.low * count, x.low * most), max(x.high * count, x.high * most), False)
        if name in ("std", "var") and count > 1:
            return Interval(0, (x.high - x.low) ** (2 if name == "var" else 1), False)
        if name == "linalg_vector_norm" and (len(args) < 2 or args[1] >= 1):
            return Interval(0, x.magnitude * most ** (1 / (args[1] if len(args) > 1 else 2)), False)
        if name in ("gelu", "silu", "hardswish", "avg_pool2d"):
            return Interval(min(x.low, 0), max(x.high, 0), False)
        size = self._layer_magnitude(name, args) if not kwargs else math.inf
        return Interval(-size, size, False) if size < torch.finfo(torch.float32).max else Interval()

    def _layer_magnitude(self, name: str, args: Any) -> float:
        def size(index: int) -> float:
            return self._operand(args[index]).magnitude

        match name:
            case "mm" | "bmm" if not self._has_dims or storage_of(args[1]) not in self._intervals:
                return size(0) * size(1) * args[0].shape[-1]
            case "addmm":
                return size(0) + size(1) * size(2) * args[1].shape[-1]
            case "convolution":
                return size(0) * size(1) * args[1].numel() / args[1].shape[int(args[6])] + size(2)
            case "native_layer_norm":
                return math.sqrt(math.prod(args[1])) * size(2) + size(3)
            case "native_batch_norm" if not args[5]:
                least_deviation = math.sqrt(self._operand(args[4]).low + args[7])
                return (size(0) + size(3)) * size(1) / least_deviation + size(2)
        return math.inf

    def _at_corners(self, func: Any, args: Any, kwargs: dict[str, Any], result: Tensor) -> Interval:
        """The op itself runs on each combination of its operands' critical values."""
        name, tensors = name_of(func), {id(x): x for x in tensors_in((args, kwargs))}
        intervals = {key: self._operand(x) for key, x in tensors.items()}
        numbers = [x for x in args if isinstance(x, int | float)]
        if not (result.is_floating_point() or result.dtype == torch.bool):
            largest = max([*map(abs, numbers), *(x.magnitude for x in intervals.values())])
            is_large = result.itemsize < 4 or largest >= 2 ** (4 * result.itemsize - 1)
            if is_large or name.startswith(("pow", "div")):
                return Interval()  # It may wrap round.
        if name.startswith("pow") and len(tensors) > 1:
            return Interval()
        inner = [0.0]
        if name.startswith(("eq", "ne")):
            inner += [*numbers, *(x.low for x in intervals.values())]
        points = []
        for key, interval in intervals.items():
            values = [interval.low, interval.high, *map(interval.clip, inner)]
            if not tensors[key].is_floating_point():
                limit = 2**63 - 1
                values = [min(int(x), limit) for x in values]
            else:
                values += [-0.0] if interval.low < 0 <= interval.high else []
                values += [math.nan] if interval.has_nan else []
            points.append(torch.tensor(values, dtype=tensors[key].dtype))
        corners = {
            key: x.clone() for key, x in zip(tensors, torch.broadcast_tensors(*_crossed(points)), strict=True)
        }
        args = [corners.get(id(x), x) for x in args]
        try:
            return Interval.of(func(*args, **{key: corners.get(id(x), x) for key, x in kwargs.items()}))
        except RuntimeError:  # The op takes that operand only as a scalar.
            return Interval()


def _of_integers(dtype: torch.dtype) -> Interval:
    return Interval(torch.iinfo(dtype).min, torch.iinfo(dtype).max, False)


def _crossed(points: list[Tensor]) -> list[Tensor]:
    return [x.reshape(-1, *[1] * axis) for axis, x in enumerate(points)]
