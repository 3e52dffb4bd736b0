"""The .wasm file: a SIMD build, whose custom sections hold a relaxed-SIMD build, a manifest and the weights.

The code holds no weights. Its `setup` reads them from the end of its memory, where the loader has put either
that section or a whole .tflite file, and packs them for the kernels.
"""

import base64
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from export.backends.compiled import compile_graph
from export.backends.compiled.backend import initial_values
from export.backends.compiled.machine import WASM
from export.backends.compiled.memory import MemoryPlan, aligned
from export.backends.compiled.program import Program
from export.backends.compiled.render import Renderer
from export.backends.compiled.sizing import Sizing
from export.backends.compiled.step_marks import marked
from export.backends.compiled.syntax import C_TYPES
from export.backends.compiled.values import Buffer
from export.backends.wasm.assembly import repaired
from export.ir.graph import Graph
from export.lowering.from_tflite import read_graph
from qship import BadInputError
from qship.formats.compiled import manifest_text, section_head
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.runtimes.toolchain import OUTPUT, build, zig, zig_clang

_LARGEST_MEMORY = 2**31 - 2**20
_FLAGS = [
    *("-std=c99", "-O2", "-mcpu=mvp", "-msimd128", "-mbulk-memory", "-msign-ext", "-mnontrapping-fptoint"),
    *("-fno-math-errno", "-fno-unroll-loops"),
    *("-mllvm", "-disable-lsr"),  # It keeps constant offsets from being folded into loads.
    *("-mllvm", "-disable-loop-idiom-all"),  # memory.copy is slow on short runs.
    # The loader supplies these, and no relatives.
    *(f"-fno-builtin-{name}" for name in ("powf", "sinf", "cosf")),
]


def compile_engine(tflite: bytes) -> bytes:
    """A module of code alone, which takes its weights from these very bytes when it is loaded."""
    zig()
    file = ModelFile.of_tflite(tflite, Path("The model"))
    return wasm_module(read_graph(file), file.contract, "The model", tflite)


def wasm_module(graph: Graph, contract: Contract, name: str, weights_file: bytes | None = None) -> bytes:
    program = compile_graph(graph, WASM, name, borrows_weights=weights_file is not None)
    weights = _Weights(weights_file)
    sizing = Sizing(graph)
    source, offsets, steps = _source(program, sizing, weights)
    if offsets[-1] + len(weights.content) > _LARGEST_MEMORY:
        raise BadInputError(f"{name} needs more than 2 GB of memory.", "Use smaller inputs.")
    with ThreadPoolExecutor() as pool:
        plain, relaxed = pool.map(lambda flags: _build(source, flags), ([], ["-mrelaxed-simd"]))
    manifest = manifest_text(
        contract,
        offsets=offsets,
        memory=offsets[-1] + len(weights.content),
        floats=program.has_floats,
        stamp=f"{zlib.crc32(weights.content, zlib.crc32(plain + repr(contract).encode())):08x}",
        **sizing.record(),
        **({"states": _states(contract)} if contract.states else {}),
        **({"weights": [len(weights_file), zlib.crc32(weights_file)]} if weights_file else {"steps": steps}),
    )
    parts: dict[str, bytes | bytearray] = {"relaxed": relaxed} if relaxed != plain else {}
    parts["qship"] = manifest.encode()
    if weights_file is None:
        parts["weights"] = weights.content
    pieces = (piece for label, part in parts.items() for piece in (section_head(label, len(part)), part))
    return b"".join([plain, *pieces])


def _states(contract: Contract) -> list[dict[str, object]]:
    """The first values are stored as bytes, since JSON has no infinity."""
    return [
        {
            "input": pair.input,
            "output": pair.output,
            "initial": base64.b64encode(initial_values(contract, pair).tobytes()).decode(),
        }
        for pair in contract.states
    ]


class _Weights:
    def __init__(self, file: bytes | None) -> None:
        self.content = bytearray() if file is None else file

    def locate(self, buffer: Buffer) -> str | None:
        """A small constant that the compiler made itself is not in the file, and stays in the code."""
        assert buffer.data is not None
        if isinstance(self.content, bytearray):
            offset = aligned(len(self.content))
            self.content += bytes(offset - len(self.content)) + buffer.data.tobytes()
        else:
            offset = buffer.data.ctypes.data - np.frombuffer(self.content, np.uint8).ctypes.data
        return f"weights + {offset}" if 0 <= offset <= len(self.content) - buffer.nbytes else None


def _source(
    program: Program, sizing: Sizing, weights: _Weights
) -> tuple[bytes, list[int], list[tuple[str, str, str]]]:
    """Also returns where each input, each output and the weights begin, and what each step is."""
    plan, ports = MemoryPlan(program), [*program.inputs, *program.outputs]
    offsets = [plan.size]
    for buffer in ports:
        offsets.append(offsets[-1] + aligned(buffer.nbytes))
    pointers = {
        x: f"({C_TYPES[x.dtype]} *)(void *)(memory + {at})" for x, at in zip(ports, offsets, strict=False)
    }
    renderer = Renderer(WASM, plan, pointers, weights.locate, sizing.words)
    setup, steps = renderer.statements(program.setup), sizing.body(renderer, program)
    steps, labels = marked(steps, "{statement} if (is_watched) end_step({number});")
    text = f"""{renderer.definitions()}
static _Alignas(64) uint8_t memory[{offsets[-1] + len(weights.content) + 16}];
#define weights (memory + {offsets[-1]})

__attribute__((export_name("base"))) void *base(void) {{ return memory; }}

/* For a profile, the loader may ask to be called after each step. */
static int is_watched;
void end_step(int number);
__attribute__((export_name("watch"))) void watch(void) {{ is_watched = 1; }}

__attribute__((export_name("setup"))) void setup(void) {{
{setup}}}

__attribute__((export_name("run"))) {sizing.result} run({", ".join(sizing.declarations) or "void"}) {{
  if (is_watched) end_step(-1);
{steps}}}
"""
    return text.encode(), offsets, labels


def _build(source: bytes, flags: list[str]) -> bytes:
    clang = [*zig_clang("wasm32", "wasm-wasi-musl"), *_FLAGS, *flags]
    assembly = repaired(build({"model.c": source}, [*clang, "-S", "model.c", "-o", OUTPUT]).decode())
    files, compiling = {"model.s": assembly.encode()}, [*clang, "-c", "model.s", "-o", "model.o"]
    linking = [
        "--no-entry",
        "--allow-undefined",
        "--strip-all",
        "--compress-relocations",
        "-z",
        "stack-size=16384",
    ]
    return build(files, compiling, [str(zig()), "wasm-ld", *linking, "model.o", "-o", OUTPUT])
