"""What the back ends for C and WebAssembly share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from export.backends.compiled import compile_graph
from export.backends.compiled.machine import Machine
from export.backends.interface import Backend, Job
from export.backends.tflite.calibration import run_on_litert
from export.backends.tflite.legalise.integers import carry_integers_as_floats
from export.backends.tflite.legalise.ranks import limit_ranks
from export.lowering.from_tflite import read_graph
from export.passes import OPTIMISATIONS, Pass
from export.quantise import QuantiserTarget
from qship import BadInputError
from qship.arrays import Array
from qship.formats.compiled import Compiled
from qship.formats.contract import Port
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers
from qship.runtimes import RUNTIMES
from qship.settings.compiling import CSettings, WasmSettings
from qship.settings.precision import PRESETS

_MOST_SAMPLES, _SAMPLE_BYTES = 4, 16384
_TIMEOUT = 600


@dataclass(frozen=True)
class StoredSamples:
    """Inputs, and what the checked code gave for them on this machine. Each is stacked by call."""

    inputs: list[Array]
    outputs: list[Array]
    tolerances: list[float]  # For each output, in its stored units.


class CompilingBackend(Backend):
    takes = ("checkpoint", "onnx", "tflite")
    machine: Machine
    settings: CSettings | WasmSettings

    def __init__(self, settings: CSettings | WasmSettings) -> None:
        super().__init__(settings)
        if settings.batch == "dynamic":
            raise BadInputError("Compiled code has fixed shapes.", "Give --batch a number, or leave it out.")

    def admit(self, file: ModelFile) -> None:
        compile_graph(read_graph(file), self.machine, name=str(file.path))

    def passes(self) -> Sequence[Pass]:
        return OPTIMISATIONS

    def quantiser_target(self, workers: Workers) -> QuantiserTarget:
        return QuantiserTarget(partial(run_on_litert, workers, (carry_integers_as_floats, limit_ranks)))

    def stored_samples(self, file: ModelFile, job: Job) -> StoredSamples:
        ports = file.contract.inputs
        each = sum(math.prod(port.stored.unit_shape) * np.dtype(port.stored.dtype).itemsize for port in ports)
        count, batch = min(max(_SAMPLE_BYTES // each, 1), _MOST_SAMPLES), int(self.settings.batch or 1)
        examples, _ = job.examples(count * batch)
        inputs = [
            np.resize(port.to_stored(x), (count, *port.stored.unit_shape))
            for port, x in zip(ports, examples, strict=True)
        ]
        runner = RUNTIMES[self.runtimes[0]].open(job.workers, file.for_runtimes, file.signature)
        runner.created.result(_TIMEOUT)
        outputs, _ = runner.start("run", inputs).result(_TIMEOUT)
        runner.start("close").result(_TIMEOUT)
        has_floats = Compiled.unzip(file.for_runtimes).manifest["floats"]
        pairs = zip(file.contract.outputs, outputs, strict=True)
        tolerances = [_tolerance(port, x, file.precision) if has_floats else 0.0 for port, x in pairs]
        return StoredSamples(inputs, outputs, tolerances)


def as_file(model: Compiled) -> ModelFile:
    return ModelFile.of_compiled(model, Path(model.kind))


def _tolerance(port: Port, values: Array, precision: str) -> float:
    """Processors round floats differently, and such a difference may tip a value onto the next integer."""
    if port.scale is None and values.dtype.kind != "f":
        return 0.0
    sizes = np.abs(values.astype(np.float64) - port.zero_point)
    unmasked = sizes < 1e6 * (np.median(sizes[np.isfinite(sizes)]) + 1)
    usual = float(sizes[unmasked].max(initial=0))
    return usual * (0.05 if PRESETS[precision].is_integer else 1e-4)
