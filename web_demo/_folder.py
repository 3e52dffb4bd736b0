"""Writing a site into a folder that may hold an older one, and files of the user's."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from qship import BadInputError
from qship.files import check_writable
from qship.folders import replace_folder

MANIFEST = "qship-site.json"
FORMAT, VERSION = "qship-site", 1


def own_files(folder: Path) -> set[str]:
    """What the last build wrote there, by its manifest."""
    path = folder / MANIFEST
    if not path.exists():
        return set()
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError):
        manifest = None
    match manifest:
        case {"format": str(kind), "version": int(version)} if kind == FORMAT and version > VERSION:
            raise BadInputError(f"{folder} was built by a newer qship.", "Upgrade, or choose another folder.")
        case {"format": str(kind), "files": list(names)} if kind == FORMAT:
            return {name for name in names if isinstance(name, str) and _is_inside(folder, name)}
    raise BadInputError(
        f"{path} is damaged, so the site's files cannot be told from yours.",
        "Remove the old site's files, or choose another folder with -o.",
    )


def check_destination(folder: Path, names: Iterable[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise BadInputError(f"Cannot write the site to {folder}: it is a file.", "Give a folder with -o.")
    own = own_files(folder)
    for name in names:
        if not _is_inside(folder, name) or ((folder / name).exists() and name not in own):
            raise BadInputError(
                f"{folder / name} is in the way, and an earlier build did not write it.",
                "Move it, or choose another folder with -o.",
            )
        check_writable(folder / name)


def write_site(folder: Path, files: Mapping[str, bytes]) -> None:
    check_destination(folder, files)
    stale = own_files(folder) - set(files)
    replace_folder(folder, files)
    for name in stale:
        with suppress(OSError):
            (folder / name).unlink()
            (folder / name).parent.rmdir()  # Only if that has left it empty.


def _is_inside(folder: Path, name: str) -> bool:
    """False too for a name that leads elsewhere through `..` or a symbolic link."""
    path = folder.resolve() / name
    return path.resolve() == path and folder.resolve() in path.parents
