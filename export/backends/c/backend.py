"""`export c --standalone`."""

from functools import partial
from pathlib import Path

from export.backends.c.emulating import repeat_on
from export.backends.c.folder import own_files, self_test_path
from export.backends.c.self_test import self_test, stored_inputs
from export.backends.c.sources import c_sources
from export.backends.compiled.backend import CompilingBackend, as_file
from export.backends.compiled.machine import MACHINES
from export.backends.compiled.samples import made_up, run_samples
from export.backends.interface import Handover, Job
from export.backends.naming import c_name
from export.ir.graph import Graph
from qship import CheckFailedError
from qship.arrays import Array
from qship.formats.compiled import Compiled
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers
from qship.runtimes import RUNTIMES
from qship.runtimes.c import entry_of
from qship.runtimes.emulated import emulator_of
from qship.runtimes.host import flags_for, is_emulated, nearest_processor
from qship.runtimes.processors import processor_named
from qship.runtimes.toolchain import host_compiler
from qship.settings.compiling import CSettings
from qship.settings.precision import PRESETS

_MADE_UP = 16381  # The self-test's inputs repeat after this prime number of values.


class StandaloneC(CompilingBackend):
    kind = "c"

    def __init__(self, settings: CSettings) -> None:
        super().__init__(settings)
        host_compiler()
        self._cpu, self._processor = settings.cpu, processor_named(settings.cpu)
        name = self._processor.name if self._processor else "generic"
        self.machine = MACHINES[nearest_processor() if name == "native" else name]
        emulation = self._processor.emulation if self._processor and is_emulated(self._processor) else None
        self.runtimes = ("c",) if emulation or not self._processor else (name,)
        self._emulated = RUNTIMES[name] if emulation and settings.verify else None
        if self._emulated and emulation and emulation.is_runtime:
            emulator_of(emulation)

    def write(self, graph: Graph, contract: Contract, job: Job) -> ModelFile:
        return as_file(c_sources(graph, contract, c_name(job.name), self.machine))

    def check(self, file: ModelFile, job: Job) -> None:
        is_smallest = PRESETS[file.precision].io_type == "int8"
        smaller = "smaller inputs" if is_smallest else "--precision int8-full, or smaller inputs"
        self.settings.check_ram(self.ram(file, file.path), f"Try {smaller}.")

    def ram(self, file: ModelFile, output: Path) -> int:
        return entry_of(Compiled.unzip(file.for_runtimes))[1]

    def size(self, file: ModelFile) -> int:
        """The constants. The size of the code depends on the processor."""
        return Compiled.unzip(file.for_runtimes).manifest["constants"]

    def hand_over(self, file: ModelFile, job: Job) -> Handover:
        model = Compiled.unzip(file.for_runtimes)
        name, run = (
            model.manifest["name"],
            partial(run_samples, file, runtime=self.runtimes[0], workers=job.workers),
        )
        test = self_test(name, file.contract, run(lambda _: made_up(file, _MADE_UP)))
        files: dict[str, bytes | str] = {**model.files, self_test_path(name): test}
        rows = [("arena", f"{entry_of(model)[1]:,} bytes"), ("files", ", ".join(files))]
        if self._processor:
            rows.insert(0, ("build with", f"-O3 {flags_for(self._processor, self._cpu)}"))
        if self._emulated:
            samples = run(partial(self._examples, file, job))
            rows.insert(0, repeat_on(self._emulated, file, samples, job.workers))
        return Handover(files, rows, own_files(job.output, job.name))

    def _examples(self, file: ModelFile, job: Job, count: int) -> list[Array]:
        real = job.examples(count * int(self.settings.batch or 1))
        return [port.to_stored(x) for port, x in zip(file.contract.inputs, real, strict=True)]

    def emulate_again(self, file: ModelFile, folder: Path, workers: Workers) -> str | None:
        """Repeats the gate's last step on what was written, if it takes an emulator, and names that."""
        if not self._emulated:
            return None
        path = folder / self_test_path(Compiled.unzip(file.for_runtimes).manifest["name"])
        try:
            inputs = stored_inputs(path.read_text("utf-8"), file.contract)
        except (OSError, KeyError, ValueError, OverflowError):
            raise CheckFailedError(f"{path} is missing or damaged.", "Build it again.") from None
        repeat_on(
            self._emulated, file, run_samples(file, lambda _: inputs, self.runtimes[0], workers), workers
        )
        return self._emulated.name
