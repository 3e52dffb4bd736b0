"""Pixel shuffles"""

import numpy as np

from export.lowering.movement import take
from export.lowering.registry import lowers
from export.lowering.value import CHANNELS_LAST, Builder, Value


def _has_builtin(x: Value) -> bool:
    """In any other order, it would cost the transpose that it is meant to spare."""
    return x.is_float and x.order == CHANNELS_LAST


def _regrouped(x: Value, groups: int) -> Value:
    """Divides the channels into so many groups, and then reads across the groups."""
    return take(x, 1, np.arange(x.shape[1]).reshape(groups, -1).T.ravel())


@lowers("DepthToSpace")
def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    if _has_builtin(x):
        stored = (x if mode == "DCR" else _regrouped(x, c // b**2)).stored()
        return x.holding(g.emit("DEPTH_TO_SPACE", [stored], blockSize=b))
    if mode == "DCR":
        blocks = x.reshape([n, b, b, c // b**2, h, w]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([n, c // b**2, b, b, h, w]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([n, c // b**2, h * b, w * b])


@lowers("SpaceToDepth")
def space_to_depth(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    blocks = x.reshape([n, c, h // b, b, w // b, b])
    if _has_builtin(x):
        x = x.holding(g.emit("SPACE_TO_DEPTH", [x.stored()], blockSize=b))
        return x if mode == "DCR" else _regrouped(x, b**2)
    axes = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(axes).reshape([n, c * b**2, h // b, w // b])


def as_unshuffle(x: Value, axes: list[int]) -> Value | None:
    """PyTorch writes a pixel unshuffle as this transpose between two reshapes."""
    if axes != [0, 1, 3, 5, 2, 4] or x.shape[3] != x.shape[5] or x.order != (0, 2, 3, 4, 5, 1):
        return None
    n, c, h, b, w, _ = x.shape
    return space_to_depth(x.builder, x.reshape([n, c, h * b, w * b]), blocksize=b, mode="CRD").reshape(
        [n, c, b, b, h, w]
    )
