"""Users' files: clear errors, and never half a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from qship import BadInputError


def read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if not content:
        raise BadInputError(f"{path} is empty.", "Save or download it again.")
    if content.startswith(b"version https://git-lfs"):
        raise BadInputError(f"{path} is a Git LFS pointer.", "Run `git lfs pull` to get the file.")
    return content


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens at once, so a bad path fails before the work. `path` changes only if the block succeeds."""
    try:
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".holdem-{os.urandom(4).hex()}.tmp")
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}.", "Choose another path.") from None
