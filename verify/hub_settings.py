"""A Hugging Face model's config gives the settings that the user leaves out, and prepares its samples."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.formats.signature import TensorSpec
from qship.loading.user_code import UserCode
from qship.processes.workers import Remote, WorkerError, Workers
from qship.settings.declaring import taken_from
from qship.settings.judging import Judging
from qship.settings.reading import ModelOptions
from qship.terminal.console import note, progress
from verify.given import GivenStream
from verify.readers import TABLES, path_of, sound_files, sounds
from verify.readers.texts import read_texts
from verify.source import torch_worker

S = TypeVar("S", bound=Judging)
_MOST_CLIPS = 64


def with_config(model: Path, settings: S, workers: Workers) -> S:
    config = torch_worker(workers).create(_open_config, model, taken_from(settings, ModelOptions))
    try:
        with progress("Loading the model"):
            config.created.result()
        if remark := config.start("remark").result():
            note(remark)
        defaults = config.start("settings").result()
        if not hasattr(settings, "labels") or settings.labels is not None:
            defaults.pop("labels", None)
        if settings.pixel_mean is not None or settings.pixel_std is not None:
            defaults |= {"pixel_mean": settings.pixel_mean, "pixel_std": settings.pixel_std}
        path = path_of(settings.inputs)
        if path and (samples := _prepared(config, path, settings.seed)):
            defaults["inputs"] = GivenStream(str(path), samples, UserCode([]), settings.seed)
        return replace(settings, **defaults)
    except WorkerError as error:
        raise BadInputError(f"PyTorch could not load {model}: {error}", "--debug shows where.") from error
    finally:
        config.start("close")


def _open_config(model: Path, options: ModelOptions) -> Any:
    from qship.loading.hub.config import Config

    return Config(model, options)


def _prepared(config: Remote, path: Path, seed: int) -> list[dict[str, Array]]:
    if path.suffix.lower() in TABLES and config.start("takes_text").result():
        if not (texts := read_texts(path, seed)):
            raise BadInputError(f"{path} holds no text.", "Write one text in each line.")
        return config.start("tokenised", texts).result()
    if (listening := config.start("listening").result()) and (files := sound_files(path)):
        rate, clip = listening
        return config.start("features", _clips(files, rate, clip, seed)).result()
    return []


def _clips(files: list[Path], rate: int, spec: TensorSpec, seed: int) -> list[Array]:
    found: list[Array] = []
    for file in sounds.drawn(files, _MOST_CLIPS, seed):
        own = list(sounds.clips(sounds.resampled(*sounds.read_sound(file), rate), spec))
        order = np.random.default_rng(seed).permutation(len(own))
        found += [own[at] for at in order[: max(1, _MOST_CLIPS // len(files))]]
    return found
