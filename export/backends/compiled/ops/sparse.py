"""Linear layers whose weights are mostly zero, such as the adjacency matrix of a graph."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.moves import reshaped, transposed
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.elementwise import activated
from export.backends.compiled.ops.float_weights import LANES, as_stored, floats
from export.backends.compiled.ops.indexing import taken
from export.backends.compiled.program import Struct
from export.backends.compiled.values import Value, View, allocate, apply, stored
from export.ir.sizes import varies

_DENSEST = 0.15  # Beyond, reading the places costs more time and flash than the zeros would.


def suits(b: Builder, layer: Conv) -> bool:
    weights = as_stored(b, layer.weights)
    if layer.op.code != "FULLY_CONNECTED" or weights.data is None or layer.window.pixels % LANES:
        return False
    if varies([layer.window.pixels]):  # The stored places are multiples of it.
        return False
    centred = not (weights.quantisation and weights.quantisation.zero_point)
    return centred and 0 < int(np.count_nonzero(weights.data)) <= _DENSEST * weights.size


def nonzero_weights(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """Returns where each output's weights begin, the place of each weight's input, and the weights."""
    (outputs, depth), used = layer.weights.shape, np.flatnonzero(as_stored(b, layer.weights).values)
    dense = reshaped(b.contiguous(floats(b, layer.weights)), [outputs * depth])

    def pick() -> View:
        if b.machine.unpacks_on_loading:
            return b.contiguous(taken(b, dense, 0, used))
        return stored(np.asarray(dense.array)[used])

    starts = stored(np.searchsorted(used, np.arange(outputs + 1) * depth), "int32")
    return [starts, stored(used % depth * layer.window.pixels, "int32"), b.once(("sparse", dense), pick)]


def linear(b: Builder, layer: Conv, kernel: Kernel) -> Value:
    """The result is a transposed view. A TRANSPOSE before or after it therefore costs nothing."""
    op, rows, bias = layer.op, layer.window.pixels, floats(b, layer.bias) if layer.bias else None
    x = b.contiguous(transposed(b.reshape(b.read(op.data), [rows, layer.window.depth]), [1, 0]))
    (low, high), y = activation_range(op.activation), allocate("float32", layer.outputs, rows)
    shape = Struct("qs_sparse_shape", {"rows": rows, "outputs": layer.outputs, "low": low, "high": high})
    arguments = shape, x, *kernel.pack(b, layer, kernel.tile), bias and b.contiguous(bias), y
    result = b.reshape(transposed(kernel.call(b, arguments, y), [1, 0]), op.output.shape)
    if layer.residual:
        return activated(apply("{0} + {1}", "float32", result, b.read(layer.residual)), layer.activation)
    return result
