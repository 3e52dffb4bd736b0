"""A second look at float values that differ: is the file at fault, or is float32 no better than that?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from verify.measuring import LARGEST, Measurement, OutputMeasure
from verify.reference import Reference
from verify.tolerance import TOLERANCES

# How far the reference is shaken, as a share of each value: a few units of the precision's rounding.
ROUNDING = {"fp32": 3e-7, "fp16": 5e-4}
SHAKES = 8
MARGIN = 3  # Another runtime's rounding is one more draw, which may fall beyond the few that were seen.
FACTOR = 8  # The file may be this many times as far from the reference as that is from the truth.
MOST_WIDENED = 300  # Times the tolerance. Where float32 is worse than that, the reference has no answer.
IMPROBABLE = 1e-6  # Runtimes compute a sigmoid no more closely.
FEW = 1e-3  # If no more of a sample's values are at a tie or an edge, the others still count.
HUGE = 1e31

Finish = Callable[[], list[Array] | None]
Start = Callable[[list[Array]], Finish]


@dataclass(frozen=True)
class Batch:
    """Samples with the reference's outputs. `rerun(start, rows)` runs some of them as their family does."""

    inputs: list[Array]
    expected: list[Array]
    rerun: Callable[[Start, Array], Finish]


def examine(
    reference: Reference, batch: Batch, actual: list[Array], measurement: Measurement, precision: str
) -> tuple[list[Array] | None, Array]:
    """The values of each output that are excused, and the samples that nobody can be blamed for."""
    outputs, expected, count = measurement.outputs, batch.expected, len(actual[0])
    shares = list(map(_shares, outputs, expected, actual))
    if not _any_by_sample([x > 1 for x in shares]).any():
        return None, np.zeros(count, bool)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = [
            np.abs(np.subtract(got, want, dtype=np.float32))
            for want, got in zip(expected, actual, strict=True)
        ]
    excused = [
        (share <= 1) | (output.profile.probabilities & (error <= IMPROBABLE))
        for output, share, error in zip(outputs, shares, errors, strict=True)
    ]
    left_out = _overflowing(expected, actual, excused, measurement.family.is_main)

    def open_rows() -> Array:
        return np.flatnonzero(_any_by_sample([~x for x in excused]) & ~left_out)

    if precision == "fp32" and len(rows := open_rows()):
        rows = np.union1d(rows, np.arange(min(count, 8)))  # One sample's own error may be small by chance.
        truth = _attempt(batch, reference.start_exact, rows)
        for output, want, true, share, mask in zip(outputs, expected, truth, shares, excused, strict=True):
            if not output.is_exact:
                own = _by_sample(np.nan_to_num(_shares(output, want[rows], true), posinf=0))
                mask[rows] |= share[rows] <= np.minimum(
                    1 + FACTOR * np.maximum(own, np.median(own)), MOST_WIDENED
                )
    rows = open_rows()
    for part in filter(len, (rows[:1], rows[1:])):  # One that is the file's fault settles it.
        for spreads in _spreads(reference, batch, part, precision):
            blamed = np.zeros(len(part), bool)
            for output, error, spread, mask in zip(outputs, errors, spreads, excused, strict=True):
                reach = np.where(spread > 0, np.inf, 0) if output.is_exact else MARGIN * spread
                blamed |= _any_by_sample([~mask[part] & ~(error[part] <= reach)])
            if not blamed.any():  # Further shakes could only widen the spreads.
                break
        is_few = np.all(
            [(~x[part]).reshape(len(part), -1).sum(axis=1) <= FEW * x[0].size for x in excused], axis=0
        )
        left_out[part[~blamed & ~is_few]] = True
        for mask in excused:
            mask[part[~blamed]] = True
        if blamed.any():
            break
    return excused, left_out


def _overflowing(expected: list[Array], actual: list[Array], excused: list[Array], is_main: bool) -> Array:
    """Find the samples that differ because float32 is running out.

    A huge value may be a mask, so one that differs must be out of range itself: on the main samples in both
    the reference and the file, and on the search's in either.
    """
    join = np.logical_and if is_main else np.logical_or
    differing = [
        ~mask & join(np.abs(want) > HUGE, ~(np.abs(got) <= HUGE))
        for want, got, mask in zip(expected, actual, excused, strict=True)
    ]
    # The very lowest values are always masks.
    huge = [(x > HUGE) | ((x < -HUGE) & (x > -LARGEST)) for x in expected]
    return _any_by_sample(differing) & _any_by_sample(huge)


def _shares(output: OutputMeasure, want: Array, got: Array) -> Array:
    """Each error, as a share of what is allowed."""
    shares = np.zeros((len(want), want[0].size), np.float32)
    for part, error, allowed, _ in output.compare(want, got):
        with np.errstate(over="ignore"):
            shares[:, part] = error / np.maximum(allowed, 1e-60)
    return shares.reshape(want.shape)


def _spreads(reference: Reference, batch: Batch, rows: Array, precision: str) -> Iterator[list[Array]]:
    """Yield how far each value may move, by what has been seen so far, after each shake."""
    spreads, rtol = [np.zeros(()) for _ in batch.expected], TOLERANCES[precision].rtol
    for shake in range(SHAKES):
        # In opposite pairs, so that one of each two crosses an edge that is near.
        outputs = shaken(reference, batch, ROUNDING[precision] * (-1) ** shake, shake // 2, rows)
        for index, (plain, moved) in enumerate(zip((x[rows] for x in batch.expected), outputs, strict=True)):
            spreads[index] = np.maximum(spreads[index], _spread(plain, moved, rtol))
        yield spreads


@np.errstate(invalid="ignore", over="ignore")
def _spread(plain: Array, moved: Array, rtol: float) -> Array:
    """Which of many near-ties flips is chance, so the value that moves most speaks for its whole output.

    A move within `rtol` is no flip, and counts for others only up to that share of them. Otherwise the last
    bit of a mask such as -1e9 would excuse any error beside it.
    """
    change = np.where(moved == plain, 0, np.abs(np.subtract(moved, plain, dtype=np.float64)))
    change = np.nan_to_num(change, nan=np.inf, posinf=np.inf)
    if plain.dtype.kind != "f":
        return _by_sample(change)
    plain, moved = (x.clip(-LARGEST, LARGEST) for x in (plain, moved))  # The lowest mask may move to -inf.
    slight = rtol * np.abs(plain)
    flips = _by_sample(np.where(np.abs(moved - plain) <= slight, 0, change))
    return np.maximum(np.maximum(change, flips), np.minimum(_by_sample(change), slight))


def shaken(reference: Reference, batch: Batch, amount: float, seed: int, rows: Array) -> list[Array]:
    return _attempt(batch, partial(reference.start_jittered, amount, seed), rows)


def _attempt(batch: Batch, start: Start, rows: Array) -> list[Array]:
    """A run that fails, as on the model's own assertion, shows no difference."""
    try:
        outputs = batch.rerun(start, rows)()
    except BadInputError:
        outputs = None
    return outputs or [array[rows] for array in batch.expected]


def _by_sample(stack: Array) -> Array:
    return stack.max(axis=tuple(range(1, stack.ndim)), keepdims=True, initial=0)


def _any_by_sample(stacks: list[Array]) -> Array:
    return np.any([_by_sample(stack).ravel() for stack in stacks], axis=0)
