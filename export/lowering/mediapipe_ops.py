"""MediaPipe's files have sparse weights and a transposed convolution of their own. Builtin ops do as well."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qship.arrays import Array
from qship.formats.tflite_file import FileOp, FileTensor

_PADDINGS = {1: schema.Padding.SAME, 2: schema.Padding.VALID}  # The C API numbers them so.
_LARGEST_DENSE = 2**27


def as_builtin(ops: Sequence[FileOp]) -> Iterator[FileOp]:
    dense: dict[FileTensor, FileTensor] = {}
    for op in ops:
        if op.name == "DENSIFY":
            dense[op.outputs[0]] = replace(op.outputs[0], data=_densified(op.inputs[0]))
            continue
        own = replace(op, inputs=[dense.get(x, x) for x in op.inputs])
        yield _transposed_conv(own) if op.name == "Convolution2DTransposeBias" else own


def _transposed_conv(op: FileOp) -> FileOp:
    (x, weights, bias), (result,) = op.inputs, op.outputs
    padding, across, down = struct.unpack("<3i", op.custom_options[:12].ljust(12, b"\0"))
    options = schema.TransposeConvOptionsT(padding=_PADDINGS[padding], strideW=across, strideH=down)
    sizes = np.array(result.shape, "<i4").view(np.uint8)
    shape = replace(result, index=-1 - result.index, shape=(4,), dtype="int32", data=sizes, scale=())
    return replace(op, name="TRANSPOSE_CONV", inputs=[shape, weights, x, bias], options=options)


def _densified(tensor: FileTensor) -> Array:
    """Each level of the format lists, under each entry of the level before, the indices that it holds."""
    sparsity, shape = tensor.sparsity, tensor.shape
    if math.prod(shape) > _LARGEST_DENSE:
        raise ValueError(f"a sparse tensor has the absurd shape {shape}.")
    order = sparsity.traversalOrder.tolist()
    blocked = [] if sparsity.blockMap is None else sparsity.blockMap.tolist()
    # The blocks' own axes follow the tensor's, and an axis with blocks counts in whole blocks.
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for place, axis in enumerate(blocked, len(shape)):
        block = sparsity.dimMetadata[order.index(place)].denseSize
        if block < 1 or sizes[axis] % block:
            raise ValueError("a sparse tensor's blocks do not fit it.")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, sparsity.dimMetadata, strict=True):
        if level.format == schema.DimensionType.DENSE:
            places = np.add.outer(places, np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        counts, indices = np.diff(level.arraySegments.values.astype(np.int64)), level.arrayIndices.values
        indices = np.zeros(0, np.int64) if indices is None else indices.astype(np.int64)
        if counts.sum() != len(indices) or ((indices < 0) | (indices >= sizes[axis])).any():
            raise ValueError("a sparse tensor's indices do not fit it.")
        places = places.repeat(counts) + indices * strides[axis]
    values = np.zeros(math.prod(shape), tensor.dtype)
    if tensor.data is not None:
        values[places] = tensor.data.view(tensor.dtype)
    return values.view(np.uint8)
