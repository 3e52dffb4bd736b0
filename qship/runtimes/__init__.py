"""The table of runtimes. A runtime's library is imported only where a file is run on it."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qship.errors import BadInputError
from qship.runtimes.processors import PROCESSORS

if TYPE_CHECKING:
    from qship.formats.signature import Signature
    from qship.processes.workers import Remote, Worker, Workers
    from qship.runtimes.protocol import Runner


@dataclass(frozen=True)
class Runtime:
    name: str
    kind: str  # Of the files that it runs.
    runner: str  # module:callable in this package. Runners of one module share a worker.
    by_default: bool = False
    resizes: bool = True  # Whether it can choose a dynamic batch size.
    in_browser: bool = False  # Its runner then takes the keyword `browser`.
    is_processor: bool = False  # Its runner then takes its name as `cpu`.

    @property
    def most_samples(self) -> int | None:
        """An emulator is too slow to run them all."""
        is_slow = self.name in PROCESSORS and _import("host").is_emulated(PROCESSORS[self.name])
        return 32 if is_slow else None

    def load(
        self, content: bytes | Path, signature: "Signature", options: dict[str, Any] | None = None
    ) -> "Runner":
        """The file, ready to run in this process."""
        module, _, runner = self.runner.partition(":")
        kind = getattr(_import(module), runner)
        if isinstance(content, Path) and not getattr(kind, "opens_paths", False):
            content = content.read_bytes()
        cpu = {"cpu": self.name} if self.is_processor else {}
        return kind(content, signature, **cpu, **(options or {}))

    def open(
        self, workers: "Workers", content: bytes | Path, signature: "Signature", **options: Any
    ) -> "Remote":
        """The file, loading in the runtime's worker."""
        return self.worker(workers).create(self.load, content, signature, options)

    def worker(self, workers: "Workers") -> "Worker":
        return workers.get(_import, self.runner.partition(":")[0])


def _import(module: str) -> Any:
    return importlib.import_module(f"{__name__}.{module}")


RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime("onnxruntime", "onnx", "onnx_runtime:OnnxRuntime", by_default=True),
        Runtime("litert", "tflite", "litert:LiteRt", by_default=True),
        Runtime("litert-reference", "tflite", "litert:LiteRtReference", by_default=True),
        Runtime("micro", "tflite", "micro:Micro", resizes=False),
        Runtime("tensorflow", "tflite", "tensor_flow:TensorFlow"),
        Runtime("litert-js", "tflite", "pages:LiteRtJs", resizes=False, in_browser=True),
        Runtime("tfjs-tflite", "tflite", "pages:TfjsTflite", resizes=False, in_browser=True),
        Runtime("onnxruntime-web", "onnx", "pages:OnnxRuntimeWeb", in_browser=True),
        Runtime("c", "c", "c:HostC", by_default=True, resizes=False),
        Runtime("cortex-m4", "c", "cortex_m4:CortexM4", resizes=False),
        *(
            Runtime(name, "c", "tuned_c:load", resizes=False, is_processor=True)
            for name, processor in PROCESSORS.items()
            if not processor.emulation or processor.emulation.is_runtime
        ),
        Runtime("wasm", "wasm", "wasm:Wasm", by_default=True, resizes=False),
        Runtime("wasm-simd", "wasm", "wasm:PlainWasm", by_default=True, resizes=False),
    )
}
# For each kind of file: the runtime that runs it as it is written, and the one that shows its layers.
PLAIN = {
    "onnx": Runtime("onnxruntime", "onnx", "onnx_runtime:PlainOnnxRuntime"),
    "tflite": RUNTIMES["litert-reference"],
}
TRACERS = {"onnx": PLAIN["onnx"], "tflite": Runtime("litert", "tflite", "litert:LiteRtTracer")}


def choose_runtimes(names: Sequence[str]) -> list[Runtime]:
    if unknown := [name for name in names if name not in (*RUNTIMES, "all")]:
        raise BadInputError(
            f"There is no runtime {unknown[0]!r}.", f"Choose from: {', '.join(RUNTIMES)}, all."
        )
    if not names:
        return [runtime for runtime in RUNTIMES.values() if runtime.by_default]
    return [runtime for runtime in RUNTIMES.values() if runtime.name in names or "all" in names]
