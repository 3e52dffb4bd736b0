"""What one of the reference's outputs is like, learnt from the first samples of a family."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np

from qship.arrays import Array
from verify.slices import Slicing, slicings
from verify.tolerance import without_masks

Kind = Literal["labels", "classes", "probabilities", "embedding", "values"]

MASK = -9000  # Networks rule a choice out with -1e4 or less.
ALIKE = 4  # By chance, one of several slices is often this many times smaller than the whole.
FEWEST_VALUES = 8  # A slice with fewer has no size of its own.
MANY = 16  # Along an axis of so many slices, one is a unit among others rather than a quantity of its own.
WIDE = 32  # A vector of so many values may be an embedding.
QUIET = 0.04  # Beside a peak, a background that varies by less than this share of it cannot matter.


def as_rows(stack: Array, axes: tuple[int, ...]) -> Array:
    """Make a sample of each position along these axes of an output, and leave the axes with size 1.

    Outputs of different sizes then share one profile, which broadcasts against each of them.
    """
    shape = [1 if axis in axes else size for axis, size in enumerate(stack.shape[1:])]
    moved = np.moveaxis(stack, [axis + 1 for axis in axes], range(1, len(axes) + 1))
    return moved.reshape(math.prod(moved.shape[: len(axes) + 1]), *shape)


class Profile:
    def __init__(
        self, pilot: Array, probabilities: Callable[[], Array], scrambled: Callable[[], Array | None]
    ) -> None:
        """`pilot` stacks the output of some samples. The functions run the reference, so they wait for need.

        `probabilities` marks the elements that come from a sigmoid or a softmax. `scrambled` stacks the
        output for pictures whose pixels are shuffled, if the model takes pictures.
        """
        self._probabilities, self._scrambled = probabilities, scrambled
        pilot = pilot if pilot.size else np.zeros((len(pilot), 1), pilot.dtype)
        self.is_float, self.slicings = pilot.dtype.kind == "f", slicings(pilot.shape[1:])
        self._pilot = pilot if self.is_float else pilot.astype(np.float64)
        self.whole, self._is_always_low = self.slicings[0], (pilot < MASK).all(axis=0)
        # The median, since a mean would follow a rare peak.
        known = self._pilot if len(pilot) > 2 else self._pilot[:1]
        halves = np.where(self.is_masked(known), 0, known)
        halves /= 2  # The sum of two masks may overflow.
        self.centre = 2 * np.median(halves, axis=0, overwrite_input=True)
        counted = without_masks(self._pilot)
        self._values = self._pilot if counted.all() else np.where(counted, self._pilot, 0)
        self.size = self.whole.rms(self._values).item() / math.sqrt(counted.mean() or 1)

    def release(self) -> None:
        """Once a family is measured, give up all that is as large as an output and that no verdict needs."""
        for name in (
            "_pilot",
            "_values",
            "_probabilities",
            "_scrambled",
            "centre",
            "sizes",
            "least_variations",
        ):
            vars(self).pop(name, None)

    def is_masked(self, values: Array) -> Array:
        return ~np.isfinite(values) | ((values < MASK) & ~self._is_always_low)

    def deviations(self, values: Array) -> Array:
        deviations = values - self.centre
        deviations[self.is_masked(values)] = 0
        return deviations

    @cached_property
    def peak_size(self) -> float:
        """The root mean square of normal values, and about the height of the peaks where those are rare."""
        squares = np.square(self._values, dtype=np.float64)
        return max(self.size, math.sqrt(np.vdot(squares, squares) / (3 * squares.sum() or 1)))

    @cached_property
    def sizes(self) -> Array:
        """For each element, the size of the smallest slice that holds it."""
        values, zeros = np.abs(self._values), self._values == 0
        own = {cut: np.maximum(ALIKE * cut.rms(values), cut.max(values)) for cut in self.slicings[1:]}
        return self._least({cut: x * (cut.mean(zeros) < 0.5) for cut, x in own.items()}, self.size)

    def _least(self, amounts: dict[Slicing, Array], whole: float) -> Array:
        """A slice with few values, or with an amount of 0, has none of its own."""
        least = np.asarray(whole, np.float32)
        for cut, own in amounts.items():
            if self._pilot.size >= FEWEST_VALUES * cut.count:
                least = np.minimum(least, np.where(own > 0, own, np.inf), dtype=np.float32)
        return np.asarray(least)

    @cached_property
    def variations(self) -> dict[Slicing, Array]:
        """What each slice varies by from sample to sample, as a root mean square."""
        deviations = self.deviations(self._pilot)
        return {cut: cut.rms(deviations) for cut in self.slicings}

    @cached_property
    def least_variations(self) -> Array:
        """For each element, the least that a slice which holds it varies by. Infinite if nothing varies."""
        return self._least(self.variations, self.variations[self.whole].item() or np.inf)

    @cached_property
    def safe_error(self) -> float:
        """An error of up to this leaves every slice most of what it varies by."""
        return float(self.least_variations.min()) / 10

    @cached_property
    def probabilities(self) -> Array:
        """Finding them costs a run, which an output with no slice between 0 and 1 is spared."""
        outside = (self._pilot < 0) | (self._pilot > 1)
        if all(cut.max(outside).all() for cut in self.slicings) or not self.is_float:
            return np.zeros_like(outside[:1])
        return (self._probabilities() | (self.class_axis is not None)) & ~outside.any(axis=0, keepdims=True)

    @cached_property
    def class_axis(self) -> int | None:
        """The axis of a stack along which the values are probabilities that add up to 1."""
        axes = (cut.axes[0] + 1 for cut in self.slicings[1:] if self._pilot.min() >= 0)
        return next((x for x in axes if np.allclose(self._pilot.sum(axis=x), 1, atol=1e-3)), None)

    @cached_property
    def kind(self) -> Kind:
        pilot = self._pilot
        if not self.is_float or (pilot.min() == 0 and pilot.max() == 1 and np.isin(pilot, (0, 1)).all()):
            return "labels"
        if self.class_axis is not None:
            return "classes"
        if self.probabilities.any():
            return "probabilities"
        return "embedding" if self.is_embedding else "values"

    @cached_property
    def may_score_classes(self) -> bool:
        return self.kind == "classes" or (self.kind == "values" and (self._pilot == 0).mean() < 0.1)

    @property
    def may_be_logits(self) -> bool:
        return bool(self._pilot.min() < 0 and (self._pilot == 0).mean() < 0.01)

    @cached_property
    def is_embedding(self) -> bool:
        """Vectors of length 1, or wide ones in which no value wins, alone or in a sequence."""
        shape = self._pilot.shape[1:]
        if not self.is_float or not 0 < len(shape) <= 3:
            return False
        is_wide = shape[-1] >= WIDE and (self._pilot.min() < 0 or (len(shape) < 3 and self._pilot.max() > 1))
        return self._has_unit_length or (
            is_wide and ((len(shape) == 3 and shape[-1] > 128) or not self._has_winners)
        )

    @cached_property
    def _has_unit_length(self) -> bool:
        if self._pilot.ndim < 2 or self._pilot.shape[-1] < FEWEST_VALUES:
            return False
        return bool(np.allclose(np.linalg.norm(self._pilot.astype(np.float64), axis=-1), 1, atol=1e-3))

    @property
    def _has_winners(self) -> bool:
        """Whether the top value stands out, as a classifier's does, by more than the top one of noise."""
        rows = self.deviations(self._pilot).astype(np.float64)
        leads = (rows.max(axis=-1) - rows.mean(axis=-1)) / (rows.std(axis=-1) + 1e-300)
        return bool(self._pilot.min() < 0 and np.median(leads) > math.sqrt(2 * math.log(rows.shape[-1])))

    def are_positions(self, cut: Slicing) -> Array:
        """The slices that are quiet only because nothing happened there, as in the corner of a picture."""
        is_mixed = np.ptp(cut.mean(self.probabilities)) > 0.1  # Positions all hold the same kinds of value.
        if (
            cut.count < FEWEST_VALUES
            or len(cut.axes) > 1
            or is_mixed
            or (outputs := self._scrambled()) is None
        ):
            return np.zeros((), bool)
        moves = np.nan_to_num(np.diff(outputs.astype(np.float32), axis=0), posinf=0, neginf=0)
        usual = np.median(np.abs(moves), (0, *cut.within), keepdims=True)  # Rare peaks leave this as it is.
        spread = cut.rms(moves)
        is_even = spread.min() > 0 and np.quantile(spread, 0.1) * 2 * ALIKE > np.quantile(spread, 0.9)
        return (is_even & (spread * ALIKE > self.whole.rms(moves))) | (usual.min() * ALIKE > usual.max())

    @cached_property
    def loudest(self) -> float:
        """The furthest that any probability moves."""
        return float(np.abs(self.deviations(self._pilot)).max(initial=1e-3, where=self.probabilities))

    @cached_property
    def floors(self) -> dict[Slicing, Array]:
        """For each slice, a variation that is too small to matter. An error is held against at least this."""
        deviations, floors = np.abs(self.deviations(self._pilot)), {}
        for cut, own in self.variations.items():
            peaks = np.quantile(deviations.max(cut.within, keepdims=True), 0.9, axis=0, keepdims=True)
            candidates = [
                QUIET * peaks,
                np.where(
                    cut.mean(self.probabilities) > 0.9, QUIET * self.loudest, 0
                ),  # A class that never fires.
                np.where(own == 0, 0.1 * cut.rms(self.centre[None]), 0),  # A constant.
            ]
            if cut.count >= MANY:  # A dead unit.
                candidates.append(1e-5 * np.median(own))
            if (own < self.variations[self.whole] / 2).any():
                is_alike = self._has_unit_length or self.are_positions(cut)
                candidates.append(np.where(is_alike, self.variations[self.whole], 0))
            floors[cut] = np.max(np.broadcast_arrays(*candidates), axis=0)
        return floors

    @cached_property
    def backgrounds(self) -> dict[Slicing, Array]:
        """For each slice, the deviation at which its background ends and its peaks begin, or 0."""
        deviations = np.abs(self.deviations(self._pilot))
        edges = {}
        for cut, floor in self.floors.items():
            rows = np.sort(
                np.moveaxis(deviations, [1 + x for x in cut.axes], range(len(cut.axes))).reshape(
                    cut.count, -1
                )
            )
            # Of a slice that mostly rests at one value, the usual peaks are the background to any outliers.
            length, events = rows.shape[1], np.count_nonzero(rows, axis=1)
            usual_peaks = 6 * rows[np.arange(cut.count), length - 1 - events // 2]
            edge = np.where(events > length / 4, 2 * rows[:, int(0.95 * (length - 1))], usual_peaks).reshape(
                floor.shape
            )
            edges[cut] = np.where(edge > 2 * floor, edge, 0)
        return edges
