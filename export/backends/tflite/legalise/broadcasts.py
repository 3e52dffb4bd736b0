"""Broadcasts to a size that varies, as sums with zeros. Micro's BROADCAST_TO takes only a constant shape."""

from collections import Counter
from functools import cache

import numpy as np

from export.ir.builder import rebuild
from export.ir.graph import Graph, Op, Tensor
from export.ir.sizes import Size
from export.lowering.arithmetic import add, unary
from export.lowering.movement import take_ranges, with_size
from export.lowering.value import Builder, Value


def spell_out_broadcasts(graph: Graph) -> Counter[str]:
    """The zeros are cut from an input, so it acts where each size is a multiple of a dimension."""
    g = Builder(graph)
    axes = {size: (x, axis) for x in graph.inputs.values() for axis, size in enumerate(x.shape)}

    def divisor(size: int) -> int | None:
        whole = (dim for dim in axes if isinstance(dim, Size) and size % dim == 0)
        return next((dim for dim in whole if not isinstance(size // dim, Size)), None)

    @cache
    def zeros(size: int, dtype: str) -> Value:
        dim = divisor(size)
        assert dim
        x, axis = axes[dim]
        whole = g.value(g.converted(x, "float32"))
        cells = take_ranges(whole, {other: range(1) for other in range(whole.ndim) if other != axis})
        column = unary("ZEROS_LIKE", cells.reshape([dim, 1]))
        return (column if size is dim else add(column, np.zeros(size // dim))).typed(dtype)

    def replacement(op: Op) -> list[Tensor] | None:
        if op.code != "BROADCAST_TO":
            return None
        x, shape = g.value(op.data), op.output.shape
        added = {axis: size for axis, size in enumerate(shape) if size != x.shape[axis]}
        if not all(divisor(size) for size in added.values() if isinstance(size, Size)):
            return None
        dtype = "float32" if x.is_float else "int32"
        for axis, size in added.items():
            line = zeros(size, dtype) if isinstance(size, Size) else np.zeros(size, dtype)
            x = add(x, line.reshape(with_size([1] * len(shape), axis, size)))
        return [x.plain(op.output.dtype)]

    return rebuild(g, replacement) if graph.dims else Counter()
