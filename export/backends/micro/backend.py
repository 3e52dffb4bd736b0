"""A TFLite file as C sources, with what TensorFlow Lite Micro needs to run it."""

from dataclasses import replace
from pathlib import Path

from export.backends.c.folder import CMAKE, own_files
from export.backends.interface import Handover, Job
from export.backends.micro.arena import arena_for
from export.backends.micro.sources import micro_sources
from export.backends.naming import c_name
from export.backends.tflite.backend import Tflite
from export.lowering.from_tflite import check_tensors
from export.quantise import QuantiserTarget
from qship import BadInputError
from qship.formats.micro_folder import find_array, header_value
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers
from qship.runtimes.accelerators import ETHOS_U, placement
from qship.runtimes.portability import refusals
from qship.settings.compiling import CSettings
from qship.settings.precision import PRESETS


class Micro(Tflite):
    runtimes: tuple[str, ...] = ("litert", "micro")
    takes = ("checkpoint", "onnx", "tflite")
    settings: CSettings

    def __init__(self, settings: CSettings) -> None:
        super().__init__(settings)
        if settings.preset.is_weight_only:
            raise BadInputError(
                f"TensorFlow Lite Micro lacks {settings.precision}.", "Use --precision fp32 or int8."
            )

    def admit(self, file: ModelFile) -> None:
        self.runtimes = ("micro",)  # The file stays as it is, so only Micro's reading of it is in question.
        check_tensors(file)
        if lacks := refusals(file).get("micro"):
            raise BadInputError(
                f"{file.path} cannot run on TensorFlow Lite Micro, which lacks {lacks}.",
                "Convert it again without that, or try --standalone.",
            )

    def quantiser_target(self, workers: Workers) -> QuantiserTarget:
        return replace(super().quantiser_target(workers), smaller=("int8",))

    def hand_over(self, file: ModelFile, job: Job) -> Handover:
        assert file.tflite
        arena = arena_for(file, job.workers)
        is_smallest = PRESETS[file.precision].io_type == "int8"
        smaller = "--standalone" if is_smallest else "--precision int8-full, --standalone,"
        self.settings.check_ram(arena.size, f"Try {smaller} or smaller inputs.")
        name, kept = c_name(job.name), ""
        sources, earlier = micro_sources(name, file, arena), [*own_files(job.output, job.name), *job.outdated]
        if (job.output / CMAKE).exists() and CMAKE not in earlier:
            del sources[CMAKE]
            kept = f"the {CMAKE} that was there: add {name}.c and {name}_example.cc to it"
        rows = [
            ("NPU", placement(file.tflite, ETHOS_U).summary()),
            ("arena", f"{arena.size:,} bytes: {arena.least:,} measured here, and room for optimised kernels"),
            ("files", ", ".join(sources)),
            ("kept", kept),
        ]
        return Handover(sources, rows, earlier)

    def ram(self, file: ModelFile, output: Path) -> int | None:
        source = find_array(output)
        return header_value(source, "ARENA_SIZE") if source else None
