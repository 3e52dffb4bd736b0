"""Calling the kernels of a layer on int8 or int16."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import multiplier_of, params_of, stored_range
from export.backends.compiled.machine import Machine, defined
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import rounded
from export.backends.compiled.ops.quantised import add_shape
from export.backends.compiled.program import Argument, Call, Struct
from export.backends.compiled.values import CHANNEL, View, allocate, require, stored
from export.ir.qparams import QParams
from export.ir.sizes import largest
from qship.arrays import Array

INTEGER_TILE = Tile(pixels=defined("primitives.h", "QS_PIXELS"), depth=defined("primitives.h", "QS_STEP"))


def depthwise(b: Builder, layer: Conv, kernel: Kernel) -> View:
    x, y, arguments = _operands(b, layer, kernel)
    return kernel.call(b, arguments, y, trail=layer.trail(x, kernel.tile.pixels, copies_first=False))


def conv(b: Builder, layer: Conv, kernel: Kernel) -> View:
    x, y, arguments = _operands(b, layer, kernel)
    scratch = widened, row, held = kernel.scratch(b.machine, layer, kernel.tile)
    arguments += [layer.by_group(view, 0) for view in (widened, row)]
    residual = b.memory(layer.residual) if layer.residual else None
    if x.dtype == "int8":
        arguments += [residual and addition(layer), residual, held]
    trail = layer.trail(x, kernel.tile.pixels, copies_first=True)
    return kernel.call(
        b, arguments, y, scratch=scratch, repeats=layer.repeats, replaces=residual, trail=trail
    )


def patches(machine: Machine, layer: Conv, tile: Tile) -> list[View | None]:
    """Gives room for a tile's widened patches, one gathered patch, and results that await an ADD."""
    window, dtype = layer.window, layer.op.data.dtype
    pixels = tile.pixels if largest(window.pixels) >= tile.pixels else 1
    return [
        allocate("int16", pixels * rounded(window.depth, tile.depth)),
        None if window.is_pointwise else allocate(dtype, window.depth),
        allocate(dtype, pixels * layer.outputs) if layer.residual else None,
    ]


def _operands(b: Builder, layer: Conv, kernel: Kernel) -> tuple[View, View, list[Argument]]:
    """Returns the input, the output, and the arguments that every integer kernel begins with."""
    image, dtype, window, outputs = layer.image(b), kernel.dtype, layer.window, layer.group_outputs
    x = params_of(layer.op.data)
    result = params_of(layer.result)
    low, high = stored_range(result, layer.op.activation)
    require(dtype == "int8" or x.zero_point == 0, "int16 inputs that have a zero point")
    bias_type = layer.bias.dtype if layer.bias else layer.op.options.get("quantizedBiasType")
    narrow = bias_type in ("int32", "INT32")
    (weights,), channels = kernel.pack(b, layer, kernel.tile), _channels(b, layer, result)
    fields = {
        "window": window.fields(),
        **{"depth": window.depth, "outputs": outputs, "output_stride": layer.outputs},
        **{"input_zero": x.zero_point, "output_zero": result.zero_point, "low": low, "high": high},
        "wide_sums": not narrow or layer.op.code in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"),
        "shifts_right": channels.array is not None and channels.array["places"].min() > 0,
    }
    y = allocate(dtype, *window.output_shape(layer.outputs))
    moving = (image, window.channels), (weights, outputs * window.depth), (channels, outputs), (y, outputs)
    return image, y, [Struct("qs_integer_shape", fields), *(layer.by_group(*each) for each in moving)]


def int8_weights(b: Builder, layer: Conv) -> View:
    tensor = layer.weights
    require(tensor.dtype == "int8" and tensor.quantisation, f"{tensor.dtype} weights")
    require(tensor.data is not None, "integer weights that are computed at run time")
    require(tensor.quantisation and not tensor.quantisation.zero_point, "weights that have a zero point")
    return layer.arrange(b.view(tensor))


def rows(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    arranged = int8_weights(b, layer)
    pack = b.contiguous if b.machine.unpacks_on_loading else lambda view: stored(view.array)
    return [b.once(("rows", arranged), lambda: pack(arranged))]


def factors_of(layer: Conv) -> tuple[float, Array]:
    """Gives the two factors of a sum's scale. The second is one number, or one for each output."""
    quantisation, bias, input_scale = layer.weights.quantisation, layer.bias, params_of(layer.op.data).scale
    assert quantisation
    scales = np.asarray(quantisation.scale, np.float32).ravel()
    per_channel = (scales.size, quantisation.axis) == (layer.outputs, layer.op.definition.channel_axis)
    require(scales.size == 1 or per_channel, "scales along another axis")
    is_integer = not bias or (bias.dtype in ("int32", "int64") and bias.data is not None)
    require(is_integer, "a bias that is no integer constant")
    if scales.size == 1 and layer.op.code == "FULLY_CONNECTED":  # Here alone, Micro rounds this product.
        input_scale, scales = input_scale * scales[0], np.ones(1, np.float32)
    require(np.isfinite(input_scale), "scales too far apart")
    return input_scale, scales


def _channels(b: Builder, layer: Conv, result: QParams) -> View:
    (input_scale, scales), bias = factors_of(layer), layer.bias

    def prepare() -> View:
        if not b.machine.unpacks_on_loading:
            table = np.zeros(layer.outputs, CHANNEL)
            pairs = (multiplier_of(float(input_scale) * x / float(result.scale)) for x in scales.tolist())
            fields = [(2 * multiplier, -shift if multiplier else 32) for multiplier, shift in pairs]
            table["doubled"], table["places"] = np.transpose(fields)
            table["bias"] = bias.values.ravel() if bias else 0
            return stored(table)
        channels = allocate("channel", layer.outputs)
        biases = [b.memory(bias) if bias and bias.dtype == dtype else None for dtype in ("int32", "int64")]
        sizes = int(scales.size > 1), float(input_scale), float(result.scale), layer.outputs
        arguments = *biases, stored(scales), *sizes, channels
        b.steps.append(Call("prepare_channels.h", "qs_prepare_channels", arguments, channels))
        return channels

    return b.once(("channels", layer.weights, bias, input_scale, result.scale), prepare)


def addition(layer: Conv) -> Struct:
    assert layer.add
    return add_shape(layer.add, layer.add.inputs.index(layer.result))
