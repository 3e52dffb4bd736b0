"""The rule of every command that writes.

It replaces only what qship wrote, or a model file of the target's own kind, and never a file that the job
reads. A file is known by its content, and by marks that every release has written.
"""

import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from qship.errors import BadInputError
from qship.formats.kinds import kind_by_content
from qship.storage.files import LFS_POINTER, check_writable, write_atomically

Sources = Iterable[str | Path]
_HEAD = 4096


@dataclass(frozen=True)
class Replaceable:
    """Says which files an output may replace."""

    name: str  # It ends the sentence "It is not ...".
    accepts: Callable[[Path], object]


def check_output(
    path: Path, kind: Replaceable, sources: Sources = (), remedy: str = "Choose another output."
) -> None:
    """Call it before the work, to fail early. `sources` are the files that the job reads."""
    check_writable(path)
    if not path.exists():
        return
    if any(_is_same(path, source) for source in sources):
        raise BadInputError(f"That would overwrite {path}, which this command reads.", remedy)
    if not may_replace(path, kind):
        raise BadInputError(
            f"That would overwrite {path}, which is not {kind.name}.", f"{remedy} Or move that file away."
        )


def write_output(path: Path, content: bytes | str, kind: Replaceable, sources: Sources = ()) -> None:
    check_output(path, kind, sources)
    write_atomically(path, content)


def may_replace(path: Path, kind: Replaceable) -> bool:
    """An empty file, as `mktemp` leaves one, holds nothing to lose."""
    try:
        return not path.stat().st_size or bool(kind.accepts(path))
    except OSError:
        return False


def check_reports(paths: Mapping[str, Path], sources: Sources) -> None:
    """`paths` is keyed by flag. In `--json a.tflite b.tflite`, the flag has swallowed a model."""
    flags: dict[Path, str] = {}
    sources = list(sources)
    for flag, path in paths.items():
        if (first := flags.setdefault(path.resolve(), flag)) != flag:
            raise BadInputError(
                f"--{first} and --{flag} would be written to the same place.", "Give each a file."
            )
        check_output(path, REPORT, sources, f"Follow --{flag} with a name for the report itself.")


def _is_same(path: Path, other: str | Path) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):
        return False


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def starting_with(name: str, pattern: bytes) -> Replaceable:
    """An editor may have added a byte order mark."""
    return Replaceable(name, lambda path: re.match(pattern, _head(path).removeprefix(b"\xef\xbb\xbf")))


def model_file(kind: str) -> Replaceable:
    def accepts(path: Path) -> bool:
        head = _head(path)
        return kind_by_content(head) == kind or (head.startswith(LFS_POINTER) and path.suffix == f".{kind}")

    return Replaceable("an ONNX file" if kind == "onnx" else "a TFLite file", accepts)


def saved_inputs(names: Iterable[str]) -> Replaceable:
    """An .npz file has no room for a mark, so it is known by the names of its arrays."""
    entries = sorted(f"{name}.npy" for name in names)

    def accepts(path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return sorted(archive.namelist()) == entries
        except zipfile.BadZipFile:
            return False

    return Replaceable("a file of inputs that qship saved", accepts)


def _is_generated(path: Path) -> object:
    head = _head(path)
    if head.startswith(b"\0asm"):
        return b'\x05qship{"version":' in path.read_bytes()  # The custom section with its manifest.
    if head.lower().startswith(b"<!doctype html>"):
        return b'<script id="samples" type="application/json">{"count":' in path.read_bytes()
    return b"Written by qship. Changes are lost at the next export." in head.partition(b"\n")[0]


def _is_report(path: Path) -> object:
    head = _head(path)
    if head.startswith(b"<?xml"):
        return re.search(rb'name="(qship verify |present, fresh and within budget")', path.read_bytes())
    starts = (
        rb'\{\s*"format":\s*"qship-(verify-report|check-report|inspection|eval|match|leaderboard)"',
        rb'<!doctype html>\s*<html lang="en"><meta [^\n]*\s<title>(Parity of |qship check: )',
        rb"### qship check: ",
        rb"rank,player,elo,elo_low,elo_high,",
        rb"a,b,a_bytes,b_bytes,",
    )
    return re.match(b"|".join(starts), head)


GENERATED = Replaceable("a file that qship generated", _is_generated)
REPORT = Replaceable("a report of qship's", _is_report)
CHECKPOINT = Replaceable(
    "a checkpoint that qship wrote", lambda path: re.match(rb"(?s)PK.*qship-checkpoint", _head(path))
)
