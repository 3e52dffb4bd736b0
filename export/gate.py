"""The gate: the check that a file passes before it gets its name."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from export.capture.attempts import CaptureMismatchError
from qship import CheckFailedError, NotInstalledError
from qship.formats.model_file import ModelFile
from qship.results import Coverage, Result
from qship.runtimes import PLAIN, RUNTIMES
from qship.settings.judging import Judging
from qship.settings.precision import PRESETS
from verify.diagnose import diagnose
from verify.evidence import Evidence
from verify.reference import Reference
from verify.reports.text import explanation
from verify.session import run_trials
from verify.trial import Trial


class RoundingError(CheckFailedError):
    """A rounded file runs, but is too far from its reference. A wider precision may do better."""


@dataclass(frozen=True)
class Passed:
    results: list[Result]
    samples: str
    coverage: Coverage
    warnings: list[str]


def pass_gate(
    reference: Reference,
    file: ModelFile,
    runtimes: Sequence[str],
    captured: ModelFile | None,
    evidence: Evidence,
    settings: Judging,
    explains: bool = True,
) -> Passed:
    """Run the file on each runtime beside the reference, and raise if it fails on one.

    `captured` is the ONNX model that it was made from, which tells a fault of the capture from one of ours.
    With `explains`, it takes the time to look for the cause of a failure.
    """
    # Side by side, each runtime would hold the large weights or activations.
    is_crowded = len(runtimes) + bool(captured) > 1 and reference.has_large_calls
    if is_crowded or (len(runtimes) > 1 and file.is_large):
        passed = []
        for index, name in enumerate(runtimes):
            with_captured = captured if index == 0 and not is_crowded else None
            passed.append(pass_gate(reference, file, [name], with_captured, evidence, settings, explains))
        if is_crowded and captured and PRESETS[file.precision].is_rounded:
            pass_gate(reference, captured, ["onnxruntime"], None, evidence, settings)
        warnings = list(dict.fromkeys(warning for each in passed for warning in each.warnings))
        return replace(passed[0], results=[x for each in passed for x in each.results], warnings=warnings)
    with ExitStack() as closing:
        trials = []
        if captured:
            # Its optimised integer kernels saturate on some processors, which says nothing of the capture.
            runtime = PLAIN["onnx"] if PRESETS[captured.precision].is_rounded else RUNTIMES["onnxruntime"]
            trials.append(Trial(reference, captured, runtime))
            # A rounded file's tolerance would hide that fault, so there the ONNX model must pass too.
            trials[0].is_advisory = not PRESETS[file.precision].is_rounded
        trials += [Trial(reference, file, RUNTIMES[name]) for name in runtimes]
        for trial in trials:
            trial.keeps_scales = True  # An export fits no others to samples that we guessed.
            closing.callback(trial.close)
        outcome = run_trials(reference, trials, evidence, settings)
        for trial in trials:
            if trial.result.status == "unavailable":
                raise NotInstalledError(trial.result.reason)
        failed = [trial for trial in trials if trial.result.status == "fail"]
        if not all(trial.is_advisory for trial in failed):
            raise _failure(failed[0], evidence, explains)
    if captured and captured.kind == file.kind:  # Two lines for one runtime would only confuse.
        del trials[0]
    results = [trial.result for trial in trials if trial not in failed]
    return Passed(results, evidence.description, outcome.coverage, outcome.warnings)


def _failure(trial: Trial, evidence: Evidence, explains: bool) -> CheckFailedError:
    is_rounded = PRESETS[trial.file.precision].is_rounded
    has_run = trial.running  # The diagnosis tries odd inputs, which may stop the runtime.
    if explains or not is_rounded:
        trial.result.diagnosis = diagnose(trial, evidence)
    lines = "\n  ".join(explanation(trial.result))
    cause = f"{trial.reference.name} fails parity on {trial.runtime.name}, so nothing was written:\n  {lines}"
    family = trial.blamed.family if trial.blamed else None
    remedy = evidence.advice if family and not family.is_real else ""
    if family and family.is_resized:
        remedy = "If your inputs never have that size, narrow --dim."
    if family and family.rollout:
        remedy = f"If you never feed that output back, give --state none. {remedy}".strip()
    if is_rounded:
        has_answers = has_run and not trial.wiring.problem
        return (RoundingError if has_answers else CheckFailedError)(cause, remedy)
    could_be_capture = trial.file.kind == "onnx" and (trial.blamed or not trial.measurements or not has_run)
    return (CaptureMismatchError if could_be_capture else CheckFailedError)(cause, remedy)
