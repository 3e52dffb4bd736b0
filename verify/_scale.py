"""How large an output is over a family of samples, as a whole and column by column."""

import numpy as np

from qship.arrays import Array
from verify.tolerance import without_masks

# Columns within this factor of the whole share its scale. By chance one of several is often that small.
ALIKE = 4
FEWEST_ROWS = 8


class Scale:
    def __init__(self, floor: float = 0.0) -> None:
        self._floor = floor
        # For each column: values, zeros, their sum and their squares' sum.
        self._totals: Array = np.zeros(())
        self._peaks: Array = np.zeros(())
        self._are_shares = True

    def add(self, expected: Array) -> None:
        """Columns lie along the last axis. A picture has none."""
        width = max(1, expected.shape[-1]) if 2 <= expected.ndim <= 4 else 1
        rows = expected.reshape(-1, width).astype(np.float64)
        counted = without_masks(rows)
        values = np.where(counted, rows, 0)
        parts = counted, counted & (values == 0), values, values**2
        self._totals = self._totals + np.array([part.sum(axis=0) for part in parts])
        self._peaks = np.maximum(self._peaks, np.abs(values).max(axis=0, initial=0))
        self._are_shares &= bool(values.min(initial=0) >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-3))

    @property
    def whole(self) -> float:
        """The root mean square."""
        count, _, _, squares = self._totals.sum(axis=1)
        return max(self._floor, float(np.sqrt(squares / max(count, 1))))

    @property
    def columns(self) -> Array:
        count, _, _, squares = self._totals
        # A column that is rarely large, as a detector's is, matters where it is large.
        own = np.maximum(ALIKE * np.sqrt(squares / np.maximum(count, 1)), self._peaks)
        return np.where(self._stand_alone, own.clip(self._floor, self.whole), self.whole)

    @property
    def deviations(self) -> Array:
        """How much each column moves. Infinite where that says nothing."""
        _, _, sums, squares = self._totals / np.maximum(self._totals[0], 1)
        deviations = np.sqrt(np.maximum(squares - sums**2, 0))
        return np.where(self._stand_alone & (deviations > 1e-6 * np.abs(sums)), deviations, np.inf)

    @property
    def _stand_alone(self) -> Array:
        """Probabilities mean something only beside each other, and a rare feature has no size of its own."""
        count, zeros, _, _ = self._totals
        return (count >= FEWEST_ROWS) & (zeros < count / 2) & (not self._are_shares)
