"""What a back end can take of a model, which is settled before anything is converted."""

from dataclasses import replace
from pathlib import Path

from export.backends.interface import Backend
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.settings.declaring import as_flags, taken_from
from qship.settings.exporting import Batch
from qship.settings.precision import PrecisionSettings
from qship.settings.shapes import require_modest_inputs
from qship.terminal.console import note
from verify.reference import Reference


def admit_tflite(path: Path, backend: Backend) -> ModelFile:
    """Checks the file before a runtime sees it, since a damaged one could crash that."""
    file, asked = ModelFile.read(path), taken_from(backend.settings, PrecisionSettings)
    usual = "fp32" if asked.precision == file.precision else asked.precision
    if flags := as_flags(replace(asked, precision=usual, pixel_mean=None, pixel_std=None)):
        raise BadInputError(
            f"{path} is exported already, as {file.precision}, so {flags[0]} cannot apply.",
            "Leave it out, or give the checkpoint.",
        )
    backend.admit(file)
    return file


def require_able_target(reference: Reference, backend: Backend) -> None:
    names = " and ".join(reference.signature.dims)
    if reference.detections and "micro" in backend.runtimes:
        raise BadInputError("TensorFlow Lite Micro has no NMS.", "Add --standalone, whose C has.")
    if names and "micro" in backend.runtimes:
        raise BadInputError(
            f"TensorFlow Lite Micro has fixed shapes, so {names} cannot vary.",
            "Add --standalone, whose C takes sizes at run time, or write numbers in --input-shape.",
        )
    if reference.file and reference.file.tflite and reference.file.signature.dims:
        raise BadInputError(
            f"{reference.name} has sizes that vary, and a TFLite file does not say how they follow.",
            "Give the checkpoint or the ONNX file that it came from.",
        )


def choose_batch(reference: Reference, backend: Backend) -> Batch | None:
    """None keeps the shapes that the model was given."""
    batch = backend.settings.batch
    if reference.file and reference.file.kind in (backend.kind, "tflite"):
        if batch is not None and not (batch == "dynamic" and reference.takes_batches):
            raise BadInputError(
                f"{reference.name} is exported already, so its batch stays.", "Leave out --batch."
            )
        return None
    if batch is None and backend.opens_batch:
        if reference.takes_batches:
            return "dynamic"
        if not (reference.signature.dims or reference.detections):
            note("The shapes are fixed. A dynamic batch needs an independent first axis, given as size 1.")
    if batch is None or (batch,) == reference.signature.inputs[0].shape[:1]:
        return None
    if isinstance(batch, int):
        require_modest_inputs([(batch, *spec.largest_shape[1:]) for spec in reference.signature.inputs])
    if not reference.takes_batches:
        raise BadInputError(
            f"--batch {batch} is not possible: {reference.name} has its batch size baked in, "
            "or mixes samples.",
            "Use x.flatten(1) or x.shape[0] in place of fixed sizes, and give squeeze() an axis.",
        )
    return batch
