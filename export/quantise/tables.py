"""The large constants that are no layer's weights, such as embedding tables. Each has a scheme too."""

from collections.abc import Iterator, Sequence

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.nibbles import real_values
from export.ir.ops import Trait
from export.ir.qparams import QParams, spacing_of
from export.quantise.blocks import INT4, block_scales, block_size_for
from export.quantise.compensation import INT8, round_plainly
from qship.arrays import Array

_FEWEST_VALUES = 1024  # A smaller constant would hardly pay for its scales and for the ops that widen it.
_SHORTEST_ROW = 8  # A shorter one is not worth a scale of its own.
# The error that any column may have, as a share of what it varies by. Ordinary ones have a third of that.
_WORST_COLUMN = {"int4": 0.35, "int8": 0.1, "float16": 0.1}
_MOST_JUDGED = 2**20


def constant_of(op: Op) -> Tensor | None:
    """A layer's weights, or the table that another op reads."""
    if op.has(Trait.WEIGHTED):
        return op.inputs[1]
    constants = [x for x in op.inputs if x.data is not None and x.dtype == "float32"]
    return max((x for x in constants if x.size >= _FEWEST_VALUES), key=lambda x: x.size, default=None)


def roundable(graph: Graph) -> list[Op]:
    """The ops that take a scheme: the layers, and the readers of tables."""
    return [op for op in graph.ops if constant_of(op)]


def by_constant(graph: Graph) -> dict[Tensor, list[Op]]:
    """Those ops in groups that are rounded together. A table and the head that is tied to it are one."""
    groups: dict[Tensor, list[Op]] = {}
    for op in graph.ops:
        if tensor := constant_of(op):
            groups.setdefault(tensor, []).append(op)
    return groups


def looks_up_rows(op: Op) -> bool:
    """Whether it is an embedding, which picks rows of a matrix by a list of indices."""
    if op.code != "GATHER" or op.option("axis") or op.option("batchDims"):
        return False
    return (len(op.data.shape), len(op.inputs[1].shape)) == (2, 1)


def stored_table(
    readers: Sequence[Op], dtype: str, *, is_exact: bool, is_shown: bool, is_for_micro: bool
) -> Tensor | None:
    """Gives the table in `dtype`, or else in the next wider type that holds it well enough.

    Each column of one that `is_shown` in an output must hold. Of any other, a trial measures the harm.
    Micro has no float16, and a scale for each row only where the rows are gathered.
    """
    table = constant_of(readers[0])
    assert table
    values = table.values
    # Indices, grids, masks and what was rounded before are no better for being nearly right.
    is_exact = is_exact or not np.isfinite(values).all() or _is_on_a_grid(values)
    is_embedding = all(map(looks_up_rows, readers))

    def candidates() -> Iterator[Tensor | None]:
        if dtype != "float16" and np.isfinite(values).all():
            if dtype == "int4" and is_embedding and not is_exact:
                yield _in_blocks(values)
            if is_exact:
                yield QParams.holding("int8", values).constant(values)
            if is_embedding or not is_for_micro:
                yield _by_row(values)
            yield QParams.covering("int8", float(values.min()), float(values.max())).constant(values)
        if not is_for_micro:
            yield constant(values, "float16") if np.isinf(values).any() else in_float16(values)

    def holds(stored: Tensor) -> bool:
        return (
            _holds_exactly(stored, values) if is_exact else not is_shown or _holds_each_column(stored, values)
        )

    with np.errstate(over="ignore"):
        return next((stored for stored in candidates() if stored and holds(stored)), None)


def in_float16(values: Array) -> Tensor | None:
    with np.errstate(over="ignore"):
        halves = constant(values, "float16")
    return halves if np.isfinite(halves.values).all() else None


def _is_on_a_grid(values: Array) -> bool:
    halves = values.ravel()[:: max(1, values.size // 4096)].astype(np.float64) * 2
    return spacing_of(values) is not None or bool(halves.any() and (halves == np.rint(halves)).all())


def _in_blocks(rows: Array) -> Tensor | None:
    if not (size := block_size_for(rows.shape[1])) or (scales := block_scales(rows, size)) is None:
        return None
    return Tensor(rows.shape, "int4", round_plainly(rows, scales, INT4), quantisation=Quantisation(scales))


def _by_row(values: Array) -> Tensor | None:
    axis = next(axis for axis, size in enumerate(values.shape) if size > 1)
    rows = values.reshape(values.shape[axis], -1)
    if rows.shape[1] < _SHORTEST_ROW:
        return None
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    scales = np.where(largest > 1e-30, largest / INT8[1], 1).astype(np.float32)
    data = round_plainly(rows, scales[:, None]).reshape(values.shape)
    return Tensor(values.shape, "int8", data, quantisation=Quantisation(scales, axis=axis))


def _holds_exactly(stored: Tensor, values: Array) -> bool:
    """Whole numbers must come back whole. A learned scale comes back within float32's own rounding."""
    real = real_values(stored)
    is_whole = (values == np.rint(values)).all()
    return bool(np.array_equal(real, values) if is_whole else np.allclose(real, values, rtol=2e-6, atol=0))


def _holds_each_column(stored: Tensor, values: Array) -> bool:
    """A table of features has columns of different scales, and some carry an offset."""
    width = values.shape[-1] if values.size >= _SHORTEST_ROW * values.shape[-1] else 1
    every = max(1, values.size // _MOST_JUDGED)
    real, wanted = (x.reshape(-1, width)[::every].astype(np.float64) for x in (real_values(stored), values))
    usual, errors = np.median(wanted, axis=0), np.abs(real - wanted).mean(axis=0)
    variation = np.where(np.ptp(wanted, axis=0) > 0, np.abs(wanted - usual).mean(axis=0), np.abs(usual))
    return bool((errors <= _WORST_COLUMN[stored.dtype] * variation).all())
