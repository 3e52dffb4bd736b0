"""Inputs and values with which to reach the other side of a branch."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from qship.arrays import Array

_SCALES = (1.0, 255.0, 1e-3, 10.0, 1e4, 1e-6)
_MOST_CONSTANTS = 12


def probe_inputs(example: Sequence[Array], constants: Iterable[float]) -> Iterator[list[Array]]:
    """The ranges that people use, then each side of each constant. Inputs vary alone and together."""
    rng = np.random.default_rng(0)
    edges = sorted({abs(x) for x in constants if 0 < abs(x) < 1e30}, key=lambda x: -abs(np.log(x)))
    draws = [(scale, kind) for scale in _SCALES for kind in ("signed", "positive", "negative")] + [
        (0, "even")
    ]
    for edge in edges[:_MOST_CONSTANTS]:
        draws += [(edge * factor, "even") for factor in (1, -1, 0.5, 1.5, -1.5)]
        draws += [(edge * factor, kind) for factor in (0.5, 3, 100) for kind in ("signed", "positive")]
    for scale, kind in draws:
        drawn = [_draw(x, scale, kind, rng) for x in example]
        yield drawn
        for index in range(len(example)) if len(example) > 1 else ():
            yield [*example[:index], drawn[index], *example[index + 1 :]]


def _draw(like: Array, scale: float, kind: str, rng: np.random.Generator) -> Array:
    low, high = {"signed": (-1, 1), "positive": (0, 1), "negative": (-1, 0), "even": (1, 1)}[kind]
    values = np.asarray(rng.uniform(low, high, like.shape) * scale)
    if like.dtype.kind == "b":
        return np.asarray(values > 0)
    if like.dtype.kind == "f":
        return values.astype(like.dtype)
    limits = np.iinfo(like.dtype if like.itemsize < 8 else np.int32)
    return np.asarray(values.round().clip(limits.min, limits.max), like.dtype)


def other_values(value: Any, constants: Iterable[float]) -> Iterator[Any]:
    """What a read might have given. The mild ones come first, since a large count can take long."""
    if isinstance(value, bool):
        yield not value
        return
    near = [x + step for x in list(constants)[:_MOST_CONSTANTS] for step in (0, 1, -1, 1e-3)]
    for number in dict.fromkeys((0, 1, -1, 0.5, 3, 1000, -1000, 1e-9, *near, 1e6, -1e6, 1e30, np.nan)):
        try:
            yield _filled(value, number)
        except (ValueError, OverflowError):
            continue


def _filled(value: Any, number: float) -> Any:
    if isinstance(value, np.ndarray):
        return np.full_like(value, number)
    if isinstance(value, list | torch.Size):
        return type(value)([_filled(item, number) for item in value])
    return type(value)(number)
