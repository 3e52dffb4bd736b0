"""Gymnasium's spaces, from the text that an archive keeps beside each one's pickle."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qship.arrays import Array, Shape
from qship.settings.reading import INPUT_TYPES
from qship.signature import TensorSpec

_NUMBER = r"-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)"
_ENTRY = r"""(['"])(.*?)\1[:,] (\w+)\(((?:[^()]|\([^()]*\))*)\)"""  # Such as 'speed': Box(0, 9, (1,), int8)
_BOX = r"(?s)(.*), (.*), \(([\d, ]*)\), (\w+)"
_UNBOUNDED = 1e30  # Environments write the largest float for infinity.


class UnusualError(Exception):
    """Something that only the archive's pickles describe."""


@dataclass(frozen=True)
class Space:
    kind: str
    shape: Shape
    dtype: str
    low: Array  # One number, or one for each cell. NaN where the text leaves some out.
    high: Array

    @property
    def is_image(self) -> bool:
        return (
            len(self.shape) == 3
            and self.dtype == "uint8"
            and bool((self.low == 0).all() and (self.high == 255).all())
        )

    @property
    def counts(self) -> list[int]:
        """How many values each cell of a discrete space can take."""
        return [int(high) + 1 for high in self.high.flat]

    @property
    def range(self) -> tuple[float, float] | None:
        low, high = (
            math.copysign(math.inf, x) if abs(x) > _UNBOUNDED else float(x)
            for x in (self.low.min(), self.high.max())
        )
        return (low, high) if low <= high and (low, high) != (-math.inf, math.inf) else None

    def spec(self, name: str) -> TensorSpec:
        nearest = "float32" if self.dtype.startswith("float") else "int64"
        return TensorSpec(name, (1, *self.shape), self.dtype if self.dtype in INPUT_TYPES else nearest)


def observation_spaces(saved: Mapping[str, Any]) -> dict[str, Space]:
    """By the name of each input."""
    if "spaces" not in saved:
        return {"observation": space_of(saved)}
    spaces = {key: _from_repr(kind, text) for _, key, kind, text in re.findall(_ENTRY, saved["spaces"])}
    if not spaces:
        raise UnusualError("observations of another kind")
    return spaces


def space_of(saved: Mapping[str, Any]) -> Space:
    kind = saved[":type:"].rstrip("'>").rpartition(".")[2]
    if kind == "Box":
        return _box(saved["low"], saved["high"], saved.get("_shape", saved.get("shape")), saved["dtype"])
    return _from_repr(kind, str(saved.get("nvec", saved.get("n"))))


def _from_repr(kind: str, text: str) -> Space:
    if kind == "Box" and (match := re.fullmatch(_BOX, text)):
        return _box(*match.groups())
    sizes = _numbers(re.split(r", (?:start|dtype)=", text)[0]).astype(int)
    if kind == "MultiBinary":
        return Space(kind, tuple(sizes.tolist()), "int8", np.zeros(1), np.ones(1))
    if kind in ("Discrete", "MultiDiscrete") and "..." not in text and "[[" not in text:
        return Space(kind, () if kind == "Discrete" else sizes.shape, "int64", np.zeros(1), sizes - 1)
    raise UnusualError(f"a space of the kind {kind}")


def _box(low: str, high: str, shape: object, dtype: str) -> Space:
    sizes = tuple(_numbers(str(shape)).astype(int).tolist())
    return Space("Box", sizes, dtype, _bound(low, sizes), _bound(high, sizes))


def _bound(text: str, shape: Shape) -> Array:
    numbers = _numbers(text.replace("False", "0").replace("True", "1"))
    if len(set(numbers)) == 1:
        return numbers[:1]
    return numbers.reshape(shape) if len(numbers) == math.prod(shape) else np.full(1, np.nan)


def _numbers(text: str) -> Array:
    return np.array(re.findall(_NUMBER, text), float)
