"""The ops' shape rules. Each gives the shapes of an op's outputs, from its operands and attributes.

A rule raises ValueError where the operands do not fit together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from export.ir.sizes import broadcast_shapes, sliced
from export.ir.window import Window
from qship.arrays import Shape

if TYPE_CHECKING:
    from export.ir.graph import Op, Tensor


class RunTimeShapeError(Exception):
    """An axis or a size is an operand that is computed, so only the op's outputs can tell their shapes."""


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def numbers(tensor: Tensor) -> list[int]:
    """Reads an operand that holds axes or sizes."""
    if tensor.sizes:
        return list(tensor.sizes)
    if tensor.data is None:
        raise RunTimeShapeError
    _require(tensor.dtype in ("int32", "int64") and tensor.size <= 4096, "it has absurd axes or sizes")
    return tensor.data.ravel().tolist()


def _axis(axis: int, rank: int) -> int:
    _require(-rank <= axis < rank, "it names an axis that does not exist")
    return axis % rank


def _spliced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Puts the sizes in the place of that axis."""
    axis = _axis(axis, len(shape))
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def _inserted(shape: Shape, axis: int, size: int) -> Shape:
    axis = _axis(axis, len(shape) + 1)
    return *shape[:axis], size, *shape[axis:]


def _divided(size: int, parts: int) -> int:
    _require(parts > 0 and size % parts == 0, f"it cannot divide {size} into {parts} parts")
    return size // parts


def _repeated(shape: Shape, count: int) -> list[Shape]:
    _require(count <= 2**20, "it has an absurd number of outputs")
    return [shape] * count


def same(op: Op) -> list[Shape]:
    return [op.data.shape]


def broadcast(op: Op) -> list[Shape]:
    return [broadcast_shapes(*(x.shape for x in op.inputs))]


def conv(op: Op) -> list[Shape]:
    (batch, height, width, channels), (first, rows, columns, last) = op.data.shape, op.inputs[1].shape
    if op.code == "DEPTHWISE_CONV_2D":
        outputs, fits = last, last % channels == 0
    else:
        outputs, fits = first, channels % last == 0 and first % (channels // last) == 0
    _require(fits, "it has weights for another number of channels")
    return [
        (batch, Window.of(op, "H", height, rows).steps, Window.of(op, "W", width, columns).steps, outputs)
    ]


def transposed_conv(op: Op) -> list[Shape]:
    """Where its shape operand is computed, a new op gets the sizes that no padding has cut."""
    (batch, height, width, channels), (outputs, rows, columns, taken) = op.data.shape, op.inputs[1].shape
    _require(channels == taken, "it has weights for another number of channels")
    if op.inputs[0].data is None and not op.outputs:
        height, width = (
            (height - 1) * op.option("strideH") + rows,
            (width - 1) * op.option("strideW") + columns,
        )
    else:
        _, height, width, _ = numbers(op.inputs[0])
    return [(batch, height, width, outputs)]


def linear(op: Op) -> list[Shape]:
    outputs, depth = op.inputs[1].shape
    _require(op.data.size % depth == 0, "it has weights for another number of features")
    return [(*op.data.shape[:-1], outputs) if op.option("keepNumDims") else (op.data.size // depth, outputs)]


def matmul(op: Op) -> list[Shape]:
    x, y = (each.shape for each in op.inputs)
    rows, depth = x[:-3:-1] if op.option("adjX") else x[-2:]
    taken, columns = y[:-3:-1] if op.option("adjY") else y[-2:]
    _require(depth == taken, "it has matrices that do not fit")
    return [(*broadcast_shapes(x[:-2], y[:-2]), rows, columns)]


def pool(op: Op) -> list[Shape]:
    batch, height, width, channels = op.data.shape
    rows = Window.of(op, "H", height, op.option("filterHeight"))
    columns = Window.of(op, "W", width, op.option("filterWidth"))
    return [(batch, rows.steps, columns.steps, channels)]


def resize(op: Op) -> list[Shape]:
    (batch, _, _, channels), (height, width) = op.data.shape, numbers(op.inputs[1])
    return [(batch, height, width, channels)]


def reduction(op: Op) -> list[Shape]:
    shape = op.data.shape
    axes = {_axis(axis, len(shape)) for axis in numbers(op.inputs[1]) if shape}
    if op.options.get("keepDims"):
        return [tuple(1 if axis in axes else size for axis, size in enumerate(shape))]
    return [tuple(size for axis, size in enumerate(shape) if axis not in axes)]


def reshape(op: Op) -> list[Shape]:
    """Other converters may leave the target out or compute it. Then the output's own shape counts."""
    given = op.inputs[-1]
    has_target = len(op.inputs) == 2 and (given.data is not None or given.sizes) and len(given.shape) == 1
    target = numbers(given) if has_target else list(op.output.shape)
    if target.count(-1) == 1:
        target[target.index(-1)] = op.data.size // -math.prod(target)
    _require(math.prod(target) == op.data.size, "it changes the number of values")
    return [tuple(target)]


def squeeze(op: Op) -> list[Shape]:
    shape = op.data.shape
    axes = {_axis(axis, len(shape)) for axis in op.option("squeezeDims") or ()} or range(len(shape))
    return [tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)]


def expand_dims(op: Op) -> list[Shape]:
    return [_inserted(op.data.shape, numbers(op.inputs[1])[0], 1)]


def transpose(op: Op) -> list[Shape]:
    shape = op.data.shape
    axes = [_axis(axis, len(shape)) for axis in numbers(op.inputs[1])]
    _require(sorted(axes) == list(range(len(shape))), "it does not name each axis once")
    return [tuple(shape[axis] for axis in axes)]


