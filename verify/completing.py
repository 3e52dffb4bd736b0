"""Settings are completed before a model is opened: by its config, and with samples that need a reader."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from qship.formats.hub import is_hub_model
from qship.formats.kinds import file_kind
from qship.processes.workers import Workers
from qship.settings.declaring import taken_from
from qship.settings.judging import Judging
from qship.settings.reading import ModelOptions
from verify.readers import TABLES, TENSORS, path_of, sound_files
from verify.source import Model

if TYPE_CHECKING:
    from qship.formats.contract import Port

S = TypeVar("S", bound=Judging)


def completed(model: Model, settings: S, workers: Workers, ports: Sequence["Port"] = ()) -> S:
    if isinstance(model, Path) and is_hub_model(model):
        from verify.hub_settings import with_config

        settings = with_config(model, settings, workers, ports)
    path = path_of(settings.inputs)
    given = _opened(path, model, settings, workers, ports) if path else None
    return replace(settings, inputs=given) if given else settings


def _opened(path: Path, model: Model, settings: Judging, workers: Workers, ports: Sequence["Port"]) -> Any:
    """Return a `Given`, or None for arrays, pictures and functions, which are opened later."""
    options = taken_from(settings, ModelOptions)
    if files := sound_files(path):
        from verify.readers.sounds import GivenSounds, stated_rate

        is_exported = isinstance(model, Path) and file_kind(model) != "checkpoint"
        has_shape = is_exported or bool(options.input_shapes)
        return GivenSounds(str(path), files, has_shape, stated_rate(settings, ports))
    if path.suffix.lower() in TABLES and path.is_file():
        from verify.readers.tables import GivenTable

        return GivenTable(path, settings.seed)
    if path.suffix.lower() in TENSORS and path.is_file():
        from verify.readers.tensors import given_tensors

        return given_tensors(path, options.trust_pickle, settings.seed, workers)
    return None
