"""A complex tensor is traced as two real ones, since the tracer and ONNX have no complex type."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from export.capture.rewrites.arithmetic import atan2
from export.capture.rewrites.table import REWRITES
from qship.loading.operands import name_of

# These calls apply to the real and imaginary parts separately.
_LINEAR = (
    "__getitem__", "reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "permute",
    "movedim", "narrow", "select", "flip", "roll", "contiguous", "clone", "detach", "cpu", "sum", "mean",
    "neg", "cat", "stack", "resolve_conj",
)  # fmt: skip
_OF_EITHER_PART = ("shape", "size", "ndim", "dim", "numel", "device")


@dataclass(frozen=True, eq=False)
class Complex:
    real: Tensor
    imag: Tensor

    @classmethod
    def of(cls, value: Any) -> "Complex":
        if isinstance(value, Complex):
            return value
        if isinstance(value, complex) or (isinstance(value, Tensor) and value.is_complex()):
            return cls(value.real, value.imag)  # type: ignore[arg-type]
        return cls(value, value * 0)

    @classmethod
    def from_last_axis(cls, x: Tensor) -> "Complex":
        return cls(x[..., 0], x[..., 1])

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := name_of(func)) in ("cat", "stack"):
            parts = [cls.of(x) for x in args[0]]
            halves = [x.real for x in parts], [x.imag for x in parts]
            return cls(*(func(half, *args[1:], **kwargs or {}) for half in halves))
        if name.startswith(("fft_", "istft")) and name in REWRITES:  # Its only tensors may have been sizes.
            return REWRITES[name](*args, **kwargs or {})
        member = getattr(cls.of(args[0]), name)
        return member(*args[1:], **kwargs or {}) if callable(member) else member

    def __getattr__(self, name: str) -> Any:
        if name in _OF_EITHER_PART:
            return getattr(self.real, name)
        if name in _LINEAR:
            return partial(self._each, name)
        raise AttributeError(f"{name} of a complex tensor cannot be traced: take abs(), real or imag first")

    def _each(self, name: str, *args: Any, **kwargs: Any) -> "Complex":
        return self._map(lambda part: getattr(part, name)(*args, **kwargs))

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Complex":
        return Complex(function(self.real), function(self.imag))

    def __getitem__(self, index: Any) -> "Complex":
        return self._map(lambda part: part[index])

    def is_complex(self) -> bool:
        return True

    def view_as_real(self) -> Tensor:
        return torch.stack([self.real, self.imag], -1)

    def abs(self) -> Tensor:
        return (self.real * self.real + self.imag * self.imag).sqrt()

    def angle(self) -> Tensor:
        return atan2(self.imag, self.real)

    def exp(self) -> "Complex":
        return Complex(self.imag.cos(), self.imag.sin()).mul(self.real.exp())

    def conj(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def add(self, other: Any) -> "Complex":
        other = Complex.of(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def sub(self, other: Any) -> "Complex":
        return self.add(other * -1)

    def mul(self, other: Any) -> "Complex":
        if _is_real(other):
            return self._map(lambda part: part * other)
        a, b = self, Complex.of(other)
        return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)

    def div(self, other: Any) -> "Complex":
        if _is_real(other):
            return self._map(lambda part: part / other)
        other = Complex.of(other)
        return self.mul(other.conj()).div(other.real * other.real + other.imag * other.imag)

    __abs__ = absolute = abs
    __add__ = __radd__ = add
    __sub__ = sub
    __mul__ = __rmul__ = mul
    __truediv__ = div


def _is_real(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, Tensor) and not value.is_complex())
