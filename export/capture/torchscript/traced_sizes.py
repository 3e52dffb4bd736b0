"""The tracer holds a size as a tensor, and forgets where it came from once Python makes a number of it."""

import builtins
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_MISSING = object()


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


class _Conversion(type):
    """Stands for `int` or `float`, and keeps a size in the trace."""

    plain: type
    sizes: TracedSizes

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and args[0] in cls.sizes:
            return args[0].long() if cls.plain is int else args[0].double()
        return cls.plain(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.plain)


@contextmanager
def sizes_followed(network: nn.Module, sizes: TracedSizes) -> Iterator[None]:
    """Within this, `int`, `float` and some of `math` keep sizes in the trace, in the files of the layers."""

    def following(plain: Callable[..., Any], traced: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
        return lambda x, *rest: traced(x.double()) if x in sizes and not rest else plain(x, *rest)

    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "sqrt": torch.sqrt,
        "log": torch.log,
        "ceil": lambda x: x.ceil().long(),
        "floor": lambda x: x.floor().long(),
    }
    names = {kind.__module__ for layer in network.modules() for kind in type(layer).__mro__}
    own = [name for name in names if name.partition(".")[0] not in ("torch", "builtins", "qship", "export")]
    with ExitStack() as undo:
        for name, traced in functions.items():
            undo.enter_context(_replaced(math, name, following(getattr(math, name), traced)))
        for plain in (int, float):
            members = {"plain": plain, "sizes": sizes, "dtype": np.dtype(plain)}
            conversion = _Conversion(plain.__name__, (plain,), members)
            for module in filter(None, map(sys.modules.get, own)):
                if plain.__name__ not in vars(module):
                    undo.enter_context(_replaced(module, plain.__name__, conversion))
        undo.enter_context(_replaced(Tensor, "unflatten", _unflatten))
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

    with _replaced(builtins, "len", length):
        yield


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = vars(owner).get(name, _MISSING)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, before)
