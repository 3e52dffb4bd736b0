"""`inspect --profile`: what each step of a model's standalone C or WebAssembly costs."""

import ctypes
import json
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from export.backends import TARGETS
from export.backends.compiled.step_marks import marked
from export.job import run_export
from qship import BadInputError
from qship.arrays import Array
from qship.errors import first_line
from qship.formats.compiled import Compiled
from qship.formats.hub import is_hub_model
from qship.formats.signature import Signature
from qship.processes.workers import Worker, WorkerError, Workers
from qship.runtimes.c import HostC
from qship.runtimes.emulated import Emulated
from qship.runtimes.host import is_emulated, tuned
from qship.runtimes.processors import processor_named
from qship.runtimes.wasm import node
from qship.settings.compiling import CSettings
from qship.settings.declaring import changed
from qship.settings.reading import ModelOptions
from qship.terminal.console import print_table

_HOST = Path(__file__).with_name("profile_host.js")
_ROUNDS = 30
_CLOCK = """
#include <time.h>
#ifdef _WIN32
__declspec(dllexport)
#endif
double qs_seconds[STEPS];
static struct timespec qs_began, qs_ended;
#define qs_mark() timespec_get(&qs_began, TIME_UTC)
#define qs_end_step(step) timespec_get(&qs_ended, TIME_UTC), qs_seconds[step] += \\
  (double)(qs_ended.tv_sec - qs_began.tv_sec) + 1e-9 * (double)(qs_ended.tv_nsec - qs_began.tv_nsec)
"""


@dataclass(frozen=True)
class Step:
    op: str  # A loop holds a chain of elementwise ops, and has the name of the last one.
    shape: str
    kernel: str
    cost: float


@dataclass(frozen=True)
class Profile:
    cpu: str
    unit: str
    steps: list[Step]

    def itself(self) -> "Profile":
        """A worker hands back only what a method returns."""
        return self

    def show(self) -> None:
        total, digits = sum(step.cost for step in self.steps), 0 if self.unit == "instructions" else 1
        rows = [
            [x.op, x.shape, x.kernel, f"{x.cost:,.{digits}f}", f"{x.cost / (total or 1):.1%}"]
            for x in self.steps
        ]
        rows.append(["total", "", "", f"{total:,.{digits}f}", ""])
        code = "WebAssembly, in Node.js" if self.cpu == "wasm" else f"standalone C, for --cpu {self.cpu}"
        print(f"\nOne call of its {code}:\n")
        print_table(("op", "shape", "kernel", self.unit, "share"), rows, left=(0, 1, 2))


def profile_of(path: Path, options: ModelOptions, cpu: str | None) -> Profile:
    """A model is compiled first. A compiled folder runs on the processor that it was written for."""
    main = None if is_hub_model(path) else Compiled.find(path)
    if main and main.suffix == ".wasm":
        if cpu:
            raise BadInputError("WebAssembly is timed on this machine's processor.", "Leave out --cpu.")
        return _measure_wasm(path, Compiled.read(main))
    model = Compiled.read(main) if main else _compiled(path, options, cpu or "native")
    cpu = cpu or (model.manifest.get("cpu", "generic") if main else "native")
    with Worker() as worker:
        try:
            measuring = worker.create(measure, model, cpu)
            measuring.created.result(None)
            return measuring.start("itself").result()
        except WorkerError as error:
            raise BadInputError(f"{path} does not run ({first_line(error)}).", "Export it again.") from error


def _compiled(path: Path, options: ModelOptions, cpu: str) -> Compiled:
    settings = CSettings(**changed(options), standalone=True, cpu=cpu, verify=False)
    with tempfile.TemporaryDirectory(prefix="qship-") as folder, Workers() as workers:
        written = run_export(TARGETS["c"], path, Path(folder, "c"), settings, workers).path
        return Compiled.read(next(written.glob("*.c")))


def measure(model: Compiled, cpu: str) -> Profile:
    (name, source), (header, text) = model.files.items()
    body, labels = marked(source.decode(), "qs_mark(); {statement} qs_end_step({number});")
    if not labels:
        raise BadInputError(f"{name} does not name its steps.", "Export it again.")
    processor = processor_named(cpu)
    is_counted = processor and is_emulated(processor)
    top = (
        "void qs_mark(void), qs_end_step(int);\n" if is_counted else _CLOCK.replace("STEPS", str(len(labels)))
    )
    content = Compiled("c", {name: (top + body).encode(), header: text}).zip()
    signature = model.contract.stored
    if processor and is_counted:
        core = Emulated(content, signature, processor.name)
        core.run(_noise(signature))
        numbers, counts = np.reshape(core.steps, (-1, 2)).astype(np.int64).T
        costs: Array = np.bincount(numbers, counts, len(labels))
    else:
        flags = tuned(processor) if processor else []
        with closing(HostC(content, signature, ["-std=c11", *flags])) as host:
            costs = 1e6 * _least_seconds(host, _noise(signature), len(labels))
    return Profile(cpu, "instructions" if is_counted else "microseconds", _steps(labels, costs.tolist()))


def _measure_wasm(path: Path, model: Compiled) -> Profile:
    if not (labels := model.manifest.get("steps")):
        raise BadInputError(f"{path} does not name its steps.", "Export it again.")
    signature, (_, loader) = model.contract.stored, model.files
    inputs = _noise(signature)
    sizes = signature.sizes_of([x.shape[1:] for x in inputs])
    with tempfile.TemporaryDirectory(prefix="qship-") as folder:
        files = {f".input{index}": x.tobytes() for index, x in enumerate(inputs)}
        files |= {**model.files, ".host.js": _HOST.read_bytes(), "package.json": b'{"type": "module"}'}
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        request = {
            "loader": Path(folder, loader).as_uri(),
            "steps": len(labels),
            "rounds": _ROUNDS,
            "sizes": sizes,
        }
        command = [node(), ".host.js", json.dumps(request)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BadInputError(f"{path} does not run in Node.js.", "Export it again.")
    return Profile("wasm", "microseconds", _steps(labels, [1000 * x for x in json.loads(done.stdout)]))


def _steps(labels: Sequence[tuple[str, str, str]], costs: Sequence[float]) -> list[Step]:
    return [Step(*label, cost) for label, cost in zip(labels, costs, strict=True)]


def _noise(signature: Signature) -> list[Array]:
    """One call's inputs, at the largest sizes. Wide integers may be indices, so they are zero."""
    rng, spreads = np.random.default_rng(0), {"float32": 1, "int8": 30, "uint8": 30, "int16": 3000}
    return [
        rng.normal(0, spreads.get(x.dtype, 0), (1, *x.largest_shape)).astype(x.dtype)
        for x in signature.inputs
    ]


def _least_seconds(host: HostC, inputs: list[Array], count: int) -> Array:
    """Each step's best time is the one that other programs have disturbed least."""
    seconds = np.ctypeslib.as_array((ctypes.c_double * count).in_dll(host.library, "qs_seconds"))
    least = np.full(count, np.inf)
    for _ in range(_ROUNDS):
        seconds[:] = 0
        host.run(inputs)
        least = np.minimum(least, seconds)
    return least
