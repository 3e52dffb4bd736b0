"""Opening a model together with what it is judged on: its samples and its domain."""

from dataclasses import dataclass

from qship import BadInputError
from qship.settings.declaring import taken_from
from qship.settings.judging import Judging
from qship.settings.reading import ModelOptions
from qship.workers import Workers
from verify.reference import Reference, open_reference
from verify.samples import GivenInputs, Samples, generated_samples, given_samples, usual_count
from verify.source import Model


@dataclass(frozen=True)
class Evidence:
    judged: Samples
    calibration: Samples


def open_evidence(
    model: Model, settings: Judging, workers: Workers, precision: str
) -> tuple[Reference, Evidence]:
    given = None if settings.inputs is None else GivenInputs.read(settings.inputs)
    reference = open_reference(
        model, taken_from(settings, ModelOptions), workers, given.specs if given else ()
    )
    if given is None:
        count = usual_count(reference, 256 if precision == "fp32" else 1024)
        calibration = generated_samples(reference, usual_count(reference, 4096), settings.seed + 1)
        return reference, Evidence(generated_samples(reference, count, settings.seed), calibration)
    judged = stacks = given.stacked_for(reference.signature.inputs)
    if precision.startswith("int"):
        if len(stacks[0]) < 4:
            raise BadInputError(
                f"{given.name} has {len(stacks[0])} samples.",
                "Give at least 4, and better hundreds: half calibrate and half judge.",
            )
        judged, stacks = [stack[1::2] for stack in stacks], [stack[::2] for stack in stacks]
    return reference, Evidence(*(given_samples(reference, each, given.name) for each in (judged, stacks)))
