"""The network in the package, which every command takes under the name `pretrained`."""

import os
from pathlib import Path

PRETRAINED = "pretrained"
PRETRAINED_PATH = Path(__file__).parent / "data" / "pretrained.pth"


def model_path(model: str | os.PathLike[str]) -> Path:
    return PRETRAINED_PATH if model == PRETRAINED else Path(model)


def home_of(model: Path) -> Path:
    """Return the path that exported files are named after. For `pretrained` it is in the current folder."""
    return Path(model.name) if model == PRETRAINED_PATH else model
