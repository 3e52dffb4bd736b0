"""Running files beside their reference, family by family. All runtimes work at once, each in its worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.console import progress_bar
from qship.results import Coverage, Decisions
from qship.settings.judging import Limits
from verify._compare import Comparison
from verify._conditioning import Examiner
from verify._decisions import count_decisions, legal_scores
from verify._scale import Scale
from verify._verdicts import Movement, conclude
from verify.domains import by_name
from verify.evidence import Evidence
from verify.reference import Expected, Reference
from verify.samples import Range, Samples, widened
from verify.trial import Trial

# On other samples than the main ones an output may all but vanish. This share of its usual size still counts.
FLOOR = 0.01


@dataclass
class Outcome:
    coverage: Coverage
    warnings: list[str] = field(default_factory=list)


def run_trials(reference: Reference, trials: Sequence[Trial], evidence: Evidence, limits: Limits) -> Outcome:
    """Fill in each trial's result."""
    session = _Session(reference, trials, evidence, limits)
    with progress_bar() as bar:
        task = bar.add_task("Comparing", total=sum(family.count for family in evidence.families))
        for family, chunk, expected in session.ahead():
            session.judge(family, chunk, expected)
            bar.advance(task, len(chunk[0]))
    return session.outcome()


class _Session:
    def __init__(
        self, reference: Reference, trials: Sequence[Trial], evidence: Evidence, limits: Limits
    ) -> None:
        self._reference, self._trials, self._evidence, self._limits = reference, trials, evidence, limits
        self._scales: dict[Samples, list[Scale]] = {}
        self._movement = Movement()
        self._coverage = Coverage()
        self._ranges: dict[Trial, list[Range | None]] = {}
        self._failure: BadInputError | None = None

    def ahead(self) -> Iterator[tuple[Samples, list[Array], Expected]]:
        """The reference stays a chunk ahead, as a sample that it refuses could crash a runtime."""
        waiting = None
        for family in self._evidence.families:
            for chunk in self._chunks(family) if waiting is None or self._takers(family) else ():
                for trial in self._trials:
                    chunk = trial.wiring.nearest(chunk)
                started = family, chunk, self._start_reference(family, chunk)
                if waiting is None:
                    for trial in self._trials:
                        trial.confirm_loaded()
                else:
                    yield waiting[0], waiting[1], waiting[2]()
                waiting = started
        if waiting:
            yield waiting[0], waiting[1], waiting[2]()

    def judge(self, family: Samples, chunk: list[Array], expected: Expected) -> None:
        if not (trials := self._takers(family)):
            return
        usable = expected.usable.reshape(-1, family.steps).all(axis=1).repeat(family.steps)
        self._failure = self._failure or expected.error
        self._coverage.reference_failed += int((~usable).sum())
        if not usable.any():
            return
        chunk, outputs = ([array[usable] for array in arrays] for arrays in (chunk, expected.outputs))
        waiting = [(trial, self._start(family, trial.start, chunk)) for trial in trials]
        scales = self._scales_with(family, outputs)
        self._movement.add(outputs)
        examiner = Examiner(self._reference, chunk, outputs, partial(self._start, family), family.steps)
        for trial, finish in waiting:
            if family not in trial.comparisons:
                usual = None if family.role == "main" else next(iter(self._scales.values()))
                trial.comparisons[family] = Comparison(
                    self._reference.signature, scales, trial.judged_as, self._limits, usual
                )
            if (actual := finish()) is not None and trial.comparisons[family].fits(chunk, outputs, actual):
                self._compare(trial, family, examiner, actual)
        self._coverage.ill_conditioned += int(examiner.left_out.sum())
        self._coverage.judged += int((~examiner.left_out).sum())

    def outcome(self) -> Outcome:
        if self._failure and not self._scales:
            raise self._failure
        for trial in self._trials[-1:]:
            names = (spec.name for spec in self._reference.signature.inputs)
            spans = zip(names, self._ranges.get(trial, ()), strict=False)
            self._coverage.ranges = {name: list(span) for name, span in spans if span}
        warnings = conclude(
            self._reference, self._trials, self._evidence, self._limits, self._coverage, self._movement
        )
        return Outcome(self._coverage, warnings)

    def _chunks(self, family: Samples) -> Iterator[list[Array]]:
        """Small ones while a slow runtime takes part, so that it can stop early."""
        for chunk in family.chunks():
            caps = [most for trial in self._takers(family) if (most := trial.runtime.most_samples)]
            size = -(-min(caps, default=len(chunk[0])) // family.steps) * family.steps
            for start in range(0, len(chunk[0]), size or 1):
                yield [array[start : start + size] for array in chunk]

    def _takers(self, family: Samples) -> list[Trial]:
        return [trial for trial in self._trials if trial.takes(family)]

    def _start_reference(self, family: Samples, chunk: list[Array]) -> Callable[[], Expected]:
        if family.steps == 1:
            return self._reference.start_tolerant(chunk)
        outputs = self._start(family, lambda x: lambda: self._reference.start_tolerant(x)().outputs, chunk)()
        assert outputs
        return lambda: Expected.of(outputs)

    def _start(
        self,
        family: Samples,
        start: Callable[[list[Array]], Callable[[], list[Array] | None]],
        chunk: list[Array],
    ) -> Callable[[], list[Array] | None]:
        if family.steps == 1:
            return start(chunk)
        assert self._evidence.loop
        rolled = self._evidence.loop.run(lambda step: start(step)(), chunk, family.steps)
        return lambda: rolled[1] if rolled else None

    def _scales_with(self, family: Samples, outputs: list[Array]) -> list[Scale]:
        if family not in self._scales:
            usual = next(iter(self._scales.values()), None)
            floors = [FLOOR * min(1, scale.whole) for scale in usual] if usual else [0.0] * len(outputs)
            self._scales[family] = list(map(Scale, floors))
        for scale, array in zip(self._scales[family], outputs, strict=True):
            scale.add(array)
        return self._scales[family]

    def _compare(self, trial: Trial, family: Samples, examiner: Examiner, actual: list[Array]) -> None:
        # The user's own tolerance is taken at its word on the main samples.
        is_strict = family.role == "main" and (self._limits.atol is not None or trial.judged_as != "fp32")
        fair = examiner.fair_rows(trial, trial.comparisons[family], actual, is_strict, family.role != "main")
        inputs, want, got = fair
        if not len(inputs[0]):
            return
        comparison = trial.comparisons[family]
        comparison.add(inputs, want, got)
        if family.role != "far":
            known = self._ranges.get(trial) or [None] * len(inputs)
            self._ranges[trial] = list(map(widened, known, inputs))
        if family.role == "main" and not comparison.is_broken:
            self._decide(trial, inputs, want, got)

    def _decide(self, trial: Trial, inputs: list[Array], want: list[Array], got: list[Array]) -> None:
        signature, domain = self._reference.signature, self._evidence.domain
        named = by_name(signature.inputs, inputs)
        for judge in filter(None, (domain, self._evidence.top_score)):
            wanted, found = (legal_scores(judge, named, by_name(signature.outputs, x)) for x in (want, got))
            if wanted is not None and found is not None:
                if trial.result.decisions is None:
                    required = self._evidence.required_agreement(judge, trial.judged_as, self._limits)
                    trial.result.decisions = Decisions(judge.choice_name, required)
                with np.errstate(invalid="ignore"):
                    count_decisions(trial.result.decisions, wanted, found)
                return
