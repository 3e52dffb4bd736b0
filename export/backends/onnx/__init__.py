"""ONNX is what capture gives, so in fp32 this back end has little to do."""

import copy
from collections import Counter

from export.backends.interface import Backend, Job
from export.backends.onnx.learned import with_stored_integers
from export.backends.onnx.rounding import at_precision
from export.backends.onnx.tied import with_tied_tables_once
from export.capture.tidy import require_valid
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.formats.onnx_file import onnx_precision
from qship.formats.onnx_unsigned import with_unsigned_integers
from qship.settings.precision import PRESETS
from verify.samples import Samples


class Onnx(Backend):
    kind = "onnx"
    runtimes = ("onnxruntime",)
    opens_batch = True

    def adopt(self, file: ModelFile, job: Job, samples: Samples) -> tuple[ModelFile, Counter[str]]:
        assert file.onnx
        asked, notes = self.settings.file_precision, Counter[str]()
        if file.precision == "int8-dynamic" and onnx_precision(file.onnx) == "fp32":
            is_kept = not PRESETS[asked].has_integer_weights  # The capture has such layers in float.
            return at_precision(file, file.precision if is_kept else asked, samples, job.workers, is_kept)
        if file.precision == "fp32" != asked:
            self.check(file, job)
            return at_precision(file, asked, samples, job.workers, as_it_arrived=False)
        if asked not in ("fp32", file.precision):
            raise BadInputError(
                f"The model is {file.precision} already, so --precision {asked} cannot apply.",
                "Leave it out, or give the model in float.",
            )
        if PRESETS[file.precision].has_integer_weights:
            file = ModelFile.of_onnx(
                with_unsigned_integers(with_stored_integers(copy.deepcopy(file.onnx_with_weights()))),
                file.path,
            )
        return with_tied_tables_once(file), notes

    def check(self, file: ModelFile, job: Job) -> None:
        assert file.onnx
        require_valid(file.onnx, job.name)
