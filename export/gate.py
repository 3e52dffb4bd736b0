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
from verify.diagnose import diagnose
from verify.evidence import NARROW_THE_RANGE, Evidence
from verify.reference import Reference
from verify.reports.text import explanation
from verify.session import run_trials
from verify.trial import Trial


@dataclass(frozen=True)
class Verdict:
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
) -> Verdict:
    """Run the file on each runtime beside the reference, and raise if it fails on one.

    `captured` is the ONNX form that it was made from, which tells a fault of the capture from one of ours.
    """
    if len(runtimes) > 1 and file.is_large:  # Each would hold the large weights.
        first = pass_gate(reference, file, runtimes[:1], captured, evidence, settings)
        rest = pass_gate(reference, file, runtimes[1:], None, evidence, settings)
        warnings = list(dict.fromkeys(first.warnings + rest.warnings))
        return replace(first, results=first.results + rest.results, warnings=warnings)
    with ExitStack() as closing:
        trials = []
        if captured:
            # Its optimised integer kernels saturate on some processors, which says nothing of the capture.
            runtime = RUNTIMES["onnxruntime"] if captured.precision == "fp32" else PLAIN["onnx"]
            trials.append(Trial(reference, captured, runtime))
            # A rounded file's tolerance would hide that fault, so there the ONNX form must pass too.
            trials[0].is_advisory = file.precision == "fp32"
        trials += [Trial(reference, file, RUNTIMES[name]) for name in runtimes]
        for trial in trials:
            closing.callback(trial.close)
        outcome = run_trials(reference, trials, evidence, settings)
        for trial in trials:
            if trial.result.status == "unavailable":
                raise NotInstalledError(trial.result.reason)
        failed = [trial for trial in trials if trial.result.status == "fail"]
        if not all(trial.is_advisory for trial in failed):
            raise _failure(failed[0], evidence)
    results = [trial.result for trial in trials if trial not in failed]
    return Verdict(results, evidence.description, outcome.coverage, outcome.warnings)


def _failure(trial: Trial, evidence: Evidence) -> CheckFailedError:
    trial.result.diagnosis = diagnose(trial, evidence)
    lines = "\n  ".join(explanation(trial.result))
    cause = f"{trial.reference.name} fails parity on {trial.runtime.name}, so nothing was written:\n  {lines}"
    remedy = NARROW_THE_RANGE if trial.blamed and not evidence.is_given and not evidence.domain else ""
    if trial.file.precision != "fp32":
        calibrate = f"calibrate on {'more' if evidence.is_given else 'real'} --inputs"
        rounding = f"Choose a higher --precision, {calibrate}, or set --atol and --min-agreement."
        return CheckFailedError(cause, f"{rounding} {remedy}".strip())
    could_be_capture = trial.file.kind == "onnx" and (
        trial.blamed or not trial.comparisons or not trial.running
    )
    return (CaptureMismatchError if could_be_capture else CheckFailedError)(cause, remedy)
