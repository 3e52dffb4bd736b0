"""What MODEL may be. Imports nothing heavy, so that PyTorch can start before this process is ready."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from qship.formats.kinds import file_kind
from qship.formats.signature import TensorSpec
from qship.names import UserPackages
from qship.processes.workers import Worker, Workers
from qship.settings.reading import ModelOptions
from verify.builtin import load_network, model_path


@dataclass(frozen=True)
class LiveModule:
    module: Any
    packages: UserPackages


Model: TypeAlias = Path | LiveModule


def as_model(model: object, packages: UserPackages) -> Model:
    return model_path(model) if isinstance(model, str | os.PathLike) else LiveModule(model, packages)


def start_torch(model: Model, workers: Workers) -> None:
    """Importing torch takes most of the time of a command, so it begins first."""
    if isinstance(model, Path) and file_kind(model) == "checkpoint":
        torch_worker(workers)


def torch_worker(workers: Workers) -> Worker:
    return workers.get(_import_torch_host, quiet=False)


def load_torch_host(path: Path, options: ModelOptions, given: tuple[TensorSpec, ...]) -> object:
    from verify.torch_host import TorchHost

    return TorchHost(load_network(path, options, given))


def _import_torch_host() -> None:
    import verify.torch_host  # noqa: F401
