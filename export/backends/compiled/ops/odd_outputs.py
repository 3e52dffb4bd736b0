"""The few outputs of an int8 layer that its tiles cannot compute, as a layer of their own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops.conv import Conv
from export.backends.compiled.ops.indexing import taken
from export.backends.compiled.ops.integer_layers import int8_weights
from export.ir.graph import Op, Tensor


def layer_of(b: Builder, layer: Conv, outputs: Sequence[int]) -> Conv:
    """A lone output is computed twice, since Micro rounds a linear layer's scale if it has only one."""
    places, window, inputs = np.resize(outputs, max(len(outputs), 2)), layer.window, list(layer.op.inputs)
    values = np.take(np.asarray(int8_weights(b, layer).array), places, -1 if layer.depthwise else 0)
    found = layer.weights.quantisation
    assert found
    if found.scale.size > 1:
        found = replace(found, scale=found.scale[places])
    inputs[1] = Tensor(values.shape, "int8", values, quantisation=found)
    if bias := layer.bias:
        inputs[-1] = Tensor(places.shape, bias.dtype, bias.values.ravel()[places])
    if layer.depthwise:
        image = reshaped(layer.image(b), [window.batch, window.y.size, window.x.size, layer.outputs])
        channels, window = b.contiguous(taken(b, image, 3, places)), replace(window, pixel_stride=len(places))
        inputs[0] = Tensor(channels.shape, "int8", quantisation=layer.op.data.quantisation)
        b.define(inputs[0], channels)
    op = Op(layer.op.code, inputs, [layer.result], layer.op.options)
    return Conv(op, window, len(places), lambda weights: weights, layer.depthwise)
