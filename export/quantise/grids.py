"""Choosing int8 grids, and rounding weights onto them."""

import numpy as np

from export.ir.graph import Quantisation
from qship.arrays import Array

LOWEST, HIGHEST = -128, 127
LARGEST_HESSIAN = 4608  # Columns. Beyond a 3x3 conv on 512 channels, compensation takes minutes.
_BLOCK = 128


def exact_grid(values: Array, headroom: float = 1) -> Quantisation | None:
    """A power-of-two grid that holds every value exactly, as for planes, counts and 0/1 matrices."""
    largest = float(np.abs(values).max(initial=0)) * headroom
    step = 2.0 ** np.ceil(np.log2(largest / HIGHEST)) if largest else 1.0
    return (
        None
        if (values.ravel()[:512] % step).any() or (values % step).any()
        else Quantisation(np.array([step], np.float32))
    )


def activation_grid(values: Array) -> Quantisation:
    """The whole range seen. Clipping it lowers the mean error a little, and raises the largest a lot."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    step = (high - low) / (HIGHEST - LOWEST) or 1.0
    return Quantisation(np.array([step], np.float32), int(np.rint(LOWEST - low / step)))


def round_weights(rows: Array, steps: Array, hessian: Array | None) -> Array:
    """Rows of weights as whole steps. With a Hessian, this is GPTQ (Frantar et al., 2022).

    Columns are rounded one at a time, and each one's error is made up for by those still to come, as
    far as their inputs are correlated with its input.
    """
    scaled = rows / steps[:, None]
    if hessian is None or not hessian.any():
        return np.clip(np.rint(scaled), -HIGHEST, HIGHEST)
    order = np.argsort(-np.diag(hessian), kind="stable")  # The strongest inputs get the most help.
    damped = hessian[np.ix_(order, order)].astype(np.float64)
    damped[np.diag_indices_from(damped)] += 0.003 * np.diag(damped).mean()
    # With H = U U^T and U upper triangular, column j should be rounded from w_j + sum_i<j e_i U_ij / U_jj.
    factor = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    factor /= np.diag(factor).copy()
    wanted = scaled[:, order].T.astype(np.float64)
    rounded, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for start in range(0, len(wanted), _BLOCK):
        block = slice(start, start + _BLOCK)
        owed = factor[:start, block].T @ errors[:start]
        for column in range(start, min(start + _BLOCK, len(wanted))):
            target = (
                wanted[column] + owed[column - start] + factor[start:column, column] @ errors[start:column]
            )
            rounded[column] = np.clip(np.rint(target), -HIGHEST, HIGHEST)
            errors[column] = wanted[column] - rounded[column]
    return rounded.T[:, np.argsort(order)]
