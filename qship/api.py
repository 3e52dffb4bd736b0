"""The public functions. They import `export` and `verify` only when called, and only ours of those names."""

import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

from qship.errors import naming_shortages
from qship.names import UserPackages, our_packages
from qship.results import Exported, Report
from qship.settings.compiling import CSettings, WasmSettings
from qship.settings.declaring import Settings
from qship.settings.exporting import ExportSettings, TfliteSettings
from qship.settings.judging import CheckSettings

if TYPE_CHECKING:
    from torch import nn

_Path: TypeAlias = str | os.PathLike[str]
_Model: TypeAlias = "_Path | nn.Module"
_Keywords = ParamSpec("_Keywords")
_S = TypeVar("_S", bound=Settings)


class _Export(Protocol[_Keywords]):
    def __call__(
        self, model: _Model, output: _Path | None = None, *_: _Keywords.args, **keywords: _Keywords.kwargs
    ) -> Exported: ...


class _Check(Protocol[_Keywords]):
    """Typing cannot put any number of files before these keywords, so the usual calls are spelled out."""

    @overload
    def __call__(self, model: _Model, *_: _Keywords.args, **keywords: _Keywords.kwargs) -> Report: ...
    @overload
    def __call__(
        self, model: _Model, file: _Path, *_: _Keywords.args, **keywords: _Keywords.kwargs
    ) -> Report: ...
    @overload
    def __call__(self, model: _Model, file: _Path, other: _Path, *more: _Path, **keywords: Any) -> Report: ...


def _checking_with(_: Callable[_Keywords, Settings]) -> Callable[[object], _Check[_Keywords]]:
    return lambda function: cast(_Check[_Keywords], function)


def _exporting_with(_: Callable[_Keywords, Settings]) -> Callable[[object], _Export[_Keywords]]:
    """Gives a function's keywords the types of the fields of its settings."""
    return lambda function: cast(_Export[_Keywords], function)


@_exporting_with(TfliteSettings)
def to_tflite(model: _Model, output: _Path | None = None, **keywords: Any) -> Exported:
    """Do what `qship export tflite` does, for a path or a live module. Keywords are its flags."""
    return _export("tflite", model, output, _settings("to_tflite", TfliteSettings, keywords))


@_exporting_with(ExportSettings)
def to_onnx(model: _Model, output: _Path | None = None, **keywords: Any) -> Exported:
    """Do what `qship export onnx` does."""
    return _export("onnx", model, output, _settings("to_onnx", ExportSettings, keywords))


@_exporting_with(CSettings)
def to_c(model: _Model, output: _Path | None = None, **keywords: Any) -> Exported:
    """Do what `qship export c` does. `output` is a folder."""
    return _export("c", model, output, _settings("to_c", CSettings, keywords))


@_exporting_with(WasmSettings)
def to_wasm(model: _Model, output: _Path | None = None, **keywords: Any) -> Exported:
    """Do what `qship export wasm` does. `output` is a folder."""
    return _export("wasm", model, output, _settings("to_wasm", WasmSettings, keywords))


@_checking_with(CheckSettings)
def check(model: _Model, *files: _Path, **keywords: Any) -> Report:
    """Do what `qship verify` does, and write nothing. A mismatch is in the report, not raised."""
    settings, packages = _settings("check", CheckSettings, keywords), UserPackages.of_caller()
    with our_packages(), naming_shortages():
        from qship.workers import Workers
        from verify.checking import check_files
        from verify.source import as_model

        with Workers() as workers:
            return check_files(as_model(model, packages), list(map(Path, files)), settings, workers)


def _settings(function: str, kind: type[_S], keywords: dict[str, Any]) -> _S:
    if unknown := keywords.keys() - {each.name for each in fields(kind)}:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    return kind(**keywords)


def _export(target: str, model: _Model, output: _Path | None, settings: ExportSettings) -> Exported:
    packages = UserPackages.of_caller()
    with our_packages(), naming_shortages():
        from export.backends import TARGETS
        from export.destination import destination
        from export.job import run_export
        from qship.workers import Workers
        from verify.source import as_model

        source = as_model(model, packages)
        path = destination(TARGETS[target], source, None if output is None else Path(output))
        with Workers() as workers:
            return run_export(TARGETS[target], source, path, settings, workers)
