"""GPTQ (Frantar et al., 2022): each weight's rounding error is made up for by the others in its row."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from export.ir.graph import Op
from export.ir.window import Window
from qship.arrays import Array

INT8 = -127, 127  # TFLite's kernels may not take -128.
Limits = tuple[int, int]
_WIDEST = 2560  # So many columns are compensated together. Memory grows with the square of that.
_ROWS_AT_ONCE, _COLUMNS_AT_ONCE = 2048, 128
_MOST_PATCHES, _PATCHES_AT_ONCE = 60_000, 2048


def round_plainly(rows: Array, steps: Array, limits: Limits = INT8) -> Array:
    """`steps` has a column for each of a row's equal blocks, here and below."""
    whole = np.empty(rows.shape, np.int8)
    for part in _row_blocks(len(rows)):
        whole[part] = np.rint(rows[part] / _spread(steps[part], rows)).clip(*limits)
    return whole


def round_cancelling(rows: Array, steps: Array, channels: int, limits: Limits = INT8) -> Array:
    """Needs no samples, as in SQuant (Guo et al., 2022). Neighbouring inputs are alike, so the errors of
    each block, kernel or else row are made to add up to 0. The weights nearest to a tie give way."""
    whole = round_plainly(rows, steps, limits)
    for part in _row_blocks(len(rows)):
        rounded, errors = whole[part], rows[part] / _spread(steps[part], rows) - whole[part]
        if steps.shape[1] > 1:
            rounded, errors = (x.reshape(len(x), steps.shape[1], -1) for x in (rounded, errors))
        elif 1 < channels < rows.shape[1]:
            rounded, errors = (x.reshape(len(x), -1, channels).swapaxes(1, 2) for x in (rounded, errors))
        owed = np.rint(errors.sum(axis=-1, keepdims=True))
        sign = np.sign(owed).astype(np.int8)
        order = np.argsort(-errors * sign, axis=-1)[..., : int(np.abs(owed).max())]
        moves = sign * (np.arange(order.shape[-1]) < np.abs(owed))
        moved = np.take_along_axis(rounded, order, axis=-1).astype(np.int16) + moves
        np.put_along_axis(rounded, order, moved.clip(*limits), axis=-1)
    return whole


