"""How far a file of each precision may be from its reference."""

from dataclasses import dataclass

import numpy as np

from qship.arrays import Array

ULPS = 2.0**-21  # Four units in the last place of a float32, as a share of its value.


@dataclass(frozen=True)
class Tolerance:
    """A value passes if |actual - expected| <= atol * (the output's size) + rtol * |expected|."""

    atol: float
    rtol: float
    min_agreement: float  # The share of decisions that must stay the same, near-ties apart.
    variation: float  # The error, as a share of what the output varies by from sample to sample.
    strays: float = 0.0  # The share of values that may be beyond atol and rtol.
    mean: float | None = None  # The mean error, as a share of the output's size.


TOLERANCES = {
    "fp32": Tolerance(1e-4, 1e-4, 1.0, variation=0.01),
    "fp16": Tolerance(2e-2, 1e-2, 0.99, variation=0.1, strays=1e-5),
    "int8-weights": Tolerance(0.25, 0.05, 0.90, variation=0.25, strays=1e-3, mean=0.04),
    "int8-dynamic": Tolerance(0.5, 0.1, 0.85, variation=0.25, strays=1e-3, mean=0.08),
    "int4-weights": Tolerance(0.75, 0.1, 0.85, variation=0.25, strays=1e-3, mean=0.15),
    "int8": Tolerance(0.5, 0.1, 0.85, variation=0.25, strays=1e-3, mean=0.08),
    "int8-full": Tolerance(0.5, 0.1, 0.85, variation=0.25, strays=1e-3, mean=0.08),
    "int16x8": Tolerance(0.25, 0.05, 0.90, variation=0.25, strays=1e-3, mean=0.04),
}


def without_masks(expected: Array) -> Array:
    """Which values count towards an output's size. Masks such as -1e9 would excuse any error."""
    counted = np.isfinite(expected)
    if (lowest := expected.min(initial=0, where=counted)) <= -1e3:
        rest = counted & (expected > 0.99 * lowest)
        if rest.any() and np.abs(expected).max(initial=0, where=rest) < -lowest / 20:
            return rest
    return counted


def typical_size(expected: Array) -> float:
    """Give the root mean square of the values, without their masks."""
    values = expected.astype(np.float64)
    values = values[without_masks(values)]
    return float(np.sqrt(np.mean(values**2))) if values.size else 0.0
