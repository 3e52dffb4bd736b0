"""`export wasm`."""

import base64
import json
import string
from pathlib import Path

from export.backends.compiled.backend import CompilingBackend, StoredSamples, as_file
from export.backends.compiled.machine import WASM
from export.backends.interface import Handover, Job
from export.backends.naming import identifier
from export.backends.wasm import LOADER, LOADER_TYPES
from export.backends.wasm.module import wasm_module
from export.ir.graph import Graph
from qship.formats.compiled import Compiled
from qship.formats.contract import Contract, Port
from qship.formats.model_file import ModelFile
from qship.runtimes.toolchain import zig
from qship.runtimes.wasm import node
from qship.settings.compiling import WasmSettings

_NOTICE = "// Written by qship. Changes are lost at the next export.\n"
_ARRAYS = {"bool": "Uint8Array", "int64": "BigInt64Array"}


class Wasm(CompilingBackend):
    kind = "wasm"
    machine = WASM
    runtimes = ("wasm", "wasm-simd")

    def __init__(self, settings: WasmSettings) -> None:
        super().__init__(settings)
        zig()
        node()

    def write(self, graph: Graph, contract: Contract, job: Job) -> ModelFile:
        return as_file(wasm_files(graph, contract, identifier(job.name)))

    def check(self, file: ModelFile, job: Job) -> None:
        remedy = "That includes the weights. Try --precision int8, or smaller inputs."
        self.settings.check_ram(self.ram(file, file.path), remedy)

    def ram(self, file: ModelFile, output: Path) -> int:
        return Compiled.unzip(file.for_runtimes).manifest["memory"]

    def size(self, file: ModelFile) -> int:
        return len(next(iter(Compiled.unzip(file.for_runtimes).files.values())))

    def hand_over(self, file: ModelFile, job: Job) -> Handover:
        name = identifier(job.name)
        page = _page(name, self.stored_samples(file, job))
        model = Compiled.unzip(file.for_runtimes)  # Only now, as the runtime has let go of its copy.
        files: dict[str, bytes | str] = {
            **model.files,
            f"{name}.d.ts": _types(file.contract),
            f"{name}.html": page,
        }
        return Handover(
            files, [("memory", f"{model.manifest['memory']:,} bytes"), ("files", ", ".join(files))]
        )


def wasm_files(graph: Graph, contract: Contract, name: str) -> Compiled:
    loader = _NOTICE + LOADER.read_text(encoding="ascii").replace('"model.wasm"', f'"{name}.wasm"')
    return Compiled(
        "wasm", {f"{name}.wasm": wasm_module(graph, contract, name), f"{name}.js": loader.encode()}
    )


def _types(contract: Contract) -> str:
    def fields(ports: tuple[Port, ...], also: str) -> str:
        lines = (
            f"  /** {x.dtype}, {list(x.unit_shape)} */\n"
            f"  {json.dumps(x.name)}: {_ARRAYS.get(x.dtype, f'{x.dtype.title()}Array')}{also};\n"
            for x in (port.stored for port in ports)
        )
        return "{\n" + "".join(lines) + "}"

    text = LOADER_TYPES.read_text(encoding="ascii")
    text = text.replace(
        "Record<string, Values | readonly number[]>", fields(contract.inputs, " | readonly number[]")
    )
    return _NOTICE + text.replace("Record<string, Values>", fields(contract.outputs, ""), 1)


def _page(name: str, samples: StoredSamples) -> str:
    """It takes the names of inputs and outputs from the module, so no user's text is in it."""
    stored = {
        "count": len(samples.inputs[0]),
        "inputs": [base64.b64encode(x.tobytes()).decode() for x in samples.inputs],
        "outputs": [base64.b64encode(x.tobytes()).decode() for x in samples.outputs],
        "tolerances": samples.tolerances,
    }
    template = LOADER.with_name("page.html").read_text(encoding="ascii")
    return string.Template(template).safe_substitute(NAME=name, SAMPLES=json.dumps(stored))