def round_compensating(
    uses: Sequence[tuple[Op, list[Array]]], rows: Array, steps: Array, limits: Limits = INT8
) -> tuple[Array, Array]:
    """`uses` are the layers with these weights, and inputs of each. Also gives the mean error of each row."""
    op = uses[0][0]
    width = 1 if op.code == "DEPTHWISE_CONV_2D" else op.inputs[1].shape[-1]
    groups = 1 if op.code == "FULLY_CONNECTED" else op.data.shape[-1] // width
    by_channel, each_step = (
        x.reshape(groups, len(rows) // groups, -1, width) for x in (rows, _spread(steps, rows))
    )
    whole, shifts = np.empty(by_channel.shape, np.int8), np.zeros(by_channel.shape[:2])
    pieces = math.ceil(rows.shape[1] / _WIDEST)
    for start in range(0, width, size := math.ceil(width / pieces)):
        channels = slice(start, start + size)
        hessians, means = _moments(uses, groups, channels)
        for group in range(groups):
            order, factor = _factorised(hessians[group])
            for part in _row_blocks(len(rows) // groups):
                weights = by_channel[group, part, :, channels]
                wanted = weights.reshape(len(weights), -1)
                step = each_step[group, part, :, channels].reshape(wanted.shape)
                rounded = _rounded_in_turn(wanted[:, order], step[:, order], factor, limits)
                rounded = rounded[:, np.argsort(order)]
                whole[group, part, :, channels] = rounded.reshape(weights.shape)
                shifts[group, part] += (wanted - rounded * step) @ means[group]
    return whole.reshape(rows.shape), shifts.ravel()


def _spread(steps: Array, rows: Array) -> Array:
    """Gives the step of each weight."""
    count, blocks = steps.shape
    return np.broadcast_to(steps[..., None], (count, blocks, rows.shape[1] // blocks)).reshape(count, -1)


def _row_blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE))


def _moments(uses: Sequence[tuple[Op, list[Array]]], groups: int, channels: slice) -> tuple[Array, Array]:
    """Rows that read the same channels share a Hessian. It is centred, as the bias takes the mean."""
    products: Array = np.zeros(())
    sums, count = np.zeros(()), 0
    for op, kept in uses:
        for x in _patches(op, kept, groups, channels, max(1, _MOST_PATCHES // len(uses))):
            product = x.transpose(0, 2, 1) @ x
            products = np.add(products, product, out=product)
            sums, count = sums + x.sum(axis=1), count + x.shape[1]
    means, columns = (sums / count).astype(np.float32), products.shape[1]
    products /= count
    products -= 0.99 * means[:, :, None] * means[:, None]
    # Few samples leave directions unseen, which a share of the diagonal guards.
    diagonal = np.arange(columns)
    products[:, diagonal, diagonal] *= 1 + 0.02 * min(columns / count, 50)
    return products, means


def _patches(op: Op, kept: list[Array], groups: int, channels: slice, most: int) -> Iterator[Array]:
    """The vectors that rows of weights are multiplied with, as (group, some thousand, columns)."""
    if op.code == "FULLY_CONNECTED":
        rows = np.concatenate([x.reshape(-1, op.inputs[1].shape[1])[:most, channels] for x in kept])
        yield rows[None, :most]
        return
    for _, alike in itertools.groupby(kept, key=lambda x: x.shape[1:]):  # Sizes may vary between samples.
        seen = np.concatenate(list(alike))
        images = seen.reshape(-1, *seen.shape[-3:-1], groups, seen.shape[-1] // groups)[..., channels]
        y, x = map(partial(Window.of, op), "HW", images.shape[1:3], op.inputs[1].shape[1:3])
        at_once = max(1, _PATCHES_AT_ONCE // (y.steps * x.steps))
        for start in range(0, len(images), at_once):
            pads = [(0, 0), (y.before, y.after), (x.before, x.after), (0, 0), (0, 0)]
            padded = np.pad(images[start : start + at_once], pads)
            views = np.lib.stride_tricks.sliding_window_view(padded, (y.span, x.span), axis=(1, 2))
            views = views[:, :: y.stride, :: x.stride, ..., :: y.dilation, :: x.dilation]
            yield views.transpose(3, 0, 1, 2, 5, 6, 4).reshape(groups, -1, math.prod(views.shape[4:]))
            if (most := most - math.prod(views.shape[:3])) <= 0:
                return


def _factorised(hessian: Array) -> tuple[Array, Array]:
    """The order of the columns, and U with H = U U^T, upper triangular, over its diagonal."""
    order = np.argsort(-np.diag(hessian), kind="stable")  # The strongest inputs get the most help.
    backwards = hessian[np.ix_(order[::-1], order[::-1])]
    backwards[np.diag_indices_from(backwards)] += 0.003 * np.diag(backwards).mean()
    try:
        factor = np.linalg.cholesky(backwards)[::-1, ::-1]
    except np.linalg.LinAlgError:  # The inputs never vary.
        return order, np.eye(len(order), dtype=np.float32)
    return order, np.ascontiguousarray(np.nan_to_num(factor / np.diag(factor)).T)


def _rounded_in_turn(rows: Array, steps: Array, factor: Array, limits: Limits) -> Array:
    """Column j is rounded from w_j + sum_i<j e_i U_ij / U_jj. `factor` holds that with j first."""
    wanted, steps = (np.ascontiguousarray(x.T, np.float32) for x in (rows, steps))
    rounded, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for start in range(0, len(wanted), _COLUMNS_AT_ONCE):
        block = slice(start, start + _COLUMNS_AT_ONCE)
        owed = wanted[block] + factor[block, :start] @ errors[:start]
        for column, target in enumerate(owed, start):
            target += factor[column, start:column] @ errors[start:column]
            rounded[column] = np.maximum(np.minimum(np.rint(target / steps[column]), limits[1]), limits[0])
            errors[column] = wanted[column] - rounded[column] * steps[column]
    return rounded.T
