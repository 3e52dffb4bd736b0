"""The tracer holds a size as a tensor, and forgets where it came from once Python makes a number of it."""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from qship.loading.conversions import Conversions, converting, replaced

_TRACED: Conversions = {
    "int": lambda x: x.long(),
    "float": lambda x: x.double(),
    "sqrt": lambda x: x.double().sqrt(),
    "log": lambda x: x.double().log(),
    "ceil": lambda x: x.double().ceil().long(),
    "floor": lambda x: x.double().floor().long(),
}


class TracedSizes:
    """Knows which tensors are sizes, and computes with them as Python would."""

    def __init__(self, vary: bool) -> None:
        self._vary, self._tensors = vary, dict[int, Tensor]()

    def __contains__(self, value: object) -> bool:
        return id(value) in self._tensors

    def add(self, tensor: Tensor) -> None:
        if tensor.ndim == 0:
            self._tensors[id(tensor)] = tensor

    def compute(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Python's floats have 64 bits, which decides where `int(0.7 * n)` lands."""
        if self._vary and func is Tensor.__floordiv__:
            # The tracer's division rounds a negative size towards zero, so it is made exact first.
            args = args[0] - args[0] % args[1], args[1]
        result = func(*args, **kwargs)
        is_float = isinstance(result, Tensor) and result.ndim == 0 and result.is_floating_point()
        if self._vary and is_float and func is not Tensor.float:
            # The exporter computes in float32 where no operand has an axis.
            return func(*(x.double().reshape(1) if x in self else x for x in args), **kwargs).reshape(())
        return result

    def as_operand(self, value: Any) -> Any:
        """Beside the network's own tensors, such a float has their type."""
        return value.float() if value in self and value.dtype == torch.float64 else value


@contextmanager
def sizes_followed(network: nn.Module, sizes: TracedSizes) -> Iterator[None]:
    """Within this, `int`, `float` and some of `math` keep sizes in the trace, in the files of the layers."""
    with converting(network, sizes.__contains__, _TRACED), replaced(Tensor, "unflatten", _unflatten):
        yield


def _unflatten(x: Tensor, dim: int, sizes: Any) -> Tensor:
    """The tracer takes the result of its own for fixed, and nn.MultiheadAttention calls it."""
    axis = dim % x.ndim
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


@contextmanager
def lengths_followed(batch: int | None) -> Iterator[None]:
    """`len(x)` must be a plain number, which freezes the size. The tracer follows `x.size(0)`.

    If only the batch varies, lengths of another size stay plain.
    """
    plain = builtins.len

    def length(x: Any, /) -> int:
        size = plain(x)
        return x.size(0) if batch in (size, None) and type(x) is Tensor else size

    with replaced(builtins, "len", length):
        yield
