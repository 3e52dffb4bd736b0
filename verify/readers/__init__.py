"""Samples as people keep them: tables, sound, text and saved tensors. Importing this loads nothing heavy."""

import os
from pathlib import Path
from typing import Any

from qship.storage.folders import files_under

SOUNDS = (".wav", ".flac", ".ogg", ".mp3")
TABLES = (".csv", ".tsv", ".txt")
TENSORS = (".pt", ".pth", ".safetensors")


def path_of(inputs: Any) -> Path | None:
    return Path(inputs) if isinstance(inputs, str | os.PathLike) else None


def sound_files(path: Path) -> list[Path]:
    """A folder may hold a few pictures or lists beside its recordings, and the reverse."""
    from verify.images import SUFFIXES

    files = files_under(path) if path.is_dir() else [path]
    sounds = [file for file in files if file.suffix.lower() in SOUNDS]
    return sounds if len(sounds) > sum(file.suffix.lower() in SUFFIXES for file in files) else []
