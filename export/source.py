"""Opening MODEL for export."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from qship.loading.source import ModelOptions, file_kind
from qship.signature import TensorSpec
from qship.workers import Workers

if TYPE_CHECKING:
    from verify.reference import LiveModule, Reference

_HOST_MODULE = "export.capture.exporters"


def start_torch(model: "Path | LiveModule", workers: Workers) -> None:
    """Importing torch takes most of the time, so it begins before this process imports anything."""
    if isinstance(model, Path) and file_kind(model) == "checkpoint":
        workers.get(_HOST_MODULE, quiet=False)


def load_model(
    model: "Path | LiveModule", options: ModelOptions, workers: Workers, given: tuple[TensorSpec, ...] = ()
) -> "Reference":
    start_torch(model, workers)
    importlib.import_module("export.pipeline")  # While the worker is busy.
    from verify.reference import open_reference

    return open_reference(model, options, workers, given, f"{_HOST_MODULE}:ExportingHost")


@contextmanager
def open_model(path: Path, options: ModelOptions) -> Iterator["Reference"]:
    with Workers() as workers:
        yield load_model(path, options, workers)
