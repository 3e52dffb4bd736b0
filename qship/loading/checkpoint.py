"""qship's own checkpoint format: plain data that `torch.load(weights_only=True)` reads."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from qship.storage.files import write_atomically

FORMAT = "qship-checkpoint"
VERSION = 1


def save_checkpoint(
    path: Path,
    network: torch.nn.Module,
    arch: str,
    arch_args: Mapping[str, Any] | None = None,
    info: Mapping[str, Any] | None = None,
) -> None:
    """`arch` names a built-in architecture. `info` is plain data about how the weights were made."""
    content = io.BytesIO()
    weights = {key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()}
    torch.save(
        {
            "format": FORMAT,
            "version": VERSION,
            "arch": arch,
            "arch_args": dict(arch_args or {}),
            "state_dict": weights,
            "info": dict(info or {}),
        },
        content,
    )
    write_atomically(path, content.getvalue())