def concatenation(op: Op) -> list[Shape]:
    axis = op.option("axis")
    _require(len({_spliced(x.shape, axis, 0) for x in op.inputs}) == 1, "it has parts that do not fit")
    return [_spliced(op.data.shape, axis, sum(x.shape[axis] for x in op.inputs))]


def pack(op: Op) -> list[Shape]:
    _require(len({x.shape for x in op.inputs}) == 1, "it has parts that do not fit")
    return [_inserted(op.data.shape, op.option("axis"), len(op.inputs))]


def split(op: Op) -> list[Shape]:
    (axis,), count = numbers(op.inputs[0]), op.option("numSplits")
    return _repeated(_spliced(op.data.shape, axis, _divided(op.data.shape[axis], count)), count)


def uneven_split(op: Op) -> list[Shape]:
    sizes, (axis,) = map(numbers, op.inputs[1:])
    rest = op.data.shape[axis] - sum(size for size in sizes if size != -1)
    return [_spliced(op.data.shape, axis, rest if size == -1 else size) for size in sizes]


def unpack(op: Op) -> list[Shape]:
    return _repeated(_spliced(op.data.shape, op.option("axis")), op.data.shape[op.option("axis")])


def strided_index(op: Op) -> tuple[slice | int | None, ...]:
    """Gives the NumPy index that a STRIDED_SLICE stands for, with its ellipsis spelled out."""

    def has(mask: str, place: int) -> bool:
        return bool(op.option(f"{mask}Mask") >> place & 1)

    parts = list(zip(*map(numbers, op.inputs[1:]), strict=True))
    index: list[slice | int | None] = []
    for place, (start, stop, step) in enumerate(parts):
        if has("ellipsis", place):
            named = sum(not has("newAxis", other) for other in range(len(parts)) if other != place)
            index += [slice(None)] * (len(op.data.shape) - named)
        elif has("newAxis", place):
            index.append(None)
        elif has("shrinkAxis", place):
            index.append(0 if has("begin", place) else start)
        else:
            stop += start if op.option("offset") else 0
            index.append(
                slice(None if has("begin", place) else start, None if has("end", place) else stop, step)
            )
    return tuple(index)


def _indexed(shape: Shape, index: Sequence[slice | int | None]) -> Shape:
    rest, sizes = list(shape), []
    for part in index:
        if part is None:
            sizes.append(1)
        elif isinstance(part, slice):
            sizes.append(sliced(rest.pop(0), part)[1])
        else:
            _axis(part, rest.pop(0))
    return *sizes, *rest


def strided_slice(op: Op) -> list[Shape]:
    return [_indexed(op.data.shape, strided_index(op))]


def plain_slice(op: Op) -> list[Shape]:
    parts = zip(*map(numbers, op.inputs[1:]), strict=True)
    return [_indexed(op.data.shape, [slice(start, None if n == -1 else start + n) for start, n in parts])]


def gather(op: Op) -> list[Shape]:
    return [_spliced(op.data.shape, op.option("axis"), *op.inputs[1].shape[op.option("batchDims") :])]


def gather_by_tuples(op: Op) -> list[Shape]:
    *count, depth = op.inputs[1].shape
    return [(*count, *op.data.shape[depth:])]


def embedding(op: Op) -> list[Shape]:
    return [_spliced(op.data.shape, 0, *op.inputs[0].shape)]


def _padding(tensor: Tensor) -> list[int]:
    """Gives the sum of the amounts before and after each axis."""
    pads = numbers(tensor)
    return [before + after for before, after in zip(pads[::2], pads[1::2], strict=True)]


def pad(op: Op) -> list[Shape]:
    return [tuple(size + added for size, added in zip(op.data.shape, _padding(op.inputs[1]), strict=True))]


def tile(op: Op) -> list[Shape]:
    return [tuple(size * times for size, times in zip(op.data.shape, numbers(op.inputs[1]), strict=True))]


def stated(op: Op) -> list[Shape]:
    return [tuple(numbers(op.inputs[op.definition.operands.index("shape")]))]


def depth_to_space(op: Op) -> list[Shape]:
    (batch, height, width, channels), block = op.data.shape, op.option("blockSize")
    return [(batch, height * block, width * block, _divided(channels, block**2))]


def space_to_depth(op: Op) -> list[Shape]:
    (batch, height, width, channels), block = op.data.shape, op.option("blockSize")
    return [(batch, _divided(height, block), _divided(width, block), channels * block**2)]


def batch_blocks(op: Op) -> list[Shape]:
    (batch, *sizes, channels), blocks = op.data.shape, numbers(op.inputs[1])
    axes = zip(sizes, blocks, _padding(op.inputs[2]), strict=True)
    if op.code == "SPACE_TO_BATCH_ND":
        return [
            (batch * math.prod(blocks), *(_divided(n + pads, block) for n, block, pads in axes), channels)
        ]
    return [(_divided(batch, math.prod(blocks)), *(n * block - crops for n, block, crops in axes), channels)]


def one_hot(op: Op) -> list[Shape]:
    return [_inserted(op.inputs[0].shape, op.option("axis"), numbers(op.inputs[1])[0])]


def top_k(op: Op) -> list[Shape]:
    return [_spliced(op.data.shape, -1, numbers(op.inputs[1])[0])] * 2


def suppression(op: Op) -> list[Shape]:
    boxes, scores = (x.shape for x in op.inputs[:2])
    _require(len(scores) == 1 and boxes == (*scores, 4), "its boxes and scores do not match")
    return [(numbers(op.inputs[2])[0],), ()]
