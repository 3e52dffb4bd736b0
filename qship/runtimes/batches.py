"""Samples are stacked on an extra first axis: 20 boards of shape (1, 6, 7) are (20, 1, 6, 7).

These functions regroup samples of batch 1 into calls with a larger batch, and back.
"""

import numpy as np

from qship.arrays import Array


def into_batches(samples: Array, size: int) -> Array:
    """The last batch is filled up with the first samples again."""
    if size == 1:
        return samples
    calls = -(-len(samples) // size)
    return np.resize(samples, (calls, size, *samples.shape[2:]))


def out_of_batches(calls: Array, size: int, count: int) -> Array:
    """An output without the batch on its first axis is left as it is, for the shape check to name."""
    if size == 1 or calls.shape[1:2] != (size,):
        return calls
    return calls.reshape(len(calls) * size, 1, *calls.shape[2:])[:count]


def fitting_batch(samples: list[Array], most: int) -> int:
    """A batch size that keeps a call's activations small."""
    values = sum(array[0].size for array in samples)
    return max(1, min(most, len(samples[0]), 50_000 // max(values, 1)))
