"""Listing a folder, and writing several files that belong together: all of them, or none."""

import os
import shutil
import signal
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qship.errors import BadInputError
from qship.storage.files import CHOOSE_ANOTHER, check_writable, write_flushed
from qship.terminal.command import handling_interrupts


def files_under(folder: Path, deep: bool = True) -> list[Path]:
    """List its files in order, without hidden ones. Links are followed, to each folder once."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if deep and is_new and not name.startswith("."))
        found += [Path(parent, name) for name in names if is_new and not name.startswith(".")]
    return sorted(found)


def members_of(folder: Path, suffixes: Collection[str], deep: bool = True) -> list[Path]:
    """List its files with these suffixes, or all if there is none."""
    return [path for path in files_under(folder, deep) if not suffixes or path.suffix.lower() in suffixes]


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise BadInputError(f"Cannot write into {folder}: it is a file.", "Give the name of a folder.")
    check_writable(folder / ".qship")


def replace_folder(folder: Path, files: Mapping[str, bytes | str], outdated: Collection[str] = ()) -> None:
    """Other files than the `outdated` stay, since people export into the folder of their own sources.

    All is written aside first. What follows is only renaming, which needs no space and is undone on failure.
    """
    for name in files:
        check_writable(folder / name)
    try:
        with ExitStack() as undo:
            _make_folder(folder, undo)
            with tempfile.TemporaryDirectory(".tmp", ".qship-", folder) as scratch:
                drafts = {Path(scratch, str(index)): name for index, name in enumerate(files)}
                for draft, name in drafts.items():
                    write_flushed(draft, files[name])
                with _uninterrupted(), ExitStack() as undo_moves:
                    for index, name in enumerate(set(outdated) - set(files)):
                        _move_aside(folder / name, Path(scratch, f"outdated-{index}"), undo_moves)
                    for draft, name in drafts.items():
                        _move_in(draft, (folder / name).resolve(), undo_moves)
                    undo_moves.pop_all()
                    undo.pop_all()
    except OSError as error:
        raise BadInputError(
            f"Cannot write {folder}: {error.strerror}. It is as it was.", CHOOSE_ANOTHER
        ) from None


def _make_folder(folder: Path, undo: ExitStack) -> None:
    if not folder.exists():
        _make_folder(folder.parent, undo)
        folder.mkdir()
        undo.callback(folder.rmdir)


def _move_in(draft: Path, target: Path, undo: ExitStack) -> None:
    _make_folder(target.parent, undo)
    if target.exists():
        _move_aside(target, draft.with_suffix(".old"), undo)
    shutil.move(draft, target)
    undo.callback(target.unlink)


def _move_aside(path: Path, aside: Path, undo: ExitStack) -> None:
    undo.callback(shutil.move, shutil.move(path, aside), path)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the last rename."""
    arrived: list[int] = []
    with handling_interrupts(lambda number, _: arrived.append(number)):
        yield
    for each in arrived:
        signal.raise_signal(each)
