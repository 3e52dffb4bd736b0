"""From what a build read to digests that hold in another checkout. Paths are relative to the project."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from export.job import counted_suffixes
from export.project.entries import Entry
from qship.settings.paths import named_paths
from qship.storage.folders import files_under, members_of
from qship.storage.reads import Reads, Stamp, absolute, is_installed, stamp_of

UNSETTLED = "changed during the build"  # In place of a digest, so that no file matches it.
# Native libraries open these themselves, which Python does not see.
_NATIVE = (
    *(".h5", ".hdf5", ".nc", ".mat", ".parquet", ".feather", ".arrow", ".mdb", ".safetensors", ".tfrecord"),
    *(".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".wav", ".flac", ".ogg", ".mp3", ".mp4"),
)
_NATIVE_NAME = re.compile(rf"""["']([^"'\n]+(?:{"|".join(map(re.escape, _NATIVE))}))["']""")


class Folder(TypedDict):
    suffixes: list[str]  # Of the files that count. If there is none, all count.
    deep: bool
    sha256: str


def digest(content: bytes | str) -> str:
    """git may change the line ends of a text file, so they do not count."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(data.replace(b"\r\n", b"\n") if _is_text(data) else data).hexdigest()


def file_digest(path: Path) -> str | None:
    """None if it cannot be read."""
    try:
        with path.open("rb") as file:
            is_text = _is_text(file.read(8000))
            file.seek(0)
            if not is_text:
                return hashlib.file_digest(file, "sha256").hexdigest()
            hashed = hashlib.sha256()
            for line in file:
                hashed.update(line.replace(b"\r\n", b"\n"))
            return hashed.hexdigest()
    except OSError:
        return None


def _is_text(content: bytes) -> bool:
    return b"\0" not in content[:8000]


def digest_as_read(path: Path, stamp: Stamp | None) -> str:
    found = file_digest(path)
    return found if found and stamp_of(path) == stamp else UNSETTLED


def folder_digest(path: Path, suffixes: Collection[str], deep: bool) -> str:
    files = {x.relative_to(path).as_posix(): file_digest(x) for x in members_of(path, suffixes, deep)}
    return digest("".join(f"{name} {found}\n" for name, found in sorted(files.items())))


def sources_of(entry: Entry, reads: Reads) -> tuple[dict[str, str], dict[str, Folder]]:
    """The files and the folders that went into an output, beside its model."""
    named = {absolute(path): path for path in named_paths(entry.settings)}
    named_folders = {x: counted_suffixes(entry.settings, named[x]) for x in named if Path(x).is_dir()}
    covered = {str(x) for path, suffixes in named_folders.items() for x in members_of(Path(path), suffixes)}
    opened = {
        path: stamp
        for path, stamp in reads.files.items()
        if path not in (*named, absolute(entry.model))
        and path not in reads.written
        and path not in covered
        and _is_the_users(path)
        and stamp_of(path)  # Scratch files have gone.
    }
    folders = {}
    for path, suffixes in named_folders.items():
        folders[named[path].as_posix()] = _folder(Path(path), suffixes, True, reads)
    for folder, deep in _outermost({Path(path) for path in reads.listed if _is_the_users(path)}):
        present = {absolute(path): path.suffix.lower() for path in files_under(folder, deep)}
        kinds = {suffix for path, suffix in present.items() if path in opened} - {".py"}
        if not kinds or not Path.cwd().is_relative_to(folder):
            kinds |= set(present.values()) & set(_NATIVE)
        if kinds and _portable(folder) not in folders:
            folders[_portable(folder)] = _folder(folder, kinds, deep, reads)
            for path in [path for path, suffix in present.items() if suffix in kinds]:
                opened.pop(path, None)
    stamps = {_portable(Path(path)): stamp for path, stamp in opened.items()}
    for path in named.keys() - named_folders.keys():
        stamps[named[path].as_posix()] = reads.files.get(path, ())
    for file in _named_in_code([Path(name) for name in stamps if name.endswith(".py")]):
        if absolute(file) not in (absolute(entry.model), *reads.written):
            stamps.setdefault(_portable(Path(absolute(file))), stamp_of(file) or ())
    files = {name: digest_as_read(Path(name), stamp) for name, stamp in sorted(stamps.items())}
    return files, dict(sorted(folders.items()))


def _folder(path: Path, suffixes: Collection[str], deep: bool, reads: Reads) -> Folder:
    found = folder_digest(path, suffixes, deep)
    members = set(map(str, members_of(path, suffixes, deep)))
    inside = f"{path}{os.sep}"
    for file in (file for file in reads.files if file.startswith(inside) and file not in reads.written):
        now = stamp_of(file)
        if now != reads.files[file] and (now is None or file in members):
            found = UNSETTLED
    if str(path) not in reads.listed and any(stamp_of(file) for file in members - reads.files.keys()):
        found = UNSETTLED  # Every file of a named folder was noted at the start, so this one came later.
    return {"suffixes": sorted(suffixes), "deep": deep, "sha256": found}


def _outermost(listed: set[Path]) -> Iterator[tuple[Path, bool]]:
    """A folder is deep if all within it were listed too, and then it stands for them."""
    walked: set[Path] = set()
    for folder in sorted(listed, reverse=True):
        if folder.is_dir() and all(x in walked for x in folder.glob("[!.]*") if x.is_dir()):
            walked.add(folder)
    for folder in sorted(listed):
        if folder.parent not in walked:
            yield folder, folder in walked


def _named_in_code(modules: Iterable[Path]) -> Iterator[Path]:
    for module in filter(stamp_of, modules):
        for name in _NATIVE_NAME.findall(module.read_bytes().decode(errors="replace")):
            yield from filter(stamp_of, (Path(name), module.parent / name))


def _is_the_users(path: str) -> bool:
    """What libraries keep in hidden folders, such as ~/.cache, is not on the next machine."""
    parts = Path(_portable(Path(path))).parts
    is_outside = not Path(path).is_relative_to(Path.cwd())
    hidden = {part for part in parts[:-1] if part.startswith(".") and part != ".."}
    return not (is_installed(path) or hidden & {".git", ".cache", ".config"} or (is_outside and hidden))


def _portable(path: Path) -> str:
    """Relative, unless it shares nothing with the project but the root, as /data does."""
    is_near = path.parts[:2] == Path.cwd().parts[:2]
    return Path(os.path.relpath(path) if is_near else path).as_posix()
