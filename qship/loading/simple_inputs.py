"""A network may check its inputs or fail on some, so it is tried on several simple ones."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from qship.arrays import Array, Shape
from qship.formats.signature import TensorSpec


def _ramp(shape: Shape) -> Array:
    """Return distinct values between 0 and 1."""
    return np.random.default_rng(0).uniform(0.05, 0.95, shape)


def _shares(shape: Shape) -> Array:
    return (ramp := _ramp(shape)) / ramp.sum(axis=-1 if shape else None, keepdims=True)


def _counting(shape: Shape) -> Array:
    return np.broadcast_to(np.arange(shape[-1]), shape) if shape else np.zeros(())


_FILLS: tuple[Callable[[Shape], Array], ...] = (
    np.zeros,
    np.ones,
    _ramp,
    _shares,
    lambda shape: _counting(shape) == 0,
    _counting,
    lambda shape: 2 * _ramp(shape) - 1,
    lambda shape: 2 + 250 * _ramp(shape),
    lambda shape: 300 + _ramp(shape),
    lambda shape: -1 - _ramp(shape),
)


def simple_inputs(specs: Sequence[TensorSpec], batch: int | None = None) -> Iterator[list[Array]]:
    """All inputs are filled alike, and then the whole numbers apart from the rest."""
    shapes = [(batch, *spec.unit_shape[1:]) if batch else spec.unit_shape for spec in specs]
    is_mixed = len({spec.dtype == "float32" for spec in specs}) > 1
    pairs = [(fill, fill) for fill in _FILLS]
    pairs += [(fill, whole) for whole in _FILLS[:2] for fill in _FILLS if is_mixed and fill is not whole]
    for real, whole in pairs:
        yield [
            np.asarray((real if spec.dtype == "float32" else whole)(shape)).astype(spec.dtype)
            for spec, shape in zip(specs, shapes, strict=True)
        ]
