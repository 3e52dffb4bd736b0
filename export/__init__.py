"""Export a PyTorch network to TFLite, ONNX or C. A file gets its name only after it has passed parity."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

from export._result import Exported
from export._settings import Batch, Precision, Settings
from qship._keywords import ModelKeywords
from qship.names import UserPackages, our_packages

if TYPE_CHECKING:
    from torch import nn

__all__ = ["Exported", "to_c", "to_onnx", "to_tflite"]

_Model: TypeAlias = "str | os.PathLike[str] | nn.Module"
_Output: TypeAlias = str | os.PathLike[str] | None


class _OnnxKeywords(ModelKeywords, total=False):
    batch: Batch | None
    exporter: Literal["auto", "torchscript", "dynamo"]
    max_size: int | None
    verify: bool
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None
    seed: int
    atol: float | None
    rtol: float | None
    min_agreement: float | None


class _TfliteKeywords(_OnnxKeywords, total=False):
    precision: Precision
    group_conv: Literal["rewrite", "native"]
    converter: Literal["builtin", "tinynn"]


def to_tflite(model: _Model, output: _Output = None, **keywords: Unpack[_TfliteKeywords]) -> Exported:
    """Do what `python -m export tflite` does, for a path or a live module. Keywords are its flags."""
    return _export("tflite", model, output, dict(keywords), _TfliteKeywords)


def to_onnx(model: _Model, output: _Output = None, **keywords: Unpack[_OnnxKeywords]) -> Exported:
    """Do what `python -m export onnx` does."""
    return _export("onnx", model, output, dict(keywords), _OnnxKeywords)


def to_c(model: _Model, output: _Output = None, **keywords: Unpack[_TfliteKeywords]) -> Exported:
    """Do what `python -m export c` does. `output` is a folder."""
    return _export("c", model, output, dict(keywords), _TfliteKeywords)


def _export(target: str, model: _Model, output: _Output, keywords: dict[str, Any], allowed: type) -> Exported:
    if unknown := keywords.keys() - allowed.__annotations__:
        raise TypeError(f"to_{target}() got an unexpected keyword argument {min(unknown)!r}")
    settings = Settings(
        **{field.name: keywords.pop(field.name) for field in fields(Settings) if field.name in keywords}
    )
    packages = UserPackages.of_caller()
    with our_packages():
        from export._job import destination, run_export
        from qship.loading.source import ModelOptions
        from qship.workers import Workers
        from verify.reference import as_model

        source = as_model(model, packages)
        path = destination(target, source, None if output is None else Path(output))
        with Workers() as workers:
            return run_export(target, source, path, ModelOptions(**keywords), settings, workers)
