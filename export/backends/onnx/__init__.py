"""ONNX is what capture gives, so this back end has little to do."""

import copy

from export.backends.interface import Backend, Job
from export.backends.onnx.unsigned import with_unsigned_integers
from export.capture.tidy import require_valid
from qship.formats.model_file import ModelFile
from qship.settings.precision import PRESETS


class Onnx(Backend):
    kind = "onnx"
    runtimes = ("onnxruntime",)
    opens_batch = True

    def adopt(self, file: ModelFile) -> ModelFile:
        if PRESETS[file.precision].weights != "int8":
            return file
        return ModelFile.of_onnx(with_unsigned_integers(copy.deepcopy(file.onnx_with_weights())), file.path)

    def check(self, file: ModelFile, job: Job) -> None:
        assert file.onnx
        require_valid(file.onnx, job.name)
