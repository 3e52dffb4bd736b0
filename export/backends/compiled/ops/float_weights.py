"""The weights of float layers: unpacked from 16 or 8 bits, and laid out for the kernels.

If the machine unpacks on loading, steps of the setup do whatever enlarges them. The rest is done here.
"""

import math

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.machine import defined
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops.conv import Conv, Tile
from export.backends.compiled.ops.quantised import dequantised
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import View, allocate, require, stored
from export.ir.graph import Tensor
from export.ir.nibbles import real_values

FLOAT_TILE = Tile(defined("product.h", "QS_ROWS"), defined("product.h", "QS_PANEL"))
LANES = defined("primitives.h", "QS_MOST_LANES")


def rounded(count: int, step: int) -> int:
    return -(-count // step) * step


def as_stored(b: Builder, tensor: Tensor) -> Tensor:
    """The constant that a DEQUANTIZE unpacks, or else the tensor itself."""
    producer = b.producers.get(tensor)
    is_packed = producer and producer.code == "DEQUANTIZE" and producer.data.data is not None
    return producer.data if producer and is_packed else tensor


def floats(b: Builder, tensor: Tensor) -> View:
    source = as_stored(b, tensor)
    if source.dtype == "float32":
        return b.view(tensor)

    def unpack() -> View:
        found = source.quantisation
        if b.machine.unpacks_on_loading or source.data is None or not (found or source.dtype == "float16"):
            return b.contiguous(dequantised(b.read(source), source))
        return stored(real_values(source), "float32")

    return b.once(("floats", source), unpack)


def operands(b: Builder, layer: Conv) -> tuple[View, View | None, View | None, View]:
    """Returns the input, the bias, the residual and the output, all in memory."""
    x, y = layer.image(b), allocate("float32", *layer.window.output_shape(layer.outputs))
    bias = b.contiguous(floats(b, layer.bias)) if layer.bias else None
    residual = b.memory(layer.residual) if layer.residual else None
    require(not residual or residual.dtype == "float32", "operands of different types")
    return x, bias, residual, y


def by_tap(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    return [b.contiguous(layer.arrange(floats(b, layer.weights)))]


def panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    return [_group_panels(b, layer, floats(b, layer.weights), tile)]


def stay_float16(b: Builder, layer: Conv) -> bool:
    source = as_stored(b, layer.weights)
    if b.machine.unpacks_on_loading or source.data is None or source.dtype != "float16":
        return False
    return bool(np.isfinite(source.data).all())


def stay_int8(b: Builder, layer: Conv) -> bool:
    source = as_stored(b, layer.weights)
    if b.machine.unpacks_on_loading or source.data is None or source.dtype != "int8":
        return False
    found, axis = source.quantisation, layer.op.definition.channel_axis
    return found is not None and not found.zero_point and (found.scale.size == 1 or found.axis == axis)


def small_panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """The weights stay in 16 or 8 bits in flash. Those in 8 bits are followed by the scale of each output."""
    return [_group_panels(b, layer, b.view(as_stored(b, layer.weights)), tile), *scales(b, layer)]


def scales(b: Builder, layer: Conv) -> list[View]:
    """Gives the scale of each output, if the weights have any."""
    found = as_stored(b, layer.weights).quantisation
    return [stored(np.broadcast_to(found.scale.ravel(), layer.outputs), "float32")] if found else []


def may_be_packed_now(b: Builder, outputs: int, padded: int) -> bool:
    """Weights wait until they are loaded if they lie in another file, or would make a download grow."""
    return not b.machine.unpacks_on_loading or (padded == outputs and not b.borrows_weights)


def _group_panels(b: Builder, layer: Conv, weights: View, tile: Tile) -> View:
    arranged, groups = layer.arrange(weights), layer.window.groups
    return packed(b, reshaped(arranged, [groups, layer.group_outputs, *arranged.shape[1:]]), tile)


def packed(b: Builder, weights: View, tile: Tile) -> View:
    """Turns (..., outputs, height, width, channels) into (..., panels), with `tile.outputs` in each panel."""
    *batch, outputs, height, width, channels = weights.shape
    depth, panel, padded = height * width * channels, tile.outputs, rounded(outputs, tile.outputs)

    def pack() -> View:
        if (array := weights.array) is not None and may_be_packed_now(b, outputs, padded):
            firsts = np.minimum(np.arange(0, outputs, panel), max(outputs - panel, 0))
            columns = np.minimum(firsts[:, None] + np.arange(panel), outputs - 1)
            return stored(array.reshape(-1, outputs, depth)[:, columns].swapaxes(2, 3).reshape(*batch, -1))
        assert panel == FLOAT_TILE.outputs, "qs_pack makes no panels of another width."
        target = allocate("float32", *batch, padded * depth)
        sizes = {"outputs": outputs, "height": height, "width": width, "channels": channels}
        strides = zip(("output", "y", "x", "channel"), weights.strides[-4:], strict=True)
        shape = Struct("qs_pack_shape", sizes | {f"{name}_stride": stride for name, stride in strides})
        repeats = tuple(batch) if math.prod(batch) != 1 else ()
        b.steps.append(Call("pack.h", "qs_pack", [shape, weights, target], target, repeats=repeats))
        return target

    return b.once(("panels", weights, panel), pack)
