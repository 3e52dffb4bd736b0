"""The gate's three answers for each trial: it differs, it may differ, or it is the same."""

from collections.abc import Iterator, Sequence

import numpy as np

from qship.arrays import Array
from qship.results import Coverage
from qship.settings.judging import Limits
from verify.evidence import SAY_WHAT_THEY_ARE, Evidence
from verify.reference import Reference
from verify.samples import Samples
from verify.tolerance import TOLERANCES, typical_size
from verify.trial import SINGLE_CALLS, Trial

# 32 samples that all agree show 90% at a confidence of 95%. Exact arithmetic shows its faults at once.
FEWEST_ROUNDED, FEWEST_EXACT = 32, 4
_MAY_BE_THE_NOISE = "That may only hold for such noise. Check it on real samples with --inputs."


class Movement:
    """Whether the outputs move by more than the tolerance. If not, a constant file would match them."""

    def __init__(self) -> None:
        self._first: list[tuple[Array, float]] = []
        self.moved = False

    def add(self, expected: list[Array]) -> None:
        self._first = self._first or [(x[0], TOLERANCES["fp32"].atol * typical_size(x)) for x in expected]
        self.moved = self.moved or not all(
            np.allclose(array, first, rtol=0, atol=atol)
            for array, (first, atol) in zip(expected, self._first, strict=True)
        )


def conclude(
    reference: Reference,
    trials: Sequence[Trial],
    evidence: Evidence,
    limits: Limits,
    coverage: Coverage,
    movement: Movement,
) -> list[str]:
    """Completes the results, and returns the warnings."""
    for trial in trials:
        trial.conclude()
        if trial.result.status == "pass":
            _judge(trial, reference, evidence)
    passed = [trial for trial in trials if trial.result.status == "pass"]
    if passed and not movement.moved:
        _judge_stillness(reference, passed, evidence.families[0])
    return list(
        dict.fromkeys(
            doubt
            for trial in passed
            if trial.result.status == "pass" and not trial.is_advisory
            for doubt in _doubts(trial, evidence, limits, coverage)
        )
    )


def _judge(trial: Trial, reference: Reference, evidence: Evidence) -> None:
    result = trial.result
    if not any(x.count or x.fault for x in trial.comparisons.values()):
        trial.fail(
            f"{reference.engine} itself has no finite, stable answer on any sample. {SAY_WHAT_THEY_ARE}"
        )
        return
    result.outputs = next((each.outputs for each in trial.comparisons.values()), [])
    for family, comparison in trial.comparisons.items():
        if (problem := comparison.problem()) and not _is_doubt(trial, family, evidence):
            trial.blamed, result.outputs = family, comparison.outputs
            is_plain = family.role == "main" and family.steps == 1
            trial.fail(problem if is_plain else f"on {family.description}, {problem}")
            return
    choices = result.decisions
    if choices and choices.count and choices.agreement < (choices.required or 0):
        trial.blamed = next(iter(trial.comparisons))
        agreed = f"the {choices.what} is the same on {choices.agreement:.1%}"
        trial.fail(f"{agreed}, under --min-agreement {choices.required:g}")
    elif choices and not choices.count and choices.required:
        trial.fail(
            f"no sample leaves a {choices.what} to compare, and that is no agreement. {SAY_WHAT_THEY_ARE}"
        )


def _is_doubt(trial: Trial, family: Samples, evidence: Evidence) -> bool:
    """Whether a difference on this family leaves open that the file is right for its real inputs."""
    comparison = trial.comparisons[family]
    if comparison.fault or family.role == "far" or not trial.file.precision.startswith("int"):
        return not comparison.fault and family.role == "far"
    # Which columns are small on noise says little of which are small on real inputs.
    is_chance = family.guessed and comparison.passes_as_a_whole
    return is_chance or (evidence.may_saturate and not comparison.is_unrelated)


def _judge_stillness(reference: Reference, trials: list[Trial], samples: Samples) -> None:
    """An untrained deep network still moves a little. One by one, equal inputs give equal bits."""
    chunk = [array[:SINGLE_CALLS] for array in next(samples.chunks())]
    usable = reference.start_tolerant(chunk)().usable
    outputs = reference.start_calls([array[usable] for array in chunk])() if usable.any() else []
    moves = usable.sum() < 2 or any((array != array[0]).any() for array in outputs)
    advice = "give varied samples with --inputs, and check that the weights are trained"
    for trial in trials:
        if moves:
            trial.result.reason = f"WEAK CHECK: the output moves by less than the tolerance; {advice}"
        else:
            trial.fail(f"the inputs never move the reference's output, so they prove nothing: {advice}")


def _doubts(trial: Trial, evidence: Evidence, limits: Limits, coverage: Coverage) -> Iterator[str]:
    result, is_integer = trial.result, trial.file.precision.startswith("int")
    if result.reason:
        yield result.reason
    for family, comparison in trial.comparisons.items():
        if problem := comparison.problem():
            remedy = evidence.if_far if family.role == "far" else _MAY_BE_THE_NOISE
            yield f"The file differs on {family.description}: {problem}. {remedy}"
            break
    if lost := next(filter(None, (each.lost_column() for each in trial.comparisons.values())), ""):
        yield f"Rounding drowns an output: {lost}. Choose a higher --precision, or accept that with --atol."
    main = sum(each.count for family, each in trial.comparisons.items() if family.role == "main")
    judged, fewest = (main, FEWEST_ROUNDED) if is_integer else (coverage.judged, FEWEST_EXACT)
    if judged < fewest:
        more = "Give more with --inputs" + ": hundreds, as half of them calibrate" * is_integer
        yield f"The file was judged on only {judged} samples, and the claim needs {fewest}. {more}."
    elif evidence.is_given and coverage.reference_failed + coverage.ill_conditioned > coverage.judged:
        yield "Most of the given samples were left out: the model fails or is unstable on them. Check them."
    is_exact = any(not spec.dtype.startswith("float") for spec in trial.reference.signature.outputs)
    if limits.min_agreement and not result.decisions and not is_exact:
        yield "--min-agreement had no decision to judge. Say which outputs are decisions with --domain."
