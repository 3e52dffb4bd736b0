"""A Hugging Face model's config gives the settings that the user leaves out, and prepares its samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.dimensions import Dimension
from qship.formats.contract import Port
from qship.formats.signature import TensorSpec, dimensions_of
from qship.processes.workers import Remote, WorkerError, Workers
from qship.settings.declaring import taken_from
from qship.settings.judging import Judging
from qship.settings.reading import ModelOptions
from qship.terminal.console import note, progress
from verify.readers import TABLES, path_of, sound_files, sounds
from verify.readers.lists import GivenList
from verify.readers.texts import read_texts
from verify.source import torch_worker

S = TypeVar("S", bound=Judging)
_MOST_CLIPS = 64


def with_config(model: Path, settings: S, workers: Workers, ports: Sequence[Port]) -> S:
    """`ports` are the inputs of a file that is checked. What they record comes before the config."""
    settings = _with_recorded_shapes(settings, ports)
    config = torch_worker(workers).create(_open_config, model, taken_from(settings, ModelOptions))
    try:
        with progress("Loading the model"):
            config.created.result()
        if remark := config.start("remark").result():
            note(remark)
        defaults = config.start("settings").result()
        for name in ("labels", "sample_rate"):
            if not hasattr(settings, name) or getattr(settings, name) is not None:
                defaults.pop(name, None)
        is_stated = settings.pixel_mean is not None or settings.pixel_std is not None
        if is_stated or any(port.normalisation for port in ports):
            defaults |= {"pixel_mean": settings.pixel_mean, "pixel_std": settings.pixel_std}
        path = path_of(settings.inputs)
        if path and (samples := _prepared(config, path, sounds.stated_rate(settings, ports), settings.seed)):
            defaults["inputs"] = GivenList(str(path), samples, settings.seed)
        return replace(settings, **defaults)
    except WorkerError as error:
        raise BadInputError(f"PyTorch could not load {model}: {error}", "--debug shows where.") from error
    finally:
        config.start("close")


def _with_recorded_shapes(settings: S, ports: Sequence[Port]) -> S:
    options, specs = taken_from(settings, ModelOptions), [port.real for port in ports]
    if not specs or options.input_shapes or options.dims or any(None in spec.shape[1:] for spec in specs):
        return settings
    shapes = [[1, *(n.name if isinstance(n, Dimension) else n for n in spec.shape[1:])] for spec in specs]
    recorded: dict[str, Any] = {
        "input_shapes": shapes,
        "dims": tuple(dimensions_of([replace(x, shape=x.shape[1:]) for x in specs]).values()),
    }
    return replace(settings, **recorded)


def _open_config(model: Path, options: ModelOptions) -> Any:
    from qship.loading.hub.config import Config

    return Config(model, options)


def _prepared(config: Remote, path: Path, stated_rate: int | None, seed: int) -> list[dict[str, Array]]:
    if path.suffix.lower() in TABLES and config.start("takes_text").result():
        if not (texts := read_texts(path, seed)):
            raise BadInputError(f"{path} holds no text.", "Write one text in each line.")
        return config.start("tokenised", texts).result()
    if (listening := config.start("listening", stated_rate).result()) and (files := sound_files(path)):
        rate, clip = listening
        return config.start("features", _clips(files, rate, clip, seed)).result()
    return []


def _clips(files: list[Path], rate: int, spec: TensorSpec, seed: int) -> list[Array]:
    found: list[Array] = []
    for file in sounds.drawn(files, _MOST_CLIPS, seed):
        own = list(sounds.clips(sounds.read_sound(file, rate)[0], spec))
        order = np.random.default_rng(seed).permutation(len(own))
        found += [own[at] for at in order[: max(1, _MOST_CLIPS // len(files))]]
    return found
