"""`export wasm`."""

import json
import re
from pathlib import Path

from export.backends.compiled.backend import CompilingBackend, as_file
from export.backends.compiled.machine import WASM
from export.backends.interface import Handover, Job
from export.backends.naming import identifier
from export.backends.wasm import LOADER, LOADER_TYPES
from export.backends.wasm.module import wasm_module
from export.backends.wasm.page import page_html
from export.ir.graph import Graph
from qship.dimensions import Dimension
from qship.formats.compiled import Compiled
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.formats.signature import TensorSpec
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
        page = page_html(name, file, job)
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
    dims, carried = contract.stored.dims, {pair.input for pair in contract.states}

    def field(spec: TensorSpec, kind: str, optional: bool = False) -> str:
        sizes = spec.shape if dims else spec.unit_shape
        shape = json.dumps([size.name if isinstance(size, Dimension) else size for size in sizes])
        comment = f"{spec.dtype}, {shape}".replace("*", "\\u002a")  # A name must not end the comment.
        return f"  /** {comment} */\n  {json.dumps(spec.name)}{'?' if optional else ''}: {kind};\n"

    def array(spec: TensorSpec) -> str:
        return _ARRAYS.get(spec.dtype, f"{spec.dtype.title()}Array")

    inputs, outputs = contract.stored.inputs, contract.stored.outputs
    fields = {
        "Inputs": [field(x, f"{array(x)} | readonly number[]", n in carried) for n, x in enumerate(inputs)],
        "Outputs": [field(x, array(x)) for x in outputs],
        "OutputShapes": [field(x, "number[]") for x in outputs],
        "Sizes": [f"  /** {x.bounds} */\n  {json.dumps(name)}?: number;\n" for name, x in dims.items()],
    }

    def declaration(found: re.Match[str]) -> str:
        return f"export type {found[1]} = {{\n{''.join(fields[found[1]])}}};"

    text = LOADER_TYPES.read_text("ascii")
    if dims:
        text = text.replace("Shape = number[]", "Shape = (number | string | null)[]")
    return _NOTICE + re.sub(r"export type (\w+) = Record<.*", declaration, text)
