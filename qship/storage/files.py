"""Reading and writing users' files: clear errors, and never half a file."""

import os
import stat
from pathlib import Path

from qship.errors import BadInputError
from qship.storage.reads import note_read

CHOOSE_ANOTHER = "Choose a path in a folder that you can write to."
LFS_POINTER = b"version https://git-lfs"
MODEL_SUFFIXES = (".pth", ".pt", ".ckpt", ".pth.tar", ".safetensors", ".pt2", ".onnx", ".tflite")
_HEAD = 512


def read_head(path: Path) -> bytes:
    """Read the first bytes of a file, and refuse what a failed download often leaves in its place."""
    note_read(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise BadInputError(f"{path} is {kind}.", "Give the path of a file.")
        with path.open("rb") as file:
            head = file.read(_HEAD)
    except FileNotFoundError:
        raise BadInputError(f"{path} does not exist.", "Check the path.") from None
    except OSError as error:
        raise BadInputError(f"{path} cannot be read: {error.strerror}.", "Check its permissions.") from None
    if not head:
        raise BadInputError(f"{path} is empty.", "Save or download it again.")
    if head.startswith(LFS_POINTER):
        raise BadInputError(f"{path} is a Git LFS pointer, not the file itself.", "Run `git lfs pull`.")
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        raise BadInputError(f"{path} is a web page.", "Download the raw file, not the page that shows it.")
    return head


def check_writable(path: Path) -> None:
    """Fail before the work, not after it. Missing folders are fine: writing creates them."""
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise BadInputError(f"Cannot write {path}: it is {kind}.", "Give the name of a file.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        probe = _temporary_name(folder / path.name)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise _unwritable(path, error) from None


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write under a temporary name and rename, so that `path` is always the old file or the new one."""
    target = path.resolve()  # Write through a symbolic link, not over it.
    temporary = _temporary_name(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_flushed(temporary, content)
            if target.exists():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None


def write_flushed(path: Path, content: bytes | str) -> None:
    with path.open("wb") as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def cache_folder() -> Path:
    """Downloads are kept in `QSHIP_CACHE`, or else in the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("QSHIP_CACHE") or user_cache_path("qship", appauthor=False))


def _temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}.tmp")


def _unwritable(path: Path, error: OSError) -> BadInputError:
    return BadInputError(f"Cannot write {path}: {error.strerror}.", CHOOSE_ANOTHER)
