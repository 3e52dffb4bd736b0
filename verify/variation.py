"""A rounded file's error against what each slice of an output varies by, summed in constant memory."""

import math
from dataclasses import dataclass

import numpy as np

from qship.arrays import Array
from verify.profile import MANY, Profile
from verify.slices import Slicing
from verify.tolerance import ULPS

ENOUGH = 32  # More samples than this narrow no limit, since some of many slices are always weaker.
UNSEEN = 1e-3  # Of the highest peak: an error in a probability that nobody would notice.
FEW_EVENTS = 4  # Fewer values than this do not show how large a slice is.
MILLIONS = 500_000  # Among so many values, each slice is forgiven its worst one.


@dataclass(frozen=True)
class Shares:
    """For each slice, its error as a share of what it varies by."""

    slicing: Slicing
    of_peaks: bool  # Otherwise it is of the background.
    values: Array
    slack: Array | float  # How many times the usual limit the worst of these slices may reach by chance.
    errors: Array
    variations: Array
    events: Array  # How many of its values stir. Infinite if it has a floor to be judged by.


class Variation:
    """The background is summed without the peaks, and the peaks with each value weighed by its height."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._count = profile, 0
        self._sums = {cut: np.zeros(()) for cut in profile.slicings}
        self._largest = dict(self._sums)

    def add(self, want: Array, got: Array) -> None:
        profile, self._count = self._profile, self._count + want.size
        with np.errstate(invalid="ignore"):
            errors = np.abs(np.subtract(got, want, dtype=np.float64)) - ULPS * np.abs(want)
        errors -= UNSEEN * profile.loudest * profile.probabilities
        errors = np.where(profile.is_masked(want), 0, errors.clip(min=0)) ** 2
        moves = np.square(profile.deviations(want), dtype=np.float64)
        # The file's own peaks count too, since it may fire where the reference does not.
        heights = np.where(
            errors > 0, np.maximum(moves, np.square(profile.deviations(got), dtype=float)), moves
        )
        weighed, squared, stirs = heights * errors, heights**2, moves > 0
        for cut, edge in profile.backgrounds.items():
            is_calm = (moves < edge**2) & stirs
            terms = (
                np.minimum(errors, edge**2) * is_calm,
                moves * is_calm,
                is_calm,
                weighed,
                squared,
                heights,
                stirs,
            )
            self._sums[cut] = self._sums[cut] + np.stack([cut.sum(x) for x in terms])
            self._largest[cut] = np.maximum(self._largest[cut], [cut.max(x) for x in (weighed, squared)])

    def shares(self) -> list[Shares]:
        found = []
        for cut, floor in self._profile.floors.items():
            errors, moves, calm, weighed, squared, heights, events = self._sums[cut].reshape(7, -1)
            worst, highest = self._largest[cut].reshape(2, -1)
            calm, least = np.where(calm >= FEW_EVENTS, calm, np.inf), floor.ravel() ** 2
            chance, heights = math.sqrt(2 * math.log(cut.count)), heights + 1e-300
            if self._count >= MILLIONS:
                weighed = (weighed - worst).clip(min=0)
            peaks = np.clip(squared / (highest + 1e-300), 1, ENOUGH)  # How many values the sum rests on.
            # Of many slices that rest, some have stirred only once or twice, and by next to nothing.
            fewest = np.where(events > 0, FEW_EVENTS if cut.count >= MANY else 1, least == 0)
            for of_peaks, error, variation, slack in (
                (True, weighed / heights, squared / heights, 1 + (1 + chance) / np.sqrt(peaks)),
                (False, errors / calm, moves / calm, 1 + chance / np.sqrt(calm.clip(max=ENOUGH))),
            ):
                error, variation = np.sqrt(error), np.sqrt(np.maximum(variation, least))
                is_live = (variation > 0) & (events >= fewest)
                values = np.divide(error, variation, out=np.zeros_like(error), where=is_live)
                found.append(
                    Shares(
                        cut, of_peaks, values, slack, error, variation, np.where(least > 0, np.inf, events)
                    )
                )
        return found
