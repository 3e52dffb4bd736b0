"""ONNX is what capture gives, so this back end only checks it."""

from export.backends.interface import Backend, Job
from export.capture.tidy import require_valid
from qship.formats.model_file import ModelFile


class Onnx(Backend):
    kind = "onnx"
    runtimes = ("onnxruntime",)
    opens_batch = True

    def check(self, file: ModelFile, job: Job) -> None:
        assert file.onnx
        require_valid(file.onnx, job.name)
