"""Probes are inputs and values with which to reach the other side of a branch."""

import contextlib
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from export.capture.findings import Ranges
from export.capture.intervals import Interval
from qship.arrays import Array

_SCALES = (1.0, 255.0, 1e-3, 10.0, 1e4, 1e-6)
_MOST_CONSTANTS = 16
_KINDS = {"signed": (-1, 1), "positive": (0, 1), "negative": (-1, 0), "even": (1, 1)}


def probe_inputs(
    example: Sequence[Array], constants: Iterable[float], ranges: Ranges
) -> Iterator[list[Array]]:
    """Each is within the ranges, and none comes twice. They are drawn on demand, since they may be large."""
    seen = set()
    for drawn in _drawn(example, constants):
        # Inputs vary together, and then alone.
        alone = [[*example[:index], x, *example[index + 1 :]] for index, x in enumerate(drawn)]
        for probe in (within(inputs, ranges) for inputs in (drawn, *alone)):
            if (digest := hashlib.sha256(b"".join(x.tobytes() for x in probe)).digest()) not in seen:
                seen.add(digest)
                yield probe


def _drawn(example: Sequence[Array], constants: Iterable[float]) -> Iterator[list[Array]]:
    """Draw the usual ranges, padding, infinities and NaN, and then each side of each constant."""
    rng = np.random.default_rng(0)
    usual = itertools.product(_SCALES, ("signed", "positive", "negative"))
    for scale, kind in [*usual, (0, "even"), (1, "even")]:
        yield [_draw(x, scale, kind, rng) for x in example]
    for pads_with_zeros in (True, False):
        yield [_like(x, _is_early(x) == pads_with_zeros) for x in example]
    for value in (math.nan, math.inf, -math.inf):
        yield [_with_one(x, value, rng) for x in example]
    edges = sorted({abs(x) for x in constants if 0 < abs(x) < 1e38}, key=lambda x: -abs(math.log(x)))
    for edge in edges[:_MOST_CONSTANTS]:
        for factor in (1, -1, 0.5, 1.5, -1.5):
            yield [_draw(x, edge * factor, "even", rng) for x in example]
        for factor, kind in itertools.product((0.5, 3, 100), ("signed", "positive")):
            yield [_draw(x, edge * factor, kind, rng) for x in example]
        for factor in (1, -1, 1.5, -1.5):
            yield [_with_one(x, edge * factor, rng) for x in example]


def neighbours(probe: Sequence[Array], ranges: Ranges) -> Iterator[list[Array]]:
    """Redraw some of the probe's elements, since its own result may be saturated, or agree by chance."""
    rng = np.random.default_rng(1)
    for share, index, _ in itertools.product((0.1, 0.5, 0.9), range(len(probe)), range(3)):
        x = probe[index]
        mixed = np.where(rng.random(x.shape) < share, _draw(x, 2, "signed", rng), x)
        yield within([*probe[:index], mixed, *probe[index + 1 :]], ranges)


def within(inputs: Sequence[Array], ranges: Ranges) -> list[Array]:
    return [
        _like(x, np.clip(np.nan_to_num(x.astype(np.float64)), *bounds)) if bounds else x
        for x, bounds in itertools.zip_longest(inputs, ranges)
    ]


def _is_early(like: Array) -> Array:
    if not like.ndim:
        return np.ones((), bool)
    return np.broadcast_to(np.arange(like.shape[-1]) < like.shape[-1] / 2, like.shape)


def _draw(like: Array, scale: float, kind: str, rng: np.random.Generator) -> Array:
    return _like(like, rng.uniform(*_KINDS[kind], like.shape) * scale)


def _with_one(like: Array, value: float, rng: np.random.Generator) -> Array:
    values = np.asarray(rng.uniform(0, 1, like.shape))
    values.flat[rng.integers(values.size)] = value
    return _like(like, values)


def _like(like: Array, values: Any) -> Array:
    if like.dtype.kind == "b":
        return np.asarray(values > 0)
    if like.dtype.kind == "f":
        return np.asarray(values, like.dtype)
    limits = np.iinfo(like.dtype)
    rounded = np.nan_to_num(np.asarray(values, np.float64)).round()
    return np.asarray(rounded.clip(max(limits.min, -(2**62)), min(limits.max, 2**62)), like.dtype)


def other_values(value: Any, constants: Iterable[float], interval: Interval) -> Iterator[Any]:
    """Yield what else a read might give. Huge values come last, since a large count can take long."""
    if isinstance(value, bool):
        if interval.has_nan or (interval.holds(0) if value else interval.magnitude > 0):
            yield not value
        return
    edges = list(constants)[:_MOST_CONSTANTS]
    near = [x + step for x in edges for step in (0, 1, -1, 1e-3)] + [-x for x in edges]
    near += [(a + b) / 2 for a, b in itertools.pairwise(sorted(edges))]
    far = (1e6, -1e6, 1e30, interval.low, interval.high, math.nan)
    numbers: tuple[float, ...] = (
        0,
        interval.clip(1000),
        interval.clip(-1000),
        1,
        -1,
        0.5,
        3,
        1e-9,
        *near,
        *far,
    )
    if isinstance(value, int):
        numbers = tuple(math.trunc(x) for x in numbers if math.isfinite(x))
    for number in dict.fromkeys(numbers):
        try:
            if interval.holds(number):
                yield _filled(value, itertools.repeat(number))
        except (ValueError, OverflowError):
            continue
    if isinstance(value, np.ndarray | list) and (size := np.size(value)) > 1:
        for ramp in _uneven(size, max([1e6, *(2.0 * abs(x) for x in edges)]), interval):
            with contextlib.suppress(ValueError, OverflowError):
                if isinstance(value, np.ndarray):
                    yield ramp.astype(value.dtype).reshape(value.shape)
                else:
                    yield _filled(value, iter(ramp))


def _uneven(size: int, largest: float, interval: Interval) -> Iterator[Array]:
    """Python may compare the elements with each other, so they rise, fall and are shuffled."""
    spans = ((0, 1), (-1000, 1000), (-largest, largest))
    for low, high in dict.fromkeys(tuple(map(interval.clip, span)) for span in spans):
        ramp = np.linspace(low, high, size)
        yield from (ramp, ramp[::-1], np.random.default_rng(0).permutation(ramp))


def _filled(value: Any, numbers: Iterator[float]) -> Any:
    if isinstance(value, np.ndarray):
        return np.full_like(value, next(numbers))
    if isinstance(value, list | torch.Size):
        return type(value)([_filled(item, numbers) for item in value])
    return type(value)(next(numbers))
