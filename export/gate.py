"""The parity gate: the check that a file passes before it gets its name."""

from collections.abc import Sequence
from dataclasses import dataclass

from export.capture.attempts import CaptureMismatchError
from qship import CheckFailedError, NotInstalledError
from qship.formats.model_file import ModelFile
from qship.results import Result
from qship.runtimes import RUNTIMES
from qship.settings.judging import Judging
from verify.diagnose import diagnose
from verify.evidence import Evidence
from verify.reference import Reference
from verify.reports.text import explanation
from verify.samples import Samples
from verify.session import Trial, run_trials


@dataclass(frozen=True)
class Verdict:
    results: list[Result]
    samples: str


def pass_gate(
    reference: Reference, runs: Sequence[tuple[ModelFile, str]], evidence: Evidence, settings: Judging
) -> Verdict:
    """Run each file on its runtime beside the reference, and raise at the first that fails."""
    samples = evidence.judged
    trials = [Trial(reference, file, RUNTIMES[runtime]) for file, runtime in runs]
    run_trials(reference, trials, samples, settings)
    try:
        for trial in trials:
            if trial.result.status == "unavailable":
                raise NotInstalledError(trial.result.reason)
            if trial.result.status == "fail":
                raise _failure(trial, samples)
    finally:
        for trial in trials:
            trial.close()
    return Verdict([trial.result for trial in trials], samples.description)


def _failure(trial: Trial, samples: Samples) -> CheckFailedError:
    trial.result.diagnosis = diagnose(trial, next(samples.chunks()))
    lines = "\n  ".join(explanation(trial.result))
    cause = f"{trial.reference.name} fails parity on {trial.runtime.name}, so nothing was written:\n  {lines}"
    if trial.file.precision != "fp32":
        return CheckFailedError(
            cause,
            "Choose a higher --precision, calibrate on real --inputs, or set --atol and --min-agreement.",
        )
    return (
        CaptureMismatchError(cause)
        if trial.file.kind == "onnx" and not trial.result.reason.startswith("the inputs never")
        else CheckFailedError(cause)
    )
