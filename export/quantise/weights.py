"""One layer's weights in int8."""

from dataclasses import dataclass

import numpy as np

from export.ir.graph import WEIGHTED, Op, Quantisation, Tensor
from export.quantise.calibration import patches
from export.quantise.grids import HIGHEST, LARGEST_HESSIAN, exact_grid, round_weights
from qship.arrays import Array


@dataclass(frozen=True)
class RoundedLayer:
    weights: Tensor
    bias: Array  # Corrected for the mean error of the rounding.


def round_layer(op: Op, seen: Array | None, per_channel: bool, input_step: float = 0) -> RoundedLayer:
    """`seen` holds inputs of the layer. Without them, rounding is plain."""
    weights, bias, axis = op.inputs[1].values, op.inputs[-1].values, WEIGHTED[op.code][1]
    moved = np.moveaxis(weights, axis, 0)
    rows = moved.reshape(len(moved), -1)
    if exact := exact_grid(rows):
        steps, seen = np.repeat(exact.scale, len(rows)), None
    else:
        largest = np.abs(rows).max(axis=1)
        # The bias must fit int32 in units of input step times weight step.
        least = np.maximum(np.abs(bias) / (input_step * 2**30) if input_step else 0, largest.max() * 1e-8)
        steps = np.maximum(largest / HIGHEST, least).astype(np.float32)
        steps = steps if per_channel else np.full_like(steps, steps.max())
    if seen is None or op.code == "TRANSPOSE_CONV" or rows.shape[1] > LARGEST_HESSIAN:
        whole = round_weights(rows, steps, None)
    else:
        whole, bias = _compensated(op, rows, steps, bias, seen)
    data = np.moveaxis(whole.reshape(moved.shape), 0, axis).astype(np.int8)
    grid = Quantisation(steps, axis=axis) if per_channel else Quantisation(steps[:1])
    return RoundedLayer(Tensor(weights.shape, "int8", data, quantisation=grid), bias)


def _compensated(op: Op, rows: Array, steps: Array, bias: Array, seen: Array) -> tuple[Array, Array]:
    """Rows that read the same channels share a Hessian. It is centred, as the bias takes the mean."""
    channels = 1 if op.code == "FULLY_CONNECTED" else seen.shape[-1]
    per_group = {"DEPTHWISE_CONV_2D": 1, "CONV_2D": op.inputs[1].shape[-1]}.get(op.code, 1)
    groups, columns = channels // per_group, rows.shape[1]
    products, sums, count = np.zeros((groups, columns, columns), np.float32), np.zeros((groups, columns)), 0
    for batch in patches(op, seen):
        x = (
            batch.reshape(len(batch), -1, groups, per_group)
            .transpose(2, 0, 1, 3)
            .reshape(groups, len(batch), columns)
        )
        products += x.transpose(0, 2, 1) @ x
        sums, count = sums + x.sum(axis=1), count + len(batch)
    whole, shifts = [], []
    for part, step, product, mean in zip(
        np.split(rows, groups), np.split(steps, groups), products, sums / count, strict=True
    ):
        # Few samples leave directions unseen, which a share of the diagonal guards.
        hessian = product / count - 0.99 * np.outer(mean, mean)
        hessian[np.diag_indices(columns)] *= 1 + 0.02 * min(columns / count, 50)
        whole.append(round_weights(part, step, hessian))
        shifts.append((part - whole[-1] * step[:, None]) @ mean)
    return np.concatenate(whole), (bias + np.concatenate(shifts)).astype(np.float32)
