"""How far a file may be from its reference: |actual - expected| <= atol + rtol * |expected|."""

from dataclasses import dataclass

import numpy as np

from qship.arrays import Array


@dataclass(frozen=True)
class Tolerance:
    atol: float  # For an output whose typical size is 1. It is scaled to each output.
    rtol: float
    min_agreement: float  # The share of moves that must stay the same, near-ties apart.
    mean: float | None = None  # Scaled likewise. Rounding has rare large errors, so their mean is bound too.


TOLERANCES = {
    "fp32": Tolerance(1e-4, 1e-4, 1.0),
    "fp16": Tolerance(2e-2, 1e-2, 0.99),
    "int8-weights": Tolerance(0.25, 0.05, 0.90, mean=0.04),
    "int8": Tolerance(0.5, 0.1, 0.85, mean=0.08),
    "int8-full": Tolerance(0.5, 0.1, 0.85, mean=0.08),
    "int16x8": Tolerance(0.25, 0.05, 0.90, mean=0.04),
}


def without_masks(expected: Array) -> Array:
    """Which values count towards an output's size. Masks such as -1e9 would excuse any error."""
    counted = np.isfinite(expected)
    sizes = np.where(counted, np.abs(expected), 0)
    if (largest := sizes.max(initial=0)) >= 1e3:
        rest = counted & (sizes < 0.99 * largest)
        if rest.any() and sizes[rest].max() < largest / 20:
            return rest
    return counted


def typical_size(expected: Array) -> float:
    """The root mean square."""
    values = expected.astype(np.float64)
    values = values[without_masks(values)]
    return float(np.sqrt(np.mean(values**2))) if values.size else 0.0
