"""The public functions that export. They import the rest in a call, since a user's files may hide it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, Protocol, cast

from qship.errors import naming_shortages
from qship.names import UserPackages, our_packages
from qship.results import Exported
from qship.settings.compiling import CSettings, WasmSettings
from qship.settings.declaring import Settings, from_keywords
from qship.settings.exporting import ExportSettings, OnnxSettings, TfliteSettings
from qship.settings.reading import ModelArgument, PathArgument

_Keywords = ParamSpec("_Keywords")


class _Export(Protocol[_Keywords]):
    def __call__(
        self,
        model: ModelArgument,
        output: PathArgument | None = None,
        *_: _Keywords.args,
        **keywords: _Keywords.kwargs,
    ) -> Exported: ...


def _exporting_with(_: Callable[_Keywords, Settings]) -> Callable[[object], _Export[_Keywords]]:
    """Gives a function's keywords the types of the fields of its settings."""
    return lambda function: cast(_Export[_Keywords], function)


@_exporting_with(TfliteSettings)
def to_tflite(model: ModelArgument, output: PathArgument | None = None, **keywords: Any) -> Exported:
    """Do what `qship export tflite` does, for a path or a live module. Keywords are its flags."""
    return _export("tflite", model, output, from_keywords("to_tflite", TfliteSettings, keywords))


@_exporting_with(OnnxSettings)
def to_onnx(model: ModelArgument, output: PathArgument | None = None, **keywords: Any) -> Exported:
    """Do what `qship export onnx` does."""
    return _export("onnx", model, output, from_keywords("to_onnx", OnnxSettings, keywords))


@_exporting_with(CSettings)
def to_c(model: ModelArgument, output: PathArgument | None = None, **keywords: Any) -> Exported:
    """Do what `qship export c` does. `output` is a folder."""
    return _export("c", model, output, from_keywords("to_c", CSettings, keywords))


@_exporting_with(WasmSettings)
def to_wasm(model: ModelArgument, output: PathArgument | None = None, **keywords: Any) -> Exported:
    """Do what `qship export wasm` does. `output` is a folder."""
    return _export("wasm", model, output, from_keywords("to_wasm", WasmSettings, keywords))


def _export(
    target: str, model: ModelArgument, output: PathArgument | None, settings: ExportSettings
) -> Exported:
    packages = UserPackages.of_caller()
    with our_packages(), naming_shortages():
        from export.backends import TARGETS
        from export.destination import destination
        from export.job import run_export
        from qship.processes.workers import Workers
        from verify.source import as_model

        source = as_model(model, packages)
        path = destination(TARGETS[target], source, None if output is None else Path(output))
        with Workers() as workers:
            return run_export(TARGETS[target], source, path, settings, workers)
