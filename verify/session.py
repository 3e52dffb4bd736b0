"""Running files beside their reference, family by family. All runtimes work at once, each in its worker."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

import numpy as np

from qship import BadInputError
from qship.arrays import Array, same_values
from qship.results import Coverage
from qship.settings.judging import Limits
from qship.terminal.console import progress
from verify.conditioning import ROUNDING, Batch, Finish, Start, examine, shaken
from verify.evidence import Evidence
from verify.matching import Matching
from verify.measuring import Measurement, Standard
from verify.profile import Profile, as_rows
from verify.reference import Expected, Reference
from verify.samples import CHUNK_VALUES, Range, Samples, scrambled, widened
from verify.sizes import resized, sizes_of
from verify.trial import Trial
from verify.variation import FEW_EVENTS
from verify.verdict import verdict

CHUNK = 256  # Samples that run together.
PILOT_VALUES = 8_000_000  # So many of a family's first values show what its outputs are like.


@dataclass(frozen=True)
class Outcome:
    coverage: Coverage
    warnings: list[str]


def run_trials(reference: Reference, trials: Sequence[Trial], evidence: Evidence, limits: Limits) -> Outcome:
    """Measure each trial, and fill in its result from the verdict."""
    # Each sample counts twice: when the reference has run it, and when the files have.
    with progress("Comparing", 2 * sum(family.count for family in evidence.families)) as advance:
        session = _Session(reference, trials, evidence, limits, advance)
        for family in evidence.families:
            session.measure(family)
    if session.failure and not session.main:
        raise session.failure
    warnings = [*evidence.warnings, *session.warnings]
    for trial in trials:
        trial.conclude()
        if trial.result.status == "pass":
            found = verdict(trial.measurements, session.standard(trial))
            trial.result.outputs, trial.result.decisions = found.outputs, found.decisions
            trial.blamed, trial.result.grounds = found.blamed, found.grounds
            if trial.measurements:
                trial.result.domain_measure = trial.measurements[0].domain_measure
            if found.problem:
                trial.fail(found.problem)
            elif not trial.is_advisory:
                warnings += found.warnings
    spans = zip(reference.signature.inputs, session.ranges, strict=True)
    coverage = Coverage(
        sum(each.count for each in trials[-1].measurements),
        session.unanswered,
        sum(each.unstable for each in trials[-1].measurements),
        {spec.name: list(span) for spec, span in spans if span},
    )
    return Outcome(coverage, list(dict.fromkeys(warnings)))


class _Session:
    def __init__(
        self,
        reference: Reference,
        trials: Sequence[Trial],
        evidence: Evidence,
        limits: Limits,
        advance: Callable[[int], None],
    ) -> None:
        self._reference, self._trials, self._evidence, self._limits = reference, trials, evidence, limits
        self._advance = advance
        self._are_loaded, self.unanswered = False, 0
        self.main: list[Profile] | None = None
        self.ranges: list[Range | None] = [None] * len(reference.signature.inputs)
        self.warnings: list[str] = []
        self.failure: BadInputError | None = None  # The first error that the reference raised.

    def standard(self, trial: Trial) -> Standard:
        return Standard(trial.judged_as, self._limits, self._reference.is_rounded_already, trial.keeps_scales)

    def measure(self, family: Samples) -> None:
        if self._are_loaded and not any(trial.takes(family) for trial in self._trials):
            return
        batches, pilot, unanswered = self._batches(family), list[Batch](), self.unanswered
        fewest = 2 if all(trial.judged_as == "fp32" for trial in self._trials) else 8
        count = values = 0
        for batch in batches:
            pilot.append(batch)
            count += len(batch.inputs[0])
            values += sum(x.size for x in (*batch.inputs, *batch.expected))
            if not family.is_main or (count >= fewest and values + values // count > PILOT_VALUES):
                break
        profiles = self._profiles(pilot, family)
        if family.is_resized and not pilot:
            self.warnings.append(
                f"The model itself has no answer on {family.description}, so none was judged."
            )
        # Cut to one token, all texts are the same, and their outputs differ only by float32's rounding.
        varies = not family.is_resized or _count_distinct(pilot) >= min(count, FEW_EVENTS)
        if len(pilot) > 1 and self._reference.has_large_calls:  # Running them again beats holding them.
            batches, pilot, self.unanswered = self._batches(family), [], unanswered
        signature, main, measured = self._reference.signature, None if family.is_main else self.main, {}
        for trial in self._trials:
            if trial.takes(family) and profiles:
                measured[trial] = Measurement(signature, family, self.standard(trial), profiles, main, varies)
                trial.measurements.append(measured[trial])
                if found := self._reference.detections:
                    measured[trial].pair_detections(Matching(found, signature, trial.judged_as, self._limits))
        self.main = self.main or profiles
        for batch in chain((pilot.pop(0) for _ in range(len(pilot))), batches):
            if not (takers := [trial for trial in measured if trial.takes(family)]):
                break
            rows = np.arange(len(batch.inputs[0]))
            takers = [trial for trial in takers if trial.runs_sizes_of(batch.inputs)]
            for trial, finish in [(trial, batch.rerun(trial.start, rows)) for trial in takers]:
                actual = finish()
                if actual is not None and measured[trial].fits(batch.inputs, batch.expected, actual):
                    self._add(trial, measured[trial], batch, actual)
            self.ranges = list(map(widened, self.ranges, batch.inputs))
            self._advance(len(rows))
            actual = None  # It may be large.
        for profile in profiles or ():
            profile.release()
        for measurement in measured.values():
            measurement.unanswered = self.unanswered - unanswered

    def _batches(self, family: Samples) -> Iterator[Batch]:
        """The reference stays a chunk ahead, as a sample that it refuses could crash a runtime."""
        waiting: deque[Callable[[], Batch | None]] = deque()
        ahead = 0 if self._reference.has_large_calls else 1
        for chunk in self._chunks(family):
            waiting.append(self._start_reference(family, chunk))
            if not self._are_loaded:
                self._are_loaded = True
                for trial in self._trials:
                    trial.confirm_loaded()
            if len(waiting) > ahead:
                yield from filter(None, [waiting.popleft()()])
        yield from filter(None, (finish() for finish in waiting))

    def _chunks(self, family: Samples) -> Iterator[list[Array]]:
        """Cut chunks small where the outputs are large, or while a slow runtime takes part and may stop."""
        for chunk in family.chunks():
            for trial in self._trials:
                chunk = trial.wiring.nearest(chunk)
            caps = [trial.runtime.most_samples for trial in self._trials if trial.takes(family)]
            values = self._reference.values_at(sizes_of(self._reference.signature.inputs, chunk))
            most = min([max(1, CHUNK_VALUES // values), CHUNK, *filter(None, caps)])
            size = len(chunk[0]) if family.rollout else most
            for start in range(0, len(chunk[0]), size):
                yield [array[start : start + size] for array in chunk]

    def _start_reference(self, family: Samples, chunk: list[Array]) -> Callable[[], Batch | None]:
        reference, rollout = self._reference, family.rollout
        if not rollout:
            waiting = reference.start_tolerant(chunk)
            return lambda: self._batch(chunk, waiting(), lambda start, rows: start(_rows(chunk, rows)))

        def rerun(start: Start, rows: Array) -> Finish:
            return lambda: _rows(rollout.run(lambda x: start(x)(), chunk)[1], rows) or None

        inputs, outputs = rollout.run(lambda x: reference.start_tolerant(x)().outputs, chunk)
        return lambda: self._batch(inputs, Expected.of(outputs), rerun)

    def _batch(
        self, inputs: list[Array], expected: Expected, rerun: Callable[[Start, Array], Finish]
    ) -> Batch | None:
        """Leave out the samples for which the reference has no answer."""
        self.failure, usable = self.failure or expected.error, np.flatnonzero(expected.usable)
        self.unanswered += len(inputs[0]) - len(usable)
        self._advance(len(inputs[0]))
        if not len(usable):
            return None
        inputs, outputs = _rows(inputs, usable), _rows(expected.outputs, usable)
        return Batch(inputs, outputs, lambda start, rows: rerun(start, usable[rows]))

    def _profiles(self, pilot: list[Batch], family: Samples) -> list[Profile] | None:
        if not pilot:
            return None
        first, reference = [x[:1] for x in pilot[0].inputs], self._reference
        # Finding them holds every layer's output at once, which at the largest size takes gigabytes.
        usual = resized(reference.signature.inputs, first, {})
        probabilities = cache(lambda: reference.probabilities([x[0, ...] for x in usual]))

        @cache
        def on_scrambled() -> Sequence[Array | None]:
            samples = scrambled(first)
            found = reference.start_tolerant(samples)() if samples else None
            return (
                found.outputs if found and found.usable.all() else [None] * len(reference.signature.outputs)
            )

        def profile(index: int) -> Profile:
            varying = reference.signature.outputs[index].open_axes
            pooled = varying if family.is_mixed else ()
            stack = np.concatenate([as_rows(batch.expected[index], pooled) for batch in pilot])

            def marks() -> Array:
                found = probabilities()[index]
                if found.shape == stack.shape[1:]:
                    return found
                return np.broadcast_to(found.mean(varying, keepdims=True) > 0.9, stack.shape[1:])

            return Profile(stack, marks, lambda: on_scrambled()[index])

        return list(map(profile, range(len(reference.signature.outputs))))

    def _add(self, trial: Trial, measurement: Measurement, batch: Batch, actual: list[Array]) -> None:
        family, excused, precision = measurement.family, None, trial.judged_as
        if measurement.matching:
            shake = partial(shaken, self._reference, batch)
            actual = measurement.aligned(batch.inputs, batch.expected, actual, shake, trial.margin)
        if trial.margin != 1:
            actual = [_magnified(*pair, trial.margin) for pair in zip(batch.expected, actual, strict=True)]
        if precision in ROUNDING and not family.is_main and (alone := self._alone(batch)):
            batch, actual = replace(batch, expected=alone), trial.alone(batch.inputs) or actual
        # On the main samples a rounded file gets no excuse, and the user's own tolerance is final.
        is_strict = family.is_main and (self._limits.atol is not None or precision != "fp32")
        stacks = [batch.inputs, batch.expected, actual]
        if precision in ROUNDING and not is_strict and not any(x.beyond for x in measurement.outputs):
            excused, left_out = examine(self._reference, batch, actual, measurement, precision)
            measurement.unstable += int(left_out.sum())
            if left_out.all():
                return
            stacks = [_rows(x, np.flatnonzero(~left_out)) for x in stacks]
            excused = excused and _rows(excused, np.flatnonzero(~left_out))
        inputs, expected, actual = stacks
        measurement.add(inputs, expected, actual, excused)
        if family.is_main and not measurement.matching:
            measurement.add_decisions(inputs, expected, actual, self._evidence.domain, self._top(measurement))

    def _top(self, measurement: Measurement) -> int | None:
        """The first output that scores classes. --min-agreement says that there is one."""
        for index, output in enumerate(measurement.outputs):
            profile, shape = output.profile, output.profile.whole.shape
            is_row = len(shape) == 2 and shape[1] > 1 and index not in self._evidence.states
            if is_row and profile.is_float and (self._limits.min_agreement or profile.may_score_classes):
                return index
        return None

    def _alone(self, batch: Batch) -> list[Array] | None:
        """Give the outputs of one sample at a time if they differ, as `x.max()` sees the whole batch."""
        if len(batch.inputs[0]) == 1 or not self._reference.takes_batches:
            return None
        try:
            alone = self._reference.start_calls(batch.inputs)()
        except BadInputError:
            return None
        rows = (
            pair for arrays in zip(alone, batch.expected, strict=True) for pair in zip(*arrays, strict=True)
        )
        return None if all(same_values(*pair, tolerance=1e-3) for pair in rows) else alone


def _magnified(expected: Array, actual: Array, factor: float) -> Array:
    """Whole numbers and masks stay as they are."""
    if actual.dtype.kind != "f" or expected.dtype.kind != "f":
        return actual
    with np.errstate(invalid="ignore", over="ignore"):
        further = expected + factor * (actual - expected)
    return np.where(np.isfinite(further), further, actual)


def _count_distinct(batches: list[Batch]) -> int:
    samples = (sample for batch in batches for sample in zip(*batch.inputs, strict=True))
    return len({hash(tuple(x.tobytes() for x in sample)) for sample in samples})


def _rows(stacks: list[Array], rows: Array) -> list[Array]:
    """Pick these rows of each stack, and make no copy if they are all of them."""
    return [x if len(x) == len(rows) else x[rows] for x in stacks]
