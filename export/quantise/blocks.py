"""The scales of int4 weights. Each block of neighbours in a row has its own, which is stored in float16."""

import numpy as np

from qship.arrays import Array

INT4 = -8, 7
_USUAL_BLOCK, _SMALLEST_BLOCK = (
    32,
    16,
)  # XNNPACK takes multiples of the first. Under the second, scales outweigh.
_SHRINKINGS = (1, 0.95, 0.9, 0.85, 0.8, 0.75)  # Clipping a block's largest weight refines all the others.
_LEAST_SCALE, _MOST_SCALE = 2.0**-24, 2.0**15
_BLOCKS_AT_ONCE = 4096


def block_size_for(depth: int) -> int:
    """Blocks divide a row equally, and into whole bytes. It is 0 for a row that has no such block."""
    sizes = [size for size in range(_SMALLEST_BLOCK, min(depth, 256) + 1, 2) if depth % size == 0]
    return min(sizes, key=lambda size: abs(np.log(size / _USUAL_BLOCK)), default=0)


def block_scales(rows: Array, size: int, importance: Array | None = None) -> Array | None:
    """Gives (row, block), with the least squared error, in which each column counts by its `importance`.

    It is None if float16 cannot hold the scales.
    """
    if not _LEAST_SCALE * 2**10 < max(rows.max(), -rows.min()) < _MOST_SCALE:
        return None
    blocks = rows.reshape(len(rows), -1, size)
    weights = np.ones(blocks.shape[1:], np.float32) if importance is None else importance.reshape(-1, size)
    scales, count = np.empty(blocks.shape[:2], np.float32), max(1, _BLOCKS_AT_ONCE // blocks.shape[1])
    for start in range(0, len(rows), count):
        part = blocks[start : start + count]
        full = np.maximum(part.max(axis=2) / INT4[1], part.min(axis=2) / INT4[0])
        tried = np.stack([_storable(full * np.float32(share)) for share in _SHRINKINGS])
        errors = [_squared_errors(part, each[..., None], weights) for each in tried]
        scales[start : start + count] = np.take_along_axis(tried, np.argmin(errors, axis=0)[None], 0)[0]
    return scales


def _storable(scales: Array) -> Array:
    """XNNPACK holds scales in bfloat16, and takes none that is 0. These are exact in both types."""
    bits = np.maximum(scales, _LEAST_SCALE).astype(np.float32).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32).astype(np.float16).astype(np.float32)


def _squared_errors(blocks: Array, scales: Array, weights: Array) -> Array:
    errors = np.rint(blocks / scales).clip(*INT4) * scales - blocks
    return np.einsum("rbk,rbk,bk->rb", errors, errors, weights)
