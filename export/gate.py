"""The parity gate: the check that a file passes before it gets its name."""

from collections.abc import Sequence

from export._settings import Settings
from qship import BadInputError, CheckFailedError, NotInstalledError
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.results import Result
from qship.runtimes import RUNTIMES
from verify.diagnose import diagnose
from verify.reference import Reference
from verify.reports.text import explanation
from verify.samples import GivenInputs, Samples, generated_samples, given_samples, usual_count
from verify.session import Trial, run_trials
from verify.tolerance import Limits

BOARDS = 256
QUANTISED_BOARDS = 1024  # A share of changed moves needs more boards than a largest error does.
CALIBRATION_BOARDS = 4096


class CaptureMismatchError(CheckFailedError):
    """The ONNX form already differs from PyTorch. The other exporter may do better."""


def choose_samples(
    reference: Reference, settings: Settings, given: GivenInputs | None
) -> tuple[Samples, Samples]:
    """The samples to judge on, and others to calibrate on."""
    calibrates = settings.precision.startswith("int8")
    if given is None:
        count = usual_count(reference, BOARDS if settings.precision == "fp32" else QUANTISED_BOARDS)
        calibration = generated_samples(
            reference, usual_count(reference, CALIBRATION_BOARDS), settings.seed + 1
        )
        return generated_samples(reference, count, settings.seed), calibration
    stacks = given.stacked_for(reference.signature.inputs)
    judged: list[Array] = stacks
    if calibrates:
        if len(stacks[0]) < 4:
            raise BadInputError(
                f"{given.name} has {len(stacks[0])} samples.",
                "Give at least 4, and better hundreds: half calibrate and half judge.",
            )
        judged, stacks = [stack[1::2] for stack in stacks], [stack[::2] for stack in stacks]
    return given_samples(reference, judged, given.name), given_samples(reference, stacks, given.name)


def pass_gate(
    reference: Reference, runs: Sequence[tuple[ModelFile, str]], samples: Samples, settings: Settings
) -> list[Result]:
    """Run each file on its runtime beside the reference, and raise at the first that fails."""
    trials = [Trial(reference, file, RUNTIMES[runtime]) for file, runtime in runs]
    run_trials(reference, trials, samples, Limits(settings.atol, settings.rtol, settings.min_agreement))
    try:
        for trial in trials:
            if trial.result.status == "unavailable":
                raise NotInstalledError(trial.result.reason)
            if trial.result.status == "fail":
                raise _failure(trial, samples)
    finally:
        for trial in trials:
            trial.close()
    return [trial.result for trial in trials]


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
