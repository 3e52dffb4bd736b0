"""What is saved beside the weights is rebuilt from plain data so that nothing in a checkpoint runs."""

import argparse
import inspect
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

_IGNORED = [
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
    *(f"builtins.{name}" for name in ("dict", "float", "frozenset", "int", "list", "range", "slice")),
    "numpy.dtype",
    "numpy.ndarray",
    "torch.torch_version.TorchVersion",
]
_NUMBER_TYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")


class _Placeholder:
    """Stands in for a value that is never needed."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None: ...


class _PlainDict:
    """The restricted unpickler fills no subclass of dict."""

    def __new__(cls, *content: Any) -> Any:
        return dict(*content)


def _number(dtype: _Placeholder, content: bytes = b"") -> object:
    code = dtype.arguments[0]
    return np.frombuffer(content, str(code)).item() if code in _NUMBER_TYPES else _Placeholder()


SAFE_GLOBALS: list[Any] = [
    *((_Placeholder, name) for name in _IGNORED),
    *((_number, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(
        (lambda *parts: Path(*parts), f"{module}.{kind}Path")
        for module in ("pathlib", "pathlib._local")
        for kind in ("Posix", "Windows")
    ),
    argparse.Namespace,
    types.SimpleNamespace,
    (lambda *_: {}, "collections.defaultdict"),
    (lambda *_: [], "collections.deque"),
    *(
        (_PlainDict, f"{package}.utilities.{module}.AttributeDict")
        for package in ("lightning.fabric", "lightning_fabric", "lightning.pytorch", "pytorch_lightning")
        for module in ("data", "parsing")
    ),
]


class _Options(dict[str, Any]):
    """A class may take all its options as one argument, and read them as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def saved_arguments(content: object, factory: Callable[..., Any]) -> dict[str, Any]:
    """Return those of Lightning's hyperparameters that the factory takes."""
    if not isinstance(content, Mapping) or not callable(factory):
        return {}
    saved = content.get("hyper_parameters", content.get("hparams"))
    saved = vars(saved) if isinstance(saved, argparse.Namespace) else saved
    if not isinstance(saved, Mapping):
        return {}
    values = {
        key: value
        for key, value in saved.items()
        if isinstance(key, str) and not key.startswith("_") and not isinstance(value, _Placeholder)
    }
    parameters = inspect.signature(factory).parameters
    whole = content.get("hparams_name", "hparams")
    if whole != "kwargs" and whole in parameters.keys() - values.keys():
        return {whole: _Options(values)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {key: value for key, value in values.items() if takes_any or key in parameters}
