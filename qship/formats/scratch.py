"""A large file's content, kept on disk so that each process holds only what it is working on."""

import mmap
import shutil
import tempfile
import weakref
from pathlib import Path

from qship import BadInputError

LARGE = 8_000_000  # A file of more bytes than this waits on disk.


class Scratch:
    """The file goes when this object does, or else when the process ends."""

    def __init__(self, content: bytes) -> None:
        try:
            self.path, self._size = Path(tempfile.mkdtemp(prefix="qship-"), "model"), len(content)
            weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)
            self.path.write_bytes(content)
        except OSError as error:
            raise BadInputError(
                f"Cannot write {len(content):,} bytes in {tempfile.gettempdir()}: {error.strerror}.",
                "Make room there, or name another folder in TMPDIR.",
            ) from None

    def __len__(self) -> int:
        return self._size

    def mapped(self) -> mmap.mmap:
        """Only the pages that are read take memory."""
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
