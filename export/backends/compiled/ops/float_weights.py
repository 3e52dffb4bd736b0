"""The weights of float layers: unpacked from 16 or 8 bits, and laid out for the kernels.

With a setup, what would enlarge them is done by steps which run on loading. The rest is done here.
"""

import math

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.ops.layer import Layer
from export.backends.compiled.ops.quantised import dequantised
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import View, allocate, stored
from export.ir.graph import Tensor

PANEL, TILE = 8, 4  # As in product.h.


def rounded(count: int, step: int) -> int:
    return -(-count // step) * step


def as_stored(b: Builder, tensor: Tensor) -> Tensor:
    """The constant that a DEQUANTIZE unpacks, or else the tensor itself."""
    producer = b.producers.get(tensor)
    return (
        producer.data
        if producer and producer.code == "DEQUANTIZE" and producer.data.data is not None
        else tensor
    )


def floats(b: Builder, tensor: Tensor) -> View:
    source = as_stored(b, tensor)
    if source.dtype == "float32":
        return b.view(tensor)

    def unpack() -> View:
        grid = source.quantisation
        if b.has_setup or source.data is None or not (grid or source.dtype == "float16"):
            return b.contiguous(dequantised(b.read(source), source))
        values = source.data.astype(np.float32)
        if grid:
            values = (values - grid.zero_point) * grid.scale.reshape(-1, *[1] * (values.ndim - 1 - grid.axis))
        return stored(values, "float32")

    return b.once(("floats", source), unpack)


def small_weights(b: Builder, layer: Layer) -> tuple[View, View | None] | None:
    """Weights that stay in 16 or 8 bits in flash, with the scale of each output."""
    source = as_stored(b, layer.weights)
    if b.has_setup or source.data is None:
        return None
    if source.dtype == "float16" and np.isfinite(source.data).all():
        return b.view(source), None
    grid = source.quantisation
    if source.dtype != "int8" or not grid or grid.zero_point:
        return None
    if grid.scale.size > 1 and grid.axis != layer.op.definition.channel_axis:
        return None
    return b.view(source), stored(np.broadcast_to(grid.scale.ravel(), layer.outputs), "float32")


def packed(b: Builder, weights: View) -> View:
    """(..., outputs, height, width, channels) as (..., panels)."""
    *batch, outputs, height, width, channels = weights.shape
    depth, padded = height * width * channels, rounded(outputs, PANEL)

    def pack() -> View:
        is_free = padded == outputs and not b.borrows_weights  # The download does not grow.
        if (array := weights.array) is not None and (is_free or not b.has_setup):
            firsts = np.minimum(np.arange(0, outputs, PANEL), max(outputs - PANEL, 0))
            columns = np.minimum(firsts[:, None] + np.arange(PANEL), outputs - 1)
            return stored(array.reshape(-1, outputs, depth)[:, columns].swapaxes(2, 3).reshape(*batch, -1))
        panels = allocate("float32", *batch, padded * depth)
        names = (
            "outputs",
            "height",
            "width",
            "channels",
            "output_stride",
            "y_stride",
            "x_stride",
            "channel_stride",
        )
        shape = Struct(
            "qs_pack_shape", dict(zip(names, (*weights.shape[-4:], *weights.strides[-4:]), strict=True))
        )
        repeats = tuple(batch) if math.prod(batch) > 1 else ()
        b.steps.append(Call("pack.h", "qs_pack", [shape, weights, panels], panels, repeats=repeats))
        return panels

    return b.once(("panels", weights), pack)
