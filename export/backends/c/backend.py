"""`export c --standalone`."""

from pathlib import Path

from export.backends.c.folder import own_files
from export.backends.c.self_test import self_test
from export.backends.c.sources import c_sources
from export.backends.compiled.backend import CompilingBackend, as_file
from export.backends.compiled.machine import GENERIC
from export.backends.interface import Handover, Job
from export.backends.naming import c_name
from export.ir.graph import Graph
from qship.formats.compiled import Compiled
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.runtimes.c import entry_of
from qship.runtimes.toolchain import host_compiler
from qship.settings.compiling import CSettings
from qship.settings.precision import PRESETS


class StandaloneC(CompilingBackend):
    kind = "c"
    machine = GENERIC
    runtimes = ("c",)

    def __init__(self, settings: CSettings) -> None:
        super().__init__(settings)
        host_compiler()

    def write(self, graph: Graph, contract: Contract, job: Job) -> ModelFile:
        return as_file(c_sources(graph, contract, c_name(job.name)))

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
        name = model.manifest["name"]
        test = self_test(name, file.contract, self.stored_samples(file, job))
        files: dict[str, bytes | str] = {**model.files, f"self_test/{name}_self_test.c": test}
        rows = [("arena", f"{entry_of(model)[1]:,} bytes"), ("files", ", ".join(files))]
        return Handover(files, rows, own_files(job.output, job.name))
