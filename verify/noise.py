"""The values that people feed to networks, as generators for one input."""

from collections.abc import Callable

import numpy as np

from qship.arrays import Array, Shape
from verify.samples import Range

Noise = Callable[[Shape, np.random.Generator], Array]  # The first axis of the shape counts samples.
INT32 = (-(2.0**31), 2.0**31 - 1)
EXACT_IN_FLOAT = 2.0**24


def _per_channel(values: Array) -> Shape:
    """Pooling averages plain noise away, so some samples get a level for each channel."""
    return values.shape[:3] + (1,) * (values.ndim - 3) if values.ndim > 3 else values.shape


def usual(shape: Shape, rng: np.random.Generator) -> Array:
    values = rng.standard_normal(shape, np.float32)
    # Networks that compare their input with 0 or 1 see nothing in smooth noise.
    values[1::4] = np.rint(values[1::4])
    values[2::4] = values[2::4] > 0.5
    if len(shape) > 3:
        values[3::4] += rng.standard_normal(_per_channel(values[3::4]), np.float32)
        for picture in values[1::4]:
            _draw_patches(picture, rng)
    return values


def _draw_patches(picture: Array, rng: np.random.Generator) -> None:
    """Detectors see nothing in noise, so this is a plain ground with bands of coarse marks on it."""
    height, width = picture.shape[-2:]
    if min(height, width) < 32:
        return
    picture[...] = ground = rng.choice([-1, 1])
    for _ in range(6):
        cell, top, left = rng.integers(2, 5), rng.integers(height), rng.integers(width // 2)
        band = picture[..., top : top + 6 * cell, left : left + width // 2]
        marks = np.kron(rng.random((6, width)) < 0.4, np.ones((cell, cell), bool))
        band[...] = np.where(marks[: band.shape[-2], : band.shape[-1]], -ground, ground)


def positive(shape: Shape, rng: np.random.Generator) -> Array:
    return np.abs(usual(shape, rng)) + 0.1


def normal(mean: float, deviation: float) -> Noise:
    return lambda shape, rng: mean + deviation * rng.standard_normal(shape, np.float32)


def whole(low: float, high: float) -> Noise:
    return lambda shape, rng: rng.integers(int(low), int(high), shape, endpoint=True)


def uniform(low: float, high: float) -> Noise:
    return lambda shape, rng: rng.uniform(low, high, shape)


def rounded(noise: Noise) -> Noise:
    return lambda shape, rng: np.rint(noise(shape, rng))


def pixels(shape: Shape, rng: np.random.Generator) -> Array:
    values = rng.uniform(0, 255, shape)
    values[::2] = np.rint(values[::2])
    return values


def within(span: Range) -> Noise:
    """Spread evenly, in the corners, and about a level, since each reaches values that the others miss."""

    def noise(shape: Shape, rng: np.random.Generator) -> Array:
        shares = rng.random(shape)
        shares[1::8] = np.rint(shares[1::8])
        shares[3::8] = 0.5 + rng.standard_normal(shares[3::8].shape) / 6
        for part, levels in ((shares[5::8], (-1,) + (1,) * (len(shape) - 1)), (shares[7::8], None)):
            level = rng.random(len(part)).reshape(levels) if levels else rng.random(_per_channel(part))
            part[...] = level + (part - 0.5) / 2
        return span[0] + (span[1] - span[0]) * shares.clip(0, 1)

    return noise


def about(edge: float) -> Noise:
    """Values on the edge and on both sides: a few of them, or all, or adding up to it."""
    at, step = np.float32(edge), max(1.0, abs(edge) / 8)
    near = np.array([at, at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf), at - step, at + step])

    def noise(shape: Shape, rng: np.random.Generator) -> Array:
        values = rng.choice(near, shape)
        factors = 2.0 ** rng.uniform(-1, 1.5, (shape[0],) + (1,) * (len(shape) - 1))
        level = edge * factors * (1 + rng.standard_normal(shape) / 8)
        values[1::4] = level[1::4]
        values[2::4] = np.where(rng.random(shape) < 0.2, values, rng.standard_normal(shape))[2::4]
        values[3::4] = level[3::4] / values[0].size
        return values

    return noise


def every_index(low: Array, high: Array) -> Noise:
    """Each cell goes through its whole range, before any value comes again."""

    def noise(shape: Shape, rng: np.random.Generator) -> Array:
        sizes = (high - low + 1).astype(np.int64)
        if sizes.min() == sizes.max():
            places = rng.permutation(np.prod(shape, dtype=int)).reshape(shape) + rng.integers(sizes.min())
        else:
            order = rng.random(shape).argsort(axis=0)
            places = order + rng.integers(0, sizes, shape[1:])
        return low + places % sizes

    return noise


FLOAT_SWEEP: dict[str, Noise] = {
    "values of 0 to 1": uniform(0, 1),
    "values of 0 to 255": pixels,
    "values near -10": normal(-10, 9),
    "values near 100": normal(100, 3),
    "values of some hundreds": normal(0, 100),
    "values of some ten thousands": normal(0, 1e4),
    "values of some hundredths": normal(0, 0.01),
    "values of some millionths": normal(0, 1e-6),
    "whole numbers of -16 to 16": whole(-16, 16),
}
# For a network whose weights are so small that the above hardly move it.
WAKING = (normal(0, 100), normal(0, 1e5), normal(0, 1e8))
FLOAT_FAR: dict[str, Noise] = {
    "values of some ten millions": normal(0, 1e7),
    "values of some ten billions": normal(0, 1e10),
}
INTEGER_SWEEP: dict[str, Noise] = {
    "whole numbers of 0 to 255": whole(0, 255),
    "whole numbers of -16 to 16": whole(-16, 16),
    "whole numbers of -1,000 to 1,000": whole(-1000, 1000),
}
# Products of these leave the integers that a file has.
INTEGER_FAR: dict[str, Noise] = {
    "integers of up to 24 bits": whole(-EXACT_IN_FLOAT, EXACT_IN_FLOAT),
    "integers of 31 bits": whole(0, INT32[1]),
    "integers of 32 bits": whole(*INT32),
}
