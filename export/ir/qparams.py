"""Quantisation parameters: the scale and zero point that give an integer tensor its real values."""

import functools
import math
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from export.ir.graph import Quantisation, Tensor
from qship.arrays import Array, Shape

LIMITS = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-32768, 32767)}
_MOST_SPACINGS = 1024
_SLACK = 1e-3  # Of a spacing: what float32 arithmetic leaves on a whole number.
_FINEST = 1e-30


class QParams(NamedTuple):
    """The parameters of a tensor with one scale, for which real = (stored - zero_point) * scale."""

    dtype: str
    scale: float
    zero_point: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        assert tensor.quantisation
        return cls(tensor.dtype, float(tensor.quantisation.scale[0]), tensor.quantisation.zero_point)

    @classmethod
    def covering(cls, dtype: str, low: float, high: float) -> Self:
        """Covers the range and 0. Clipping would lower the mean error a little, but raise the largest."""
        low, high = min(low, 0), max(high, 0)
        if dtype == "int16":  # Its zero point must be 0.
            return cls(dtype, _as_stored(max(high, -low) / LIMITS[dtype][1]))
        scale = _as_stored((high - low) / 255)
        return cls(dtype, scale, LIMITS[dtype][0] - round(low / scale))

    @classmethod
    def exact(cls, dtype: str, low: float, high: float, spacing: float, headroom: float = 1) -> Self | None:
        """The finest scale that holds every multiple of `spacing` in the range, with headroom if it can."""
        first, last = math.floor(min(low, 0) / spacing + _SLACK), math.ceil(max(high, 0) / spacing - _SLACK)
        least, most = LIMITS[dtype]
        if (room := most / max(last, -first, 1) / headroom) >= 1:
            return cls(dtype, _as_stored(spacing / 2 ** math.floor(math.log2(room))))
        if dtype == "int16" or last - first > most - least:
            return None
        return cls(
            dtype, _as_stored(spacing), least - first + (most - least - last + first) // 2 * (first < 0)
        )

    @classmethod
    def holding(cls, dtype: str, values: Array) -> Self:
        """Holds a constant's values, exactly where that is possible."""
        low, high, spacing = float(values.min()), float(values.max()), spacing_of(values)
        return (cls.exact(dtype, low, high, spacing) if spacing else None) or cls.covering(dtype, low, high)

    @property
    def low(self) -> float:
        return (LIMITS[self.dtype][0] - self.zero_point) * self.scale

    @property
    def high(self) -> float:
        return (LIMITS[self.dtype][1] - self.zero_point) * self.scale

    @property
    def reach(self) -> float:
        return max(self.high, -self.low)

    def with_scale(self, scale: float) -> Self:
        return self._replace(scale=_as_stored(scale))

    def no_finer_than(self, scale: float) -> Self:
        return self if self.scale >= scale else self.with_scale(scale)

    def tensor(self, shape: Shape, source: str = "") -> Tensor:
        return Tensor(shape, self.dtype, None, source, _quantisation(self.scale, self.zero_point))

    def constant(self, values: Array | float) -> Tensor:
        """Values beyond the range saturate."""
        whole = np.rint(np.nan_to_num(np.clip(values, self.low, self.high)).astype(np.float64) / self.scale)
        tensor = self.tensor(np.shape(values))
        tensor.data = np.asarray(whole + self.zero_point).astype(self.dtype)
        return tensor


def _as_stored(scale: float) -> float:
    return float(np.float32(max(scale, _FINEST))) if scale else 1.0


@functools.lru_cache(4096)
def _quantisation(scale: float, zero_point: int) -> Quantisation:
    """There is one object for each scale and zero point, by which the writer knows equal constants."""
    return Quantisation(np.array([scale], np.float32), zero_point)


def spacing_of(values: Array, known: float = 0) -> float | None:
    """The largest number of which all are small multiples, as planes, counts and pixels are, and of which
    `known` is one too. It is 0 while all are 0."""
    flat = values.ravel()
    if flat.size > 4096 and spacing_of(flat[:: flat.size // 256], known) is None:
        return None
    largest = max(float(flat.max(initial=0)), -float(flat.min(initial=0)))
    if not math.isfinite(largest):
        return None
    spacing = known or largest
    while spacing and max(largest, known) <= _MOST_SPACINGS * spacing:
        counts = flat / np.float32(spacing) if spacing > _FINEST else flat.astype(np.float64) / spacing
        misses = np.abs(counts - np.rint(counts))
        if misses[worst := misses.argmax()] <= _SLACK:
            return spacing
        near = Fraction(float(counts[worst]))
        parts = next(
            (
                fraction.denominator
                for fraction in map(near.limit_denominator, (16, 256, _MOST_SPACINGS))
                if abs(near - fraction) * fraction.denominator <= _SLACK
            ),
            1,
        )
        if parts == 1:
            return None
        spacing /= parts
    return None if spacing else 0.0
