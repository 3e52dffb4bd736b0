"""A file is written bit by bit, and yet never left half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from qship import BadInputError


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
