"""Writing a site into a folder that may hold an older one, and files of the user's."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from qship import BadInputError
from qship.storage.folders import replace_folder
from qship.storage.outputs import Replaceable, check_output

MANIFEST = "qship-site.json"
FORMAT, VERSION = "qship-site", 1
_ANOTHER_FOLDER = "Choose another folder with -o."


def own_files(folder: Path) -> set[str]:
    """List what the last build wrote there, as its manifest says."""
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


def check_destination(folder: Path, names: Iterable[str], sources: Sequence[Path] = ()) -> None:
    if folder.exists() and not folder.is_dir():
        raise BadInputError(f"Cannot write the site to {folder}: it is a file.", "Give a folder with -o.")
    own = {folder / name for name in own_files(folder)}
    kind = Replaceable("from an earlier build of the site", own.__contains__)
    for name in names:
        if not _is_inside(folder, name):
            raise BadInputError(
                f"{folder / name} is in the way: it leads out of the folder.", _ANOTHER_FOLDER
            )
        check_output(folder / name, kind, sources, _ANOTHER_FOLDER)


def write_site(folder: Path, files: Mapping[str, bytes]) -> None:
    check_destination(folder, files)
    stale = own_files(folder) - set(files)
    replace_folder(folder, files)
    for name in stale:
        with suppress(OSError):
            (folder / name).unlink()
            (folder / name).parent.rmdir()  # Only if that has left it empty.


def _is_inside(folder: Path, name: str) -> bool:
    """A name is not inside if it leads elsewhere through `..` or a symbolic link."""
    path = folder.resolve() / name
    return path.resolve() == path and folder.resolve() in path.parents
