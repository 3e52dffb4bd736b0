"""`export wasm`."""

import json
from pathlib import Path

from export.backends.compiled.backend import CompilingBackend, as_file
from export.backends.compiled.machine import WASM
from export.backends.interface import Handover, Job
from export.backends.naming import identifier
from export.backends.wasm import LOADER, NOTICE
from export.backends.wasm.described import described
from export.backends.wasm.module import wasm_module
from export.backends.wasm.package import (
    companions,
    earlier_companions,
    may_write_package_json,
    package_json,
    package_name,
)
from export.backends.wasm.page import page_html
from export.ir.graph import Graph
from qship.formats.compiled import Compiled, sections
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.runtimes.toolchain import zig
from qship.runtimes.wasm import node
from qship.settings.compiling import WasmSettings


class Wasm(CompilingBackend):
    kind = "wasm"
    machine = WASM
    runtimes = ("wasm", "wasm-simd")
    settings: WasmSettings

    def __init__(self, settings: WasmSettings) -> None:
        super().__init__(settings)
        zig()
        node()

    def write(self, graph: Graph, contract: Contract, job: Job) -> ModelFile:
        return as_file(wasm_files(graph, described(contract, self.settings), identifier(job.name)))

    def check(self, file: ModelFile, job: Job) -> None:
        remedy = "That includes the weights. Try --precision int8, or smaller inputs."
        self.settings.check_ram(self.ram(file, file.path), remedy)

    def ram(self, file: ModelFile, output: Path) -> int:
        return Compiled.unzip(file.for_runtimes).manifest["memory"]

    def size(self, file: ModelFile) -> int:
        return len(next(iter(Compiled.unzip(file.for_runtimes).files.values())))

    def hand_over(self, file: ModelFile, job: Job) -> Handover:
        name = identifier(job.name)
        manifest = Compiled.unzip(file.for_runtimes).manifest
        modules = companions(name, manifest, job.tokenizer())
        page = page_html(name, file, job, modules)
        model = Compiled.unzip(file.for_runtimes)  # Only now, as the runtime has let go of its copy.
        files: dict[str, bytes | str] = {**model.files, **modules, f"{name}.html": page}
        rows = [("memory", f"{manifest['memory']:,} bytes"), ("files", ", ".join(files))]
        shared = {}
        if may_write_package_json(name, job.output, job.outdated):
            shared["package.json"] = package_json(name)
            rows.append(("npm", f"the folder is the package {package_name(name)}"))
        return Handover(files, rows, earlier_companions(name, job.output), shared)


def wasm_files(graph: Graph, contract: Contract, name: str) -> Compiled:
    module = wasm_module(graph, contract, name)
    stamp = json.loads(bytes(dict(sections(module))["qship"]))["stamp"]
    loader = LOADER.read_text("ascii").replace("model.wasm", f"{name}.wasm")
    loader = NOTICE + loader.replace('STAMP = ""', f'STAMP = "{stamp}"')
    return Compiled("wasm", {f"{name}.wasm": module, f"{name}.js": loader.encode()})
