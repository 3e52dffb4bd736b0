"""The table of runtimes. Their libraries are imported only in worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass

from qship import BadInputError
from qship.workers import Worker, Workers


@dataclass(frozen=True)
class Runtime:
    name: str
    kind: str  # Of the files that it runs.
    runner: str  # module:class in this package. Runners of one module share a worker.
    by_default: bool = False
    resizes: bool = True  # Whether it can choose a dynamic batch size.

    @property
    def target(self) -> str:
        return f"{__name__}.{self.runner}"

    @property
    def in_browser(self) -> bool:
        return self.runner.startswith("pages:")

    def worker(self, workers: Workers) -> Worker:
        return workers.get(self.target.partition(":")[0])


RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime("onnxruntime", "onnx", "onnx_runtime:OnnxRuntime", by_default=True),
        Runtime("litert", "tflite", "litert:LiteRt", by_default=True),
        Runtime("litert-reference", "tflite", "litert:LiteRtReference", by_default=True),
        Runtime("micro", "tflite", "micro:Micro", resizes=False),
        Runtime("tensorflow", "tflite", "tensor_flow:TensorFlow"),
        Runtime("litert-js", "tflite", "pages:LiteRtJs", resizes=False),
        Runtime("tfjs-tflite", "tflite", "pages:TfjsTflite", resizes=False),
        Runtime("onnxruntime-web", "onnx", "pages:OnnxRuntimeWeb"),
    )
}


def choose_runtimes(names: Sequence[str]) -> list[Runtime]:
    if unknown := [name for name in names if name not in (*RUNTIMES, "all")]:
        raise BadInputError(
            f"There is no runtime {unknown[0]!r}.", f"Choose from: {', '.join(RUNTIMES)}, all."
        )
    if not names:
        return [runtime for runtime in RUNTIMES.values() if runtime.by_default]
    return [runtime for runtime in RUNTIMES.values() if runtime.name in names or "all" in names]
