"""What the back ends for C and WebAssembly share."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from export.backends.compiled import compile_graph
from export.backends.compiled.machine import Machine
from export.backends.interface import Backend
from export.backends.tflite.calibration import run_on_litert
from export.backends.tflite.legalise.integers import carry_integers_as_floats
from export.backends.tflite.legalise.ranks import limit_ranks
from export.lowering.from_tflite import read_graph
from export.passes import OPTIMISATIONS, Pass
from export.quantise import QuantiserTarget
from qship import BadInputError
from qship.arrays import Array
from qship.formats.compiled import Compiled
from qship.formats.contract import Contract, StatePair
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers
from qship.settings.compiling import CSettings, WasmSettings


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


def initial_values(contract: Contract, pair: StatePair) -> Array:
    """Gives stored values that, repeated, fill a state before the first call."""
    values = contract.initial_state(pair).ravel()
    return values[:1] if (values == values[0]).all() else values


def as_file(model: Compiled) -> ModelFile:
    return ModelFile.of_compiled(model, Path(model.kind))
