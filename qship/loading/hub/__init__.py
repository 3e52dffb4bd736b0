"""Hugging Face models are loaded by their own libraries, which the extra `hub` installs."""

import importlib
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from qship import BadInputError, NotInstalledError, QshipError
from qship.errors import first_line, missing_extra
from qship.loading.hub.fetching import local_folder
from qship.loading.hub.missing import require_needed_weights
from qship.loading.hub.model import HubModel
from qship.loading.user_code import is_code_reference
from qship.settings.reading import ModelOptions
from qship.storage.text import read_text

_CODE_REMEDY = "If you trust its author, add --trust-remote-code."


def open_hub_model(path: Path, options: ModelOptions) -> HubModel:
    if options.arch_args or (options.arch and is_code_reference(options.arch)):
        raise BadInputError(
            f"The config of {path} names its class and its arguments.",
            "Leave out --arch and --arch-args, or give its weights file as MODEL.",
        )
    with explaining_errors(f"{path} cannot be loaded"), torch.random.fork_rng(devices=[]):
        folder = local_folder(path)
        library = _library_of(folder)
        _import_torchvision()
        if library == "timm":
            from qship.loading.hub.from_timm import load
        elif library == "sentence_transformers" and not (options.arch or options.key):
            from qship.loading.hub.from_sentence_transformers import load
        else:
            from qship.loading.hub.from_transformers import load
        model = load(folder, path, options)
        require_needed_weights(model, path, () if options.wrapper else options.only_outputs)
        return model


def _import_torchvision() -> None:
    """PyPI's torchvision fails to import beside a CPU build of torch, and takes the libraries with it.

    They need none of its compiled ops, so the modules that register those are left out.
    """
    try:
        with suppress(ModuleNotFoundError):
            importlib.import_module("torchvision")
    except RuntimeError:
        for name in ("torchvision._meta_registrations", "torchvision._autograd_registrations"):
            sys.modules[name] = ModuleType(name)
        importlib.import_module("torchvision")


def _library_of(folder: Path) -> str:
    config, sentences = _json(folder / "config.json"), _json(folder / "config_sentence_transformers.json")
    if "architecture" in config and "model_type" not in config:
        return "timm"
    # A cross-encoder is a plain classifier, whichever library saved it.
    if (folder / "modules.json").exists() and sentences.get("model_type") != "CrossEncoder":
        return "sentence_transformers"
    return "transformers"


def _json(path: Path) -> dict[str, Any]:
    return json.loads(read_text(path)) if path.exists() else {}


@contextmanager
def explaining_errors(failure: str) -> Iterator[None]:
    """The libraries raise errors of many kinds, and often hide the cause behind a lazy import."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (QshipError, MemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if "torchvision::" in str(cause):
            raise NotInstalledError(
                f"The installed torchvision was built for another torch than {torch.__version__}.",
                "Install torch and torchvision together, from one index.",
            ) from error
        if isinstance(cause, ModuleNotFoundError):
            raise missing_extra(str(cause.name), "hub") from error
        if isinstance(error, ImportError):
            raise NotInstalledError(f"{failure}: {first_line(error)}", "Install what it names.") from error
        if "trust_remote_code" in str(error):
            raise BadInputError(f"{failure} without running its own code.", _CODE_REMEDY) from error
        raise BadInputError(
            f"{failure}: {first_line(error)}", "Check that its own library loads it; --debug shows more."
        ) from error
