"""A TFLite file as C sources, with what TensorFlow Lite Micro needs to run it."""

from export.backends.interface import Handover, Job
from export.backends.micro.sources import micro_folder
from export.backends.tflite.backend import Tflite
from export.lowering.from_tflite import check_tensors
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.runtimes.portability import refusals
from qship.settings.exporting import TfliteSettings


class Micro(Tflite):
    runtimes = ("litert", "micro")
    takes = ("checkpoint", "onnx", "tflite")

    def __init__(self, settings: TfliteSettings) -> None:
        super().__init__(settings)
        if settings.precision in ("fp16", "int8-weights"):
            raise BadInputError(
                f"TensorFlow Lite Micro lacks {settings.precision}.", "Use --precision fp32 or int8."
            )

    def admit(self, file: ModelFile) -> None:
        check_tensors(file)
        if lacks := refusals(file).get("micro"):
            raise BadInputError(
                f"{file.path} cannot run on TensorFlow Lite Micro, which lacks {lacks}.",
                "Convert it again without that, or try --standalone.",
            )

    def hand_over(self, file: ModelFile, job: Job) -> Handover:
        return micro_folder(file, job.name, job.workers)
