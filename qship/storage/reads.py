"""Which files a job read, in this process and in its workers, and the state in which it found them.

Nothing is hashed here, so that a plain export pays nothing. A file whose stamp has not moved since it was
read still holds what was read, and can be hashed later.
"""

import os
import pickle
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import IO, Any

Stamp = tuple[int, ...]
UNSETTLED: Stamp = ()  # It marks a file that changed between two reads. No real stamp equals it.


@dataclass
class Reads:
    """Paths are absolute, with their links as they were spelled."""

    files: dict[str, Stamp] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)  # Folders that the user's code looked through.
    written: set[str] = field(default_factory=set)  # Files that the user's code made itself.
    commits: dict[str, str] = field(default_factory=dict)  # Each repository was fetched at this commit.

    def add(self, other: "Reads") -> None:
        for path, stamp in other.files.items():
            if self.files.setdefault(path, stamp) != stamp:
                self.files[path] = UNSETTLED
        self.listed |= other.listed
        self.written |= other.written
        self.commits |= other.commits


_recordings: list[Reads] = []
_watches: list[int] = []  # The process that began each. A DataLoader forks, and its children inherit them.


def stamp_of(path: str | Path) -> Stamp | None:
    """Return None unless it is a regular file."""
    try:
        found = Path(path).stat()
    except (OSError, ValueError):
        return None
    stamp = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return stamp if stat.S_ISREG(found.st_mode) else None


def absolute(path: str | Path) -> str:
    """`resolve` would hide a link that is pointed elsewhere later."""
    return os.path.abspath(path)  # noqa: PTH100


def note_read(path: str | Path) -> None:
    """Call it before the file is read."""
    if _recordings and (stamp := stamp_of(path)):
        note(Reads({absolute(path): stamp}))


def note(reads: Reads) -> None:
    for each in _recordings:
        each.add(reads)


def open_recordings() -> tuple[Reads, ...]:
    return tuple(_recordings)


@contextmanager
def recording() -> Iterator[Reads]:
    _recordings.append(reads := Reads())
    try:
        yield reads
    finally:
        _recordings[:] = [each for each in _recordings if each is not reads]


@contextmanager
def watching() -> Iterator[Reads]:
    """Note whatever Python opens or lists while the user's code runs."""
    _install_hook()
    _watches.append(os.getpid())
    with recording() as reads:
        try:
            yield reads
        finally:
            _watches.pop()
            _journal.collect()


class _Journal:
    """A file through which forked children tell their parent what they read."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._taken = 0

    def prepare(self) -> None:
        if _watches and not self._file:
            self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def send(self, reads: Reads) -> None:
        if self._file:
            message = pickle.dumps(reads)
            self._file.write(len(message).to_bytes(4) + message)

    def collect(self) -> None:
        while self._file and (size := int.from_bytes(os.pread(self._file.fileno(), 4, self._taken))):
            if len(message := os.pread(self._file.fileno(), size, self._taken + 4)) < size:
                return
            self._taken += 4 + size
            note(pickle.loads(message))


_journal = _Journal()


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)
    if sys.platform != "win32":
        os.register_at_fork(before=_journal.prepare)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in ("open", "sqlite3.connect", "os.listdir", "os.scandir"):
        return
    with suppress(TypeError, ValueError, OSError):  # Such as a descriptor in place of a path.
        path = absolute(os.fsdecode(arguments[0] or "."))
        if is_installed(path):
            return
        if event.startswith("os."):
            is_import = "importlib" in sys._getframe(1).f_code.co_filename
            found = Reads() if is_import else Reads(listed={path})
        elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
            found = Reads(written={path})
        else:
            # Python reads a module's cached bytecode in place of its source.
            path = source_from_cache(path) if path.endswith(f".{sys.implementation.cache_tag}.pyc") else path
            found = Reads({path: stamp} if (stamp := stamp_of(path)) else {})
        if os.getpid() == _watches[-1]:
            note(found)
        else:
            _journal.send(found)


def is_installed(path: str) -> bool:
    """Tell whether it is part of Python, a library, qship or the system, and so not the user's."""
    return path.startswith(_installed_folders()) or any(
        part in path for part in ("site-packages", "dist-packages", ".dist-info", ".egg-info")
    )


@cache
def _installed_folders() -> tuple[str, ...]:
    from qship.names import ROOT, SHARED_NAMES

    system = ("/proc", "/sys", "/etc", "/usr/share", "/usr/lib", "/usr/local/share", "/var/cache")
    ours = (ROOT / name for name in (*SHARED_NAMES, "qship"))
    return tuple(f"{folder}{os.sep}" for folder in (Path(os.__file__).parent, *ours, *system))
