"""Calling the kernels of a layer on int8 or int16."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import Grid, multiplier_of
from export.backends.compiled.ops.layer import Layer
from export.backends.compiled.ops.quantised import sum_factors
from export.backends.compiled.program import Argument, Call, Struct
from export.backends.compiled.values import CHANNEL, View, allocate, require, stored

_PIXELS, _RUN = 4, 8  # As in dot.h.


def integer_layer(b: Builder, layer: Layer) -> View:
    dtype, window, outputs = layer.x.dtype, layer.window, layer.outputs // layer.window.groups
    require(
        dtype in ("int8", "int16") and layer.result.dtype == dtype,
        f"{dtype} inputs and {layer.result.dtype} outputs",
    )
    x = Grid.of(layer.op.data)
    result = Grid.of(layer.result, layer.op.activation)
    require(dtype == "int8" or x.zero == 0, "int16 inputs that have a zero point")
    narrow = (
        layer.bias.dtype == "int32" if layer.bias else layer.op.options.get("quantizedBiasType") == "INT32"
    )
    weights, channels = _weights(b, layer), _channels(b, layer, x, result)
    fields = {
        "window": window.fields(),
        **{"depth": window.depth, "outputs": outputs, "output_stride": layer.outputs},
        **{"input_zero": x.zero, "output_zero": result.zero, "low": result.low, "high": result.high},
        "wide_sums": not narrow or layer.op.code in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"),
        "shifts_right": channels.array is not None and channels.array["places"].min() > 0,
    }
    y = allocate(dtype, *window.output_shape(layer.outputs))
    arguments: list[Argument] = [
        Struct("qs_integer_shape", fields),
        layer.by_group(layer.x, window.channels),
        layer.by_group(weights, outputs * window.depth),
        layer.by_group(channels, outputs),
        layer.by_group(y, outputs),
    ]
    if layer.depthwise:
        trails = layer.trails(1, copies_first=False)
        b.steps.append(Call("depthwise_integer.h", f"qs_depthwise_{dtype}", arguments, y, trails=trails))
        return y
    pixels = _PIXELS if window.pixels >= _PIXELS else 1
    scratch = [
        allocate("int16", pixels * -(-window.depth // _RUN) * _RUN),
        None if window.is_pointwise else allocate(dtype, window.depth),
    ]
    arguments += [layer.by_group(view, 0) for view in scratch]
    residual = b.memory(layer.residual) if layer.residual else None
    if dtype == "int8":
        scratch.append(residual and allocate(dtype, pixels * outputs))
        arguments += [residual and _addition(layer), residual, scratch[-1]]
    trails = layer.trails(_PIXELS, copies_first=True)
    b.steps.append(
        Call(f"conv_{dtype}.h", f"qs_conv_{dtype}", arguments, y, scratch, layer.repeats, residual, trails)
    )
    return y


def _weights(b: Builder, layer: Layer) -> View:
    tensor = layer.weights
    require(tensor.dtype == "int8" and tensor.quantisation, f"{tensor.dtype} weights")
    require(tensor.data is not None, "integer weights that are computed at run time")
    require(tensor.quantisation and not tensor.quantisation.zero_point, "weights that have a zero point")
    arranged = layer.arrange(b.view(tensor))
    return b.once(
        ("rows", arranged), lambda: b.contiguous(arranged) if b.has_setup else stored(arranged.array)
    )


def _channels(b: Builder, layer: Layer, x: Grid, result: Grid) -> View:
    grid, bias, input_scale = layer.weights.quantisation, layer.bias, x.scale
    assert grid
    scales = np.asarray(grid.scale, np.float32).ravel()
    per_channel = (scales.size, grid.axis) == (layer.outputs, layer.op.definition.channel_axis)
    require(scales.size == 1 or per_channel, "scales along another axis")
    require(
        not bias or (bias.dtype in ("int32", "int64") and bias.data is not None),
        "a bias that is no integer constant",
    )
    if scales.size == 1 and layer.op.code == "FULLY_CONNECTED":  # Here alone, Micro rounds this product.
        input_scale, scales = input_scale * scales[0], np.ones(1, np.float32)
    require(np.isfinite(input_scale), "scales too far apart")

    def prepare() -> View:
        if not b.has_setup:
            table = np.zeros(layer.outputs, CHANNEL)
            pairs = [
                multiplier_of(float(input_scale) * scale / float(result.scale)) for scale in scales.tolist()
            ]
            table["doubled"], table["places"] = np.transpose(
                [(2 * m, -shift if m else 32) for m, shift in pairs]
            )
            table["bias"] = bias.values.ravel() if bias else 0
            return stored(table)
        channels = allocate("channel", layer.outputs)
        biases = [b.memory(bias) if bias and bias.dtype == dtype else None for dtype in ("int32", "int64")]
        sizes = int(scales.size > 1), float(input_scale), float(result.scale), layer.outputs
        b.steps.append(
            Call(
                "prepare_channels.h",
                "qs_prepare_channels",
                [*biases, stored(scales), *sizes, channels],
                channels,
            )
        )
        return channels

    return b.once(("channels", layer.weights, bias, input_scale, result.scale), prepare)


def _addition(layer: Layer) -> Struct:
    add = layer.add
    assert add
    require(all(x.dtype == "int8" for x in add.inputs), "operands of different types")
    grids = [Grid.of(x) for x in (*add.inputs, add.output)]
    parts = [
        (grid.zero, *multiplier_of(factor)) for grid, factor in zip(grids, sum_factors(add)[1], strict=True)
    ]
    require(parts[2][2] <= 0, "scales too far apart")
    own, total = add.inputs.index(layer.result), Grid.of(add.output, add.activation)
    fields = {
        "own": parts[own],
        "other": parts[1 - own],
        "sum": parts[2],
        "low": total.low,
        "high": total.high,
    }
    return Struct("qs_add_shape", fields)
