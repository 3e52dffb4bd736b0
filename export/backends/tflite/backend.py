"""A TFLite file."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from export.backends.interface import Backend, Handover, Job
from export.backends.tflite import mediapipe
from export.backends.tflite.calibration import run_on_litert
from export.backends.tflite.expansions import PortableBuilder
from export.backends.tflite.legalise import legalising
from export.backends.tflite.writer import write_tflite
from export.capture.attempts import Allowed, OnNetwork, with_tinynn
from export.capture.findings import Ranges
from export.ir.graph import Graph
from export.lowering import MOST_UNROLLED
from export.passes import OPTIMISATIONS, Pass
from export.quantise import QuantiserTarget
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers
from qship.runtimes.accelerators import ETHOS_U, GPU_DELEGATE, placement
from qship.settings.exporting import ExportSettings, TfliteSettings
from qship.settings.precision import PRESETS


class Tflite(Backend):
    kind = "tflite"
    runtimes: tuple[str, ...] = ("litert",)
    settings: TfliteSettings

    def __init__(self, settings: ExportSettings) -> None:
        super().__init__(settings)
        # A fully integer file is meant for an NPU, and none runs a loop.
        self.most_unrolled = sys.maxsize if self.settings.preset.is_fully_integer else MOST_UNROLLED

    def capture(self, on_network: OnNetwork, allowed: Allowed | None, ranges: Ranges) -> ModelFile | None:
        is_asked = self.settings.converter == "tinynn"
        return with_tinynn(on_network, self._native_groups, allowed, ranges) if is_asked else None

    def passes(self) -> Sequence[Pass]:
        return (*legalising(self._native_groups, self.settings.preset.is_fully_integer), *OPTIMISATIONS)

    def quantiser_target(self, workers: Workers) -> QuantiserTarget:
        return QuantiserTarget(partial(run_on_litert, workers, ()), PortableBuilder)

    def write(self, graph: Graph, contract: Contract, job: Job) -> ModelFile:
        return ModelFile.of_tflite(write_tflite(graph, contract), Path("tflite"))

    def hand_over(self, file: ModelFile, job: Job) -> Handover:
        assert file.tflite
        npu, gpu = (placement(file.tflite, each).summary() for each in (ETHOS_U, GPU_DELEGATE))
        rows = [("NPU", npu)] if PRESETS[file.precision].is_integer else []  # It runs no float op.
        return Handover(file.content, [*rows, ("GPU", gpu), ("MediaPipe", mediapipe.needs(file.contract))])

    @property
    def _native_groups(self) -> bool:
        return self.settings.group_conv == "native"
