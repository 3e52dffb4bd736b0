"""Ops that only move values. Most become views, and cost nothing."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from export.backends.compiled.builder import Builder, axis_of, compiles
from export.backends.compiled.moves import sliced, transposed
from export.backends.compiled.ops.elementwise import activated
from export.backends.compiled.values import Value, View, allocate, broadcast, require, stored
from export.ir.graph import Op, Tensor
from export.ir.shapes import strided_index
from export.ir.sizes import smallest


@compiles("RESHAPE SQUEEZE EXPAND_DIMS")
def reshape(b: Builder, op: Op) -> Value:
    return b.reshape(b.read(op.data), op.output.shape)


@compiles("TRANSPOSE")
def transpose(b: Builder, op: Op) -> Value:
    return transposed(
        b.read(op.data), [axis_of(axis, len(op.data.shape)) for axis in b.numbers(op.inputs[1])]
    )


@compiles("SHAPE")
def shape(b: Builder, op: Op) -> Value:
    return b.sizes(op.data.shape, op.output)


@compiles("BROADCAST_TO FILL")
def fill(b: Builder, op: Op) -> Value:
    return broadcast(b.view(op.data), op.output.shape)


@compiles("TILE")
def tile(b: Builder, op: Op) -> Value:
    pairs = list(zip(b.numbers(op.inputs[1]), op.data.shape, strict=True))
    spaced = b.reshape(b.view(op.data), [n for _, size in pairs for n in (1, size)])
    return b.reshape(broadcast(spaced, [n for pair in pairs for n in pair]), op.output.shape)


@compiles("REVERSE_V2")
def reverse(b: Builder, op: Op) -> Value:
    value = b.read(op.data)
    for axis in np.ravel(b.numbers(op.inputs[1])).tolist():
        value = sliced(value, axis_of(axis, len(value.shape)), slice(None, None, -1))
    return value


@compiles("SLICE")
def plain_slice(b: Builder, op: Op) -> Value:
    value = b.read(op.data)
    for axis, (start, size) in enumerate(zip(*map(b.numbers, op.inputs[1:]), strict=True)):
        value = sliced(value, axis, slice(start, None if size == -1 else start + size))
    return value


@compiles("STRIDED_SLICE")
def strided_slice(b: Builder, op: Op) -> Value:
    for bounds in op.inputs[1:]:
        b.numbers(bounds)  # It refuses those that are computed at run time.
    value = b.read(op.data)
    for axis, part in enumerate(each for each in strided_index(op) if each is not None):
        value = sliced(value, axis, part if isinstance(part, slice) else slice(part, part + 1 or None))
    return b.reshape(value, op.output.shape)


@compiles("SPLIT SPLIT_V UNPACK")
def split(b: Builder, op: Op) -> list[Value]:
    value = b.read(op.data)
    if op.code == "UNPACK":
        axis, sizes = axis_of(op.option("axis"), len(value.shape)), [1] * len(op.outputs)
    else:
        axis = axis_of(
            np.ravel(b.numbers(op.inputs[0 if op.code == "SPLIT" else 2])).item(), len(value.shape)
        )
        sizes = [tensor.shape[axis] for tensor in op.outputs]
    return [
        b.reshape(sliced(value, axis, part), x.shape)
        for part, x in zip(_parts(sizes), op.outputs, strict=True)
    ]


@compiles("CONCATENATION PACK")
def concatenate(b: Builder, op: Op) -> Value:
    result = allocate(op.output.dtype, *op.output.shape)
    axis = axis_of(op.option("axis"), len(result.shape))
    sizes = [1 if op.code == "PACK" else tensor.shape[axis] for tensor in op.inputs]
    for part, tensor in zip(_parts(sizes), op.inputs, strict=True):
        target = sliced(result, axis, part)
        b.store(target, b.reshape(b.read(tensor), target.shape))
    return activated(result, op.activation, op.output)


def _parts(sizes: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _zero(tensor: Tensor) -> View:
    return stored(tensor.quantisation.zero_point if tensor.quantisation else 0, tensor.dtype)


def _padded(b: Builder, value: Value, pads: Sequence[Sequence[int]], filler: Value) -> View:
    require(all(smallest(amount) >= 0 for pad in pads for amount in pad), "negative padding")
    result = inside = allocate(value.dtype, *(n + sum(pad) for n, pad in zip(value.shape, pads, strict=True)))
    b.store(result, b.reshape(filler, ()))
    for axis, (before, _) in enumerate(pads):
        inside = sliced(inside, axis, slice(before, before + value.shape[axis]))
    b.store(inside, value)
    return result


@compiles("PAD PADV2")
def pad(b: Builder, op: Op) -> Value:
    filler = b.view(op.inputs[2]) if op.code == "PADV2" else _zero(op.output)
    return _padded(b, b.read(op.data), b.numbers(op.inputs[1]), filler)


@compiles("DEPTH_TO_SPACE")
def depth_to_space(b: Builder, op: Op) -> Value:
    (n, h, w, c), block = op.data.shape, op.option("blockSize")
    blocks = b.reshape(b.read(op.data), [n, h, w, block, block, c // block**2])
    return b.reshape(transposed(blocks, [0, 1, 3, 2, 4, 5]), op.output.shape)


@compiles("SPACE_TO_DEPTH")
def space_to_depth(b: Builder, op: Op) -> Value:
    (n, h, w, c), block = op.data.shape, op.option("blockSize")
    blocks = b.reshape(b.read(op.data), [n, h // block, block, w // block, block, c])
    return b.reshape(transposed(blocks, [0, 1, 3, 2, 4, 5]), op.output.shape)


@compiles("SPACE_TO_BATCH_ND")
def space_to_batch(b: Builder, op: Op) -> Value:
    blocks, pads = map(b.numbers, op.inputs[1:])
    padded = _padded(b, b.read(op.data), [(0, 0), *pads, (0, 0)], _zero(op.output))
    (n, *sizes, c), last = padded.shape, 2 * len(blocks) + 1
    cut = [each for size, block in zip(sizes, blocks, strict=True) for each in (size // block, block)]
    order = [*range(2, last, 2), 0, *range(1, last, 2), last]
    return b.reshape(transposed(b.reshape(padded, [n, *cut, c]), order), op.output.shape)


@compiles("BATCH_TO_SPACE_ND")
def batch_to_space(b: Builder, op: Op) -> Value:
    blocks, crops = map(b.numbers, op.inputs[1:])
    (_, *sizes, c), count, n = op.data.shape, len(blocks), op.data.shape[0] // math.prod(blocks)
    order = [count, *(each for axis in range(count) for each in (count + 1 + axis, axis)), 2 * count + 1]
    joined = [size * block for size, block in zip(sizes, blocks, strict=True)]
    value = b.reshape(transposed(b.reshape(b.read(op.data), [*blocks, n, *sizes, c]), order), [n, *joined, c])
    for axis, (before, after) in enumerate(crops):
        value = sliced(value, axis + 1, slice(before, joined[axis] - after))
    return value
