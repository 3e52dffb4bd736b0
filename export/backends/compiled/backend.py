"""What the back ends for C and WebAssembly share."""

import bisect
import math
from collections.abc import Mapping, Sequence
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
from qship.formats.contract import Contract, Port, StatePair
from qship.formats.model_file import ModelFile
from qship.formats.signature import Signature
from qship.processes.workers import Workers
from qship.runtimes import RUNTIMES
from qship.settings.compiling import CSettings, WasmSettings
from qship.settings.precision import PRESETS

_MOST_SAMPLES, _SAMPLE_BYTES = 4, 16384
_FURTHEST_SIZE = 10  # Outputs may be far larger than inputs, so no sample lies more steps above the smallest.
_TIMEOUT = 600


@dataclass(frozen=True)
class StoredSamples:
    """Inputs, and what the checked code gave for them on this machine. Each is stacked by call."""

    sizes: list[int]  # One for each dimension.
    inputs: list[Array]
    outputs: list[Array]
    tolerances: list[float]  # For each output, in its stored units.


class CompilingBackend(Backend):
    takes = ("checkpoint", "onnx", "tflite")
    takes_variants = True
    machine: Machine
    settings: CSettings | WasmSettings

    def __init__(self, settings: CSettings | WasmSettings) -> None:
        super().__init__(settings)
        if settings.batch == "dynamic":
            raise BadInputError(
                "Compiled code needs bounds for a batch that varies.",
                "Leave out --batch, and name the first axis, as in --input-shape n,3,32,32 --dim n=1..8.",
            )

    def admit(self, file: ModelFile) -> None:
        if file.signature.dims:
            raise BadInputError(
                f"{file.path} has sizes that vary, and a .tflite file compiles only with fixed ones.",
                "Give the checkpoint or the ONNX file, with the same --dim.",
            )
        compile_graph(read_graph(file), self.machine, name=str(file.path))

    def passes(self) -> Sequence[Pass]:
        return OPTIMISATIONS

    def quantiser_target(self, workers: Workers) -> QuantiserTarget:
        return QuantiserTarget(partial(run_on_litert, workers, (carry_integers_as_floats, limit_ranks)))

    def stored_samples(self, file: ModelFile, job: Job) -> list[StoredSamples]:
        """Gives some for each of a few sizes."""
        ports, choices = file.contract.inputs, _sample_sizes(file.signature)
        each = sum(_input_bytes(file.signature, sizes) for sizes in choices)
        count = max(min(_SAMPLE_BYTES // each, _MOST_SAMPLES // len(choices)), 1)
        examples, _ = job.examples(count * int(self.settings.batch or 1))
        has_floats = Compiled.unzip(file.for_runtimes).manifest["floats"]
        runner = RUNTIMES[self.runtimes[0]].open(job.workers, file.for_runtimes, file.signature)
        runner.created.result(_TIMEOUT)
        samples = []
        for sizes in choices:
            inputs = [
                np.resize(port.to_stored(x), (count, *port.stored.shape_at(sizes)))
                for port, x in zip(ports, examples, strict=True)
            ]
            outputs, _ = runner.start("run", inputs).result(_TIMEOUT)
            pairs = zip(file.contract.outputs, outputs, strict=True)
            tolerances = [_tolerance(port, x, file.precision) if has_floats else 0.0 for port, x in pairs]
            samples.append(StoredSamples(list(sizes.values()), inputs, outputs, tolerances))
        runner.start("close").result(_TIMEOUT)
        return samples


def _sample_sizes(signature: Signature) -> list[dict[str, int]]:
    """Chooses the smallest sizes, and then larger ones that differ from each other, as far as room allows."""
    dims = list(signature.dims.values())
    if not dims:
        return [{}]

    def choice(place: int) -> dict[str, int]:
        return {x.name: x.sizes[min(place + n, len(x.sizes) - 1)] for n, x in enumerate(dims)}

    places = range(1, max(len(x.sizes) for x in dims))
    fitting = bisect.bisect_right(places, _SAMPLE_BYTES, key=lambda n: _input_bytes(signature, choice(n)))
    return [{x.name: x.smallest for x in dims}, choice(min(max(fitting, 1), _FURTHEST_SIZE))]


def _input_bytes(signature: Signature, sizes: Mapping[str, int]) -> int:
    return sum(math.prod(x.shape_at(sizes)) * np.dtype(x.dtype).itemsize for x in signature.inputs)


def initial_values(contract: Contract, pair: StatePair) -> Array:
    """Gives stored values that, repeated, fill a state before the first call."""
    values = contract.initial_state(pair).ravel()
    return values[:1] if (values == values[0]).all() else values


def as_file(model: Compiled) -> ModelFile:
    return ModelFile.of_compiled(model, Path(model.kind))


def _tolerance(port: Port, values: Array, precision: str) -> float:
    """Processors round floats differently, and such a difference may tip a value onto the next integer."""
    if port.scale is None and values.dtype.kind != "f":
        return 0.0
    sizes = np.abs(values.astype(np.float64) - port.zero_point)
    unmasked = sizes < 1e6 * (np.median(sizes[np.isfinite(sizes)]) + 1)
    usual = float(sizes[unmasked].max(initial=0))
    preset = PRESETS[precision]  # A file in int4 may have dynamic layers too.
    return usual * (0.05 if preset.is_integer or preset.is_dynamic or preset.weights == "int4" else 1e-4)
