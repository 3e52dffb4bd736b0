"""One tensor of weights in int8, for all the layers that use it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from export.ir.graph import Op, Quantisation, Tensor
from export.ir.qparams import spacing_of
from export.quantise.compensation import LARGEST_WEIGHT, round_cancelling, round_compensating, round_plainly
from qship.arrays import Array

_MOST_COMPENSATED = 2**24  # Weights of one layer. More would take minutes, and errors average out by then.
_UNEVEN_ROWS = 4


@dataclass(frozen=True, eq=False)
class Rounded:
    weights: Tensor
    shift: Array | float = 0.0  # For the bias: the mean error of the rounding.

    def rows(self, op: Op) -> Array:
        """The real values that the file will hold, laid out as by `rows_of`."""
        rows, grid = _as_rows(self.weights, op).astype(np.float32), self.weights.quantisation
        return rows * grid.scale[:, None] if grid else rows


def rows_of(op: Op) -> Array:
    """The weights, with a row for each output channel."""
    return _as_rows(op.inputs[1], op)


def _as_rows(weights: Tensor, op: Op) -> Array:
    moved = np.moveaxis(weights.values, op.definition.channel_axis, 0)
    return moved.reshape(len(moved), -1)


def exact_steps(rows: Array, by_row: bool) -> Array | None:
    """Where the weights lie on a grid already, as 0/1 matrices and those quantised in training do."""
    if (step := _exact_step(rows)) is not None:
        return np.full(len(rows), step or 1, np.float32)
    steps = []
    for row in rows if by_row else ():
        if (step := _exact_step(row)) is None:
            return None
        steps.append(step)
    return np.array([step or max(steps) for step in steps], np.float32) if steps else None


def _exact_step(weights: Array) -> float | None:
    if not (spacing := spacing_of(weights)):
        return spacing
    # Training may use -128, which TFLite's kernels may not. Such a weight moves by one step.
    below, above = round(-float(weights.min()) / spacing), round(float(weights.max()) / spacing)
    if (count := max(below - (below == LARGEST_WEIGHT + 1), above)) > LARGEST_WEIGHT:
        return None
    return spacing / 2 ** math.floor(math.log2(LARGEST_WEIGHT / count))


def has_uneven_rows(op: Op, is_last: bool) -> bool:
    """Inside a network a few weak rows hardly count. In the last layer each is an answer."""
    largest = _largest(rows_of(op))
    weak = largest[largest > 0].min(initial=np.inf) if is_last else np.median(largest)
    return bool(largest.max() > _UNEVEN_ROWS * weak)


def _largest(rows: Array) -> Array:
    return np.maximum(rows.max(axis=1), -rows.min(axis=1))


def round_weights(
    uses: Sequence[tuple[Op, list[Array]]], per_channel: bool, bias_unit: float = math.inf
) -> Rounded:
    """`uses` are the layers, and inputs of each if they are known. `bias_unit` times a
    row's step must hold its bias."""
    op = uses[0][0]
    rows, axis = rows_of(op), op.definition.channel_axis
    exact, largest = exact_steps(rows, per_channel), _largest(rows)
    biases = np.max([np.abs(layer.inputs[-1].values) for layer, _ in uses], axis=0)
    steps = np.maximum(largest / LARGEST_WEIGHT, largest.max() * 1e-8) if exact is None else exact
    steps = np.maximum(steps, biases / bias_unit).astype(np.float32)
    steps = steps if per_channel else np.full_like(steps, steps.max())
    shift: Array | float = 0.0
    if exact is None and uses[0][1] and op.code != "TRANSPOSE_CONV" and rows.size <= _MOST_COMPENSATED:
        whole, shift = round_compensating(uses, rows, steps)
    elif exact is None and not uses[0][1]:
        whole = round_cancelling(rows, steps, 1 if op.code == "DEPTHWISE_CONV_2D" else op.inputs[1].shape[-1])
    else:
        whole = round_plainly(rows, steps)
    shape = op.inputs[1].shape
    data = np.moveaxis(whole.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)
    one_step = not per_channel or (op.code == "FULLY_CONNECTED" and (steps == steps[0]).all())
    grid = Quantisation(steps[:1]) if one_step else Quantisation(steps, axis=axis)
    return Rounded(Tensor(shape, "int8", data, quantisation=grid), shift)
