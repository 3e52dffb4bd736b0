"""Counting the decisions that a file keeps, in all and for each class that the reference gives."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.domain import Domain, Named
from qship.formats.signature import show_shape
from qship.results import Decisions
from verify.profile import Profile
from verify.slices import Slicing
from verify.tolerance import TOLERANCES, typical_size

MOST_SLICES = 128
NEAR_HALF = 0.02  # A probability this close to a half decides nothing.
CLEAR_LEAD = 0.1  # Of the output's variation. Along an axis that may hold no classes, less decides nothing.


@dataclass
class Tally:
    """How often each class is given by the reference, by the file, and by both. A key is (class, slice)."""

    what: str  # With a place for the class, as in "class {}".
    slicing: Slicing | None = None
    wanted: Counter[tuple[int, int]] = field(default_factory=Counter)
    found: Counter[tuple[int, int]] = field(default_factory=Counter)
    both: Counter[tuple[int, int]] = field(default_factory=Counter)

    def add(self, want: Array, got: Array, counted: Array) -> None:
        places, count = np.zeros((), int), self.slicing.count if self.slicing else 1
        if self.slicing:
            shape = [size if axis in self.slicing.axes else 1 for axis, size in enumerate(self.slicing.shape)]
            places = np.arange(count).reshape(shape)
        counted = np.broadcast_to(counted, want.shape)
        for counter, labels, chosen in (
            (self.wanted, want, counted),
            (self.found, got, counted),
            (self.both, want, counted & (want == got)),
        ):
            keys, counts = np.unique((labels.astype(np.int64) * count + places)[chosen], return_counts=True)
            counter.update(
                {divmod(key, count): n for key, n in zip(keys.tolist(), counts.tolist(), strict=True)}
            )

    def overlap(self, key: tuple[int, int]) -> float:
        """The Dice coefficient, which falls with misses and with false alarms."""
        return 2 * self.both[key] / (self.wanted[key] + self.found[key])


class Classes:
    """The decisions that one output may stand for: its labels, what fires in it, or what is highest."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.tallies: list[Tally] = []
        self._by_axis: dict[int, Tally] = {}
        if profile.kind in ("labels", "probabilities"):
            cuts = (
                x for x in profile.slicings if x.count <= MOST_SLICES and not profile.are_positions(x).all()
            )
            self.tallies = [Tally("class {}" if profile.kind == "labels" else "", cut) for cut in cuts]
        elif profile.class_axis or (profile.kind != "embedding" and profile.may_be_logits):
            axes = [x.axes[0] + 1 for x in profile.slicings if len(x.axes) == 1 and x.count <= MOST_SLICES]
            for axis in [profile.class_axis] if profile.class_axis else axes:
                self._by_axis[axis] = Tally(f"top class {{}} along axis {axis - 1}")
            self.tallies = list(self._by_axis.values())

    def add(self, want: Array, got: Array) -> None:
        for tally, *labels in self._labels(want, got):
            tally.add(*labels)

    def _labels(self, want: Array, got: Array) -> Iterator[tuple[Tally, Array, Array, Array]]:
        profile = self._profile
        if profile.kind == "labels":
            yield from ((tally, want, np.rint(got), np.ones((), bool)) for tally in self.tallies)
        elif profile.kind == "probabilities":
            fires, fired = want > 0.5, got > 0.5
            counted = profile.probabilities & (fires | fired) & (np.abs(want - 0.5) > NEAR_HALF)
            yield from ((tally, fires, fired, counted) for tally in self.tallies)
        for axis, tally in self._by_axis.items():
            lead = profile.variations[profile.whole].item() * (1e-3 if profile.class_axis else CLEAR_LEAD)
            is_clear = (want >= want.max(axis, keepdims=True) - lead).sum(axis) == 1
            yield tally, want.argmax(axis), got.argmax(axis), is_clear


def legal_scores(domain: Domain, inputs: Named, outputs: Named) -> Array | None:
    """Give the domain's scores, with -inf for each choice that is not allowed."""
    scores = domain.scores(inputs, outputs)
    if scores is None:
        return None
    legal, count = domain.legal(inputs), len(next(iter(inputs.values())))
    if scores.ndim != 2 or (legal is not None and legal.shape != scores.shape):
        shapes = ", ".join(show_shape(x.shape) for x in (scores, legal) if x is not None)
        raise BadInputError(
            f"For {count} samples, the domain's scores and legal choices have the shapes {shapes}.",
            "Return one row for each sample, and one column for each choice.",
        )
    return scores if legal is None else np.where(legal, scores, -np.inf)


def count_decisions(choices: Decisions, tally: Tally, want: Array, got: Array) -> None:
    """A sample that leaves no choice is no decision."""
    open_rows = (want > -np.inf).any(axis=1)
    want, got = want[open_rows], got[open_rows]
    best, chosen, fp32 = want.argmax(axis=1), got.argmax(axis=1), TOLERANCES["fp32"]
    tops, taken = (want[np.arange(len(want)), x] for x in (best, chosen))
    with np.errstate(invalid="ignore"):
        is_changed = tops - taken > 2 * (fp32.atol * typical_size(want) + fp32.rtol * np.abs(tops))
    lost, is_same = tops[is_changed] - taken[is_changed], best == chosen
    tally.add(best, chosen, is_same | is_changed)
    choices.same += int(is_same.sum())
    choices.near_ties += int((~is_same).sum()) - len(lost)
    choices.changed += len(lost)
    if len(lost):
        choices.mean_value_lost += float(lost.sum() - len(lost) * choices.mean_value_lost) / choices.changed
        choices.max_value_lost = max(choices.max_value_lost, float(lost.max()))
