"""A second look at samples that differ: is it the file's fault, or has the reference no one answer?"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from qship import BadInputError
from qship.arrays import Array, same_values
from verify._compare import LARGEST, Comparison
from verify.reference import Reference
from verify.trial import Trial

# How far the reference is shaken, as a share of each value: a few units of the precision's rounding.
ROUNDING = {"fp32": 3e-7, "fp16": 5e-4}
SHAKES = 8
HUGE = 1e31
MARGIN = 3  # Another runtime's rounding is one more draw, which may fall beyond the few that were seen.

Finish = Callable[[], list[Array] | None]
Start = Callable[[list[Array]], Finish]


class Examiner:
    """For one chunk. `through(start, samples)` runs samples as their family does."""

    def __init__(
        self,
        reference: Reference,
        chunk: list[Array],
        expected: list[Array],
        through: Callable[[Start, list[Array]], Finish],
        steps: int,
    ) -> None:
        self._reference, self._chunk, self._expected = reference, chunk, expected
        self._through, self._steps = through, steps
        self.left_out = np.zeros(len(chunk[0]), bool)

    def fair_rows(
        self, trial: Trial, comparison: Comparison, actual: list[Array], is_strict: bool, is_search: bool
    ) -> tuple[list[Array], list[Array], list[Array]]:
        """Inputs, expected and actual outputs, without the samples that nobody can be blamed for."""
        expected, amount = self._expected, ROUNDING.get(trial.judged_as)
        differing = comparison.differing(expected, actual)
        # In a batch, one sample's unusual values may hide what the network does on another's.
        if amount and (is_search or differing.any()) and self._alone is not None:
            expected, actual = self._alone, trial.alone(self._chunk) or actual
            differing = comparison.differing(expected, actual)
        excused = differing & _overflows(expected)
        if amount and not is_strict and not comparison.problem():
            doubtful = np.flatnonzero((differing & ~excused).reshape(-1, self._steps).any(axis=1))
            for sequences in (doubtful[:1], doubtful[1:]):  # One that is the file's fault settles it.
                rows = (sequences[:, None] * self._steps + np.arange(self._steps)).ravel()
                if not len(rows):
                    break
                want, got = ([array[rows] for array in arrays] for arrays in (expected, actual))
                blamed = comparison.differing(want, got, self._spreads(rows, want, amount))
                excused[rows] |= differing[rows] & ~blamed
                if blamed.any():
                    break
        self.left_out |= excused
        inputs, expected, actual = ([x[~excused] for x in each] for each in (self._chunk, expected, actual))
        return inputs, expected, actual

    @cached_property
    def _alone(self) -> list[Array] | None:
        """The outputs one sample at a time, if those differ: `x.max()` looks at the whole batch."""
        if self._steps > 1 or len(self._chunk[0]) == 1 or not self._reference.takes_batches:
            return None
        try:
            alone = self._reference.start_calls(self._chunk)()
        except BadInputError:
            return None
        rows = (
            pair for arrays in zip(alone, self._expected, strict=True) for pair in zip(*arrays, strict=True)
        )
        return None if all(same_values(*pair, tolerance=1e-3) for pair in rows) else alone

    def _spreads(self, rows: Array, want: list[Array], amount: float) -> list[Array]:
        spreads = [np.zeros(array.shape) for array in want]
        for shake in range(SHAKES):
            # In opposite pairs, so that one of each two crosses an edge that is near.
            start = partial(self._reference.start_jittered, amount * (-1) ** shake, shake // 2)
            try:
                shaken = self._through(start, [array[rows] for array in self._chunk])()
            except BadInputError:  # Its own assertion may fail by a hair.
                continue
            for spread, plain, moved in zip(spreads, want, shaken or want, strict=True):
                with np.errstate(invalid="ignore"):
                    change = np.where(moved == plain, 0, np.abs(np.subtract(moved, plain, dtype=np.float64)))
                np.maximum(spread, MARGIN * np.nan_to_num(change, nan=np.inf, posinf=np.inf), out=spread)
        # Which of many near-ties flips is chance, so one that does speaks for its whole output.
        return [x.max(axis=tuple(range(1, x.ndim)), keepdims=True, initial=0) for x in spreads]


def _overflows(expected: list[Array]) -> Array:
    """The samples on which the reference runs out of float32, or nearly. The very lowest values are masks."""
    huge = [(x > HUGE) | ((x < -HUGE) & (x > -LARGEST)) for x in expected]
    return np.any([x.reshape(len(x), -1).any(axis=1) for x in huge], axis=0)
