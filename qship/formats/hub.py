"""A Hugging Face model is named as `hf:OWNER/NAME[@REVISION]`, or by the folder that it was saved in."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from qship.errors import BadInputError

PREFIX = "hf:"
# Many other folders hold a config.json, so each file is known by a word in it.
_CONFIGS = {"config.json": rb'"(model_type|architecture)"', "modules.json": rb"sentence_transformers"}


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str | None

    @classmethod
    def named_by(cls, model: Path) -> Self | None:
        if not (text := model.as_posix()).startswith(PREFIX):
            return None
        if not (match := re.fullmatch(r"hf:/?((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\S+))?", text)):
            raise BadInputError(
                f"{text} names no repository.", "Write hf:OWNER/NAME or hf:OWNER/NAME@REVISION."
            )
        return cls(match[1], match[2])

    def at(self, revision: str) -> Path:
        return Path(f"{PREFIX}{self.name}@{revision}")


def config_of(folder: Path) -> Path | None:
    """Find the file that marks a folder as a saved model."""
    for name, mark in _CONFIGS.items():
        with suppress(OSError):
            if (folder / name).is_file() and re.search(mark, (folder / name).read_bytes()):
                return folder / name
    return None


def is_hub_model(model: object) -> bool:
    return isinstance(model, Path) and bool(Repository.named_by(model) or config_of(model))
