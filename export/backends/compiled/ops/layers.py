"""Convolutions, linear layers and matrix products."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from export.backends.compiled.builder import QUANTISED_RULES, RULES, Builder, compiles
from export.backends.compiled.fixed_point import multiplier_of, params_of
from export.backends.compiled.fusion import Fused
from export.backends.compiled.moves import reshaped, sliced, transposed
from export.backends.compiled.ops import odd_outputs, tiled_integers
from export.backends.compiled.ops.conv import Conv
from export.backends.compiled.ops.kernel_table import FLOAT_PRODUCT, kernel_for
from export.backends.compiled.ops.products import float_products
from export.backends.compiled.ops.quantised import centred, placed
from export.backends.compiled.ops.reductions import reduced
from export.backends.compiled.ops.windows import Axis, Geometry
from export.backends.compiled.values import Value, View, allocate, apply, require, stored
from export.ir import sizes
from export.ir.graph import Op


def _compute(b: Builder, layer: Conv) -> Value:
    require(layer.bias is None or layer.bias.size == layer.outputs, "a bias of the wrong size")
    shape = layer.window.output_shape(layer.outputs)
    require(not layer.add or math.prod(shape) == layer.result.size, "an output of the wrong shape")
    kernel = kernel_for(b, layer)
    y = kernel.emit(b, layer, kernel)
    if kernel.emit is tiled_integers.emit and (odd := tiled_integers.odd_outputs(b, layer)):
        assert isinstance(y, View)
        mended = _compute(b, odd_outputs.layer_of(b, layer, odd))
        for place, output in enumerate(odd):
            b.store(sliced(y, 3, slice(output, output + 1)), sliced(mended, 3, slice(place, place + 1)))
    return reshaped(y, layer.result.shape) if layer.add else y


def _window(op: Op, channels: int, groups: int = 1) -> Geometry:
    assert isinstance(op, Fused)
    (batch, *lengths, _), (_, *taps, _) = op.data.shape, op.inputs[1].shape
    y, x = (Axis.of(op, *each) for each in zip("HW", lengths, taps, op.padding, strict=True))
    return Geometry(batch, y, x, channels, groups)


@compiles("CONV_2D", RULES, QUANTISED_RULES)
def conv(b: Builder, op: Op) -> Value:
    (outputs, *_, taken), channels = op.inputs[1].shape, op.data.shape[-1]
    groups = channels // taken
    return _compute(b, Conv(op, _window(op, channels, groups), outputs, lambda w: w))


@compiles("DEPTHWISE_CONV_2D", RULES, QUANTISED_RULES)
def depthwise(b: Builder, op: Op) -> Value:
    channels, (_, *taps, outputs) = op.data.shape[-1], op.inputs[1].shape
    if channels == 1:
        return _compute(b, Conv(op, _window(op, 1), outputs, lambda w: transposed(w, [3, 1, 2, 0])))
    return _compute(b, Conv(op, _window(op, outputs), outputs, lambda w: reshaped(w, [*taps, outputs]), True))


@compiles("FULLY_CONNECTED", RULES, QUANTISED_RULES)
def linear(b: Builder, op: Op) -> Value:
    outputs, depth = op.inputs[1].shape
    window = Geometry(op.data.size // depth, Axis(), Axis(), depth)
    layer = Conv(op, window, outputs, lambda w: reshaped(w, [outputs, 1, 1, depth]))
    return reshaped(_compute(b, layer), op.output.shape)


@compiles("TRANSPOSE_CONV", RULES, QUANTISED_RULES)
def transposed_conv(b: Builder, op: Op) -> Value:
    """There is one small convolution for each place within a stride, so that no zero is ever multiplied."""
    x, (outputs, _, _, channels) = b.memory(op.data), op.inputs[1].shape
    result = allocate(op.output.dtype, x.shape[0], *op.output.shape[1:3], outputs)
    require(op.option("strideH") * op.option("strideW") <= 1024, "an absurd stride")
    for (y, rows, row_taps), (across, columns, column_taps) in itertools.product(
        _phases(op, 1), _phases(op, 2)
    ):

        def arrange(w: View, row_taps: slice = row_taps, column_taps: slice = column_taps) -> View:
            w = sliced(sliced(w, 1, row_taps), 2, column_taps)
            if 0 in w.shape:
                return stored(np.zeros((outputs, max(w.shape[1], 1), max(w.shape[2], 1), channels)), w.dtype)
            return sliced(sliced(w, 1, slice(None, None, -1)), 2, slice(None, None, -1))

        part = _compute(b, Conv(op, Geometry(x.shape[0], y, across, channels), outputs, arrange))
        b.store(sliced(sliced(result, 1, rows), 2, columns), part)
    return result


def _phases(op: Op, axis: int) -> Iterator[tuple[Axis, slice, slice]]:
    """Yields the window of each phase along one axis, with its outputs and its taps."""
    out_size, taps = op.output.shape[axis], op.inputs[1].shape[axis]
    forward = Axis.of(op, "HW"[axis - 1], out_size, taps)
    for first in range(min(forward.stride, sizes.largest(out_size))):
        skipped, first_tap = divmod(first + forward.padding, forward.stride)
        count = max(len(range(first_tap, taps, forward.stride)), 1)
        own = Axis(
            op.data.shape[axis],
            sizes.sliced(out_size, slice(first, None, forward.stride))[1],
            count,
            padding=count - 1 - skipped,
        )
        yield own, slice(first, None, forward.stride), slice(first_tap, None, forward.stride)


def _factors(b: Builder, op: Op) -> list[Value]:
    """Returns both matrices, each with the axis that is summed last."""
    swaps = zip(op.inputs, (op.option("adjX"), not op.option("adjY")), strict=True)
    left, right = (
        transposed(b.view(x), [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2])
        if swap
        else b.view(x)
        for x, swap in swaps
    )
    require(left.dtype == right.dtype, "operands of different types")
    return [left, right]


@compiles("BATCH_MATMUL")
def matmul(b: Builder, op: Op) -> Value:
    left, right = _factors(b, op)
    require(left.dtype == "float32", f"{left.dtype} values")
    assert isinstance(right, View)
    return float_products(b, FLOAT_PRODUCT, b.contiguous(left), right)


@compiles("BATCH_MATMUL", QUANTISED_RULES)
def matmul_quantised(b: Builder, op: Op) -> Value | None:
    if any(x.dtype != op.output.dtype or x.dtype not in ("int8", "int16") for x in op.inputs):
        return None
    left, right = map(b.contiguous, _factors(b, op))
    x, y, result = map(params_of, (*op.inputs, op.output))
    rows = reshaped(left, [*left.shape[:-1], 1, left.shape[-1]])
    columns = reshaped(right, [*right.shape[:-2], 1, *right.shape[-2:]])
    wide = op.output.dtype == "int16"
    total = reduced(
        b,
        "ADD",
        apply(f"{centred(0, x)} * {centred(1, y)}", "int64" if wide else "int32", rows, columns),
        [-1],
    )
    multiplier, shift = multiplier_of(float(x.scale * y.scale) / float(result.scale))
    text = f"{'qs_rescale_wide' if wide else 'qs_rescale'}({{0}}, {multiplier}, {shift})"
    return b.reshape(apply(placed(text, result), op.output.dtype, total), total.shape[:-1])
