"""The kernels for layers with weights. A layer gets the first one of its type that suits it.

A row's `emit` may call a variant of its function, for the layer's taps and stride.
"""

from export.backends.compiled.builder import Builder
from export.backends.compiled.ops import (
    dynamic,
    row_major,
    sparse,
    tiled_dynamic,
    tiled_floats,
    tiled_integers,
    winograd,
    winograd_lines,
)
from export.backends.compiled.ops import float_layers as floats
from export.backends.compiled.ops import float_weights as weights
from export.backends.compiled.ops import integer_layers as integers
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import FLOAT_TILE
from export.backends.compiled.ops.integer_layers import INTEGER_TILE
from export.backends.compiled.values import CannotCompileError


def _is_depthwise(b: Builder, layer: Conv) -> bool:
    return layer.depthwise


# fmt: off
FLOAT_PRODUCT = Kernel("conv_float.h", "qs_conv_float32", "float32", floats.conv,
                       pack=weights.panels, tile=FLOAT_TILE, scratch=floats.patches)
KERNELS = (
    Kernel("row_major.h", "qs_conv_row_major", "float32", row_major.conv,
           suits=row_major.suits, pack=row_major.rows, tile=Tile(pixels=4, outputs=2)),
    Kernel("tiled_dynamic.h", "qs_tiled_dynamic", "float32", tiled_dynamic.conv,
           suits=tiled_dynamic.suits, pack=tiled_dynamic.panels),
    Kernel("dynamic.h", "qs_conv_dynamic", "float32", dynamic.conv,
           suits=dynamic.suits, pack=dynamic.panels, tile=dynamic.TILE),
    Kernel("sparse.h", "qs_sparse", "float32", sparse.linear,
           suits=sparse.suits, pack=sparse.nonzero_weights),
    Kernel("tiled_depthwise.h", "qs_tiled_depthwise_1_by_1_float", "float32", floats.depthwise_lines,
           suits=floats.suits_lines, pack=weights.by_tap),
    Kernel(winograd.HEADER, "qs_winograd_2x2", "float32", winograd.emit,
           suits=winograd.suits, pack=winograd.points),
    FLOAT_PRODUCT._replace(emit=winograd_lines.line, suits=winograd_lines.suits_line,
                           pack=winograd_lines.line_weights),
    Kernel("tiled_float.h", "qs_tiled_float16", "float32", tiled_floats.conv,
           suits=tiled_floats.suits_halves, pack=tiled_floats.small_panels),
    Kernel("tiled_float.h", "qs_tiled_scaled", "float32", tiled_floats.conv,
           suits=tiled_floats.suits_bytes, pack=tiled_floats.small_panels),
    Kernel("tiled_float.h", "qs_tiled_float32", "float32", tiled_floats.conv,
           suits=tiled_floats.suits_floats, pack=tiled_floats.panels),
    Kernel("tiled_float.h", "qs_tiled_grouped_float32", "float32", tiled_floats.conv,
           suits=tiled_floats.suits_groups, pack=tiled_floats.panels),
    Kernel("tiled_int8.h", "qs_tiled_grouped_int8", "int8", tiled_integers.emit,
           suits=tiled_integers.suits_groups, pack=tiled_integers.panels),
    Kernel("tiled_int8.h", "qs_tiled_depthwise_int8", "int8", tiled_integers.emit,
           suits=tiled_integers.suits_depthwise, pack=tiled_integers.panels),
    Kernel("tiled_int8.h", "qs_tiled_int8", "int8", tiled_integers.emit,
           suits=tiled_integers.suits_conv, pack=tiled_integers.panels),
    Kernel("depthwise_float.h", "qs_depthwise_float", "float32", floats.depthwise,
           suits=_is_depthwise, pack=weights.by_tap),
    Kernel("conv_float.h", "qs_conv_float16", "float32", floats.conv,
           suits=weights.stay_float16, pack=weights.small_panels, tile=FLOAT_TILE, scratch=floats.patches),
    Kernel("conv_float.h", "qs_conv_scaled", "float32", floats.conv,
           suits=weights.stay_int8, pack=weights.small_panels, tile=FLOAT_TILE, scratch=floats.patches),
    FLOAT_PRODUCT,
    Kernel("depthwise_integer.h", "qs_depthwise_int8", "int8", integers.depthwise,
           suits=_is_depthwise, pack=integers.rows),
    Kernel("conv_int8.h", "qs_conv_int8", "int8", integers.conv,
           pack=integers.rows, tile=INTEGER_TILE, scratch=integers.patches),
    Kernel("depthwise_integer.h", "qs_depthwise_int16", "int16", integers.depthwise,
           suits=_is_depthwise, pack=integers.rows),
    Kernel("conv_int16.h", "qs_conv_int16", "int16", integers.conv,
           pack=integers.rows, tile=INTEGER_TILE, scratch=integers.patches),
)
# fmt: on


def kernel_for(b: Builder, layer: Conv) -> Kernel:
    for kernel in KERNELS:
        if kernel.dtype == layer.op.data.dtype == layer.result.dtype and kernel.suits(b, layer):
            return kernel
    raise CannotCompileError(f"{layer.op.data.dtype} inputs and {layer.result.dtype} outputs")
