"""The table of targets. Each back end legalises the graph for its target, then writes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from qship.settings.compiling import CSettings, WasmSettings
from qship.settings.exporting import ExportSettings, OnnxSettings, TfliteSettings

if TYPE_CHECKING:
    from export.backends.interface import Backend


@dataclass(frozen=True)
class Target:
    """What the command knows before it imports anything heavy."""

    name: str
    about: str
    suffix: str  # Of the output beside MODEL. One without a dot makes a folder.
    settings: type[ExportSettings]
    backend: Callable[[Any], "Backend"]

    @property
    def is_folder(self) -> bool:
        return not self.suffix.startswith(".")


def _tflite(settings: TfliteSettings) -> "Backend":
    from export.backends.tflite.backend import Tflite

    return Tflite(settings)


def _onnx(settings: OnnxSettings) -> "Backend":
    from export.backends.onnx import Onnx

    return Onnx(settings)


def _c(settings: CSettings) -> "Backend":
    if settings.standalone:
        from export.backends.c.backend import StandaloneC

        return StandaloneC(settings)
    from export.backends.micro.backend import Micro

    return Micro(settings)


def _wasm(settings: WasmSettings) -> "Backend":
    from export.backends.wasm.backend import Wasm

    return Wasm(settings)


TARGETS = {
    target.name: target
    for target in (
        Target("tflite", "write a checked TFLite file", ".tflite", TfliteSettings, _tflite),
        Target("onnx", "write a checked, self-contained ONNX file", ".onnx", OnnxSettings, _onnx),
        Target("c", "write C sources: for TensorFlow Lite Micro, or standalone", "_c", CSettings, _c),
        Target("wasm", "write a WebAssembly module with its loader", "_wasm", WasmSettings, _wasm),
    )
}
