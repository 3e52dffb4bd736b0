"""Matrix products in float."""

import math

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops.float_weights import TILE, packed
from export.backends.compiled.ops.windows import Axis, Window
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import View, allocate, broadcast

_CACHED_VALUES = 4096  # How much of a block's inputs should stay in the first cache, beside a panel.


def float_products(b: Builder, left: View, right: View) -> View:
    """(..., rows, depth) times (..., outputs, depth)."""
    (rows, depth), outputs = left.shape[-2:], right.shape[-2]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    panels = packed(b, reshaped(right, [*right.shape[:-1], 1, 1, depth]))
    y = allocate("float32", *batch, rows, outputs)
    fields = {"window": Window(rows, Axis(), Axis(), depth).fields(), "low": -math.inf, "high": math.inf}
    sizes = {"depth": depth, "outputs": outputs, "output_stride": outputs, "block": block_of(b, depth)}
    factors = broadcast(left, [*batch, rows, depth]), broadcast(panels, [*batch, panels.shape[-1]])
    arguments = Struct("qs_conv_shape", {**fields, **sizes}), *factors, None, None, y, None
    b.steps.append(Call("conv_float.h", "qs_conv_float32", arguments, y, repeats=batch))
    return y


def block_of(b: Builder, depth: int) -> int:
    return TILE * (min(max(_CACHED_VALUES // (TILE * depth), 4), 16) if b.has_setup else 1)
