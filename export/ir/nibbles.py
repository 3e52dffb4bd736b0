"""Weights in int4. In the graph each takes a byte, and a file packs two into one, the first one lowest."""

import math

import numpy as np

from export.ir.graph import Tensor
from qship.arrays import Array, Shape


def packed_nibbles(values: Array) -> Array:
    flat = np.pad(values.ravel(), (0, values.size % 2)).view(np.uint8)
    return (flat[0::2] & 15) | (flat[1::2] << 4)


def unpacked_nibbles(raw: Array, shape: Shape) -> Array:
    signed = raw.view(np.int8)
    return (np.stack([signed << 4, signed], axis=-1) >> 4).ravel()[: math.prod(shape)].reshape(shape)


def block_size(weights: Tensor) -> int:
    """How many neighbouring values share a scale. It is 0 unless the scales are by block."""
    found = weights.quantisation
    return weights.size // found.scale.size if found and found.scale.ndim == 2 else 0


def real_values(weights: Tensor) -> Array:
    """What a constant of any stored type stands for."""
    values, found = weights.values.astype(np.float32), weights.quantisation
    if not found:
        return values
    if size := block_size(weights):
        return (values.reshape(-1, size) * found.scale.reshape(-1, 1)).reshape(weights.shape)
    return (values - found.zero_point) * found.scale.reshape(-1, *[1] * (values.ndim - 1 - found.axis))
