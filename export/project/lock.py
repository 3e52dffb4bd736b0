"""qship.lock: what each output was built from, and what was written. Parity alone misses small changes."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from export.job import Built
from export.project.entries import Entry
from export.project.sources import UNSETTLED, digest, digest_as_read, file_digest, folder_digest, sources_of
from qship import BadInputError
from qship.formats.hub import Repository, config_of
from qship.settings.declaring import as_flags, replaced_by_defaults
from qship.settings.judging import Limits
from qship.storage.outputs import starting_with, write_output
from qship.storage.reads import Reads, absolute
from qship.storage.text import read_text

FORMAT, VERSION = "qship-lock", 2
# These only judge a file, so it stays fresh when they change.
JUDGING = (*(each.name for each in fields(Limits)), "strict", "max_size", "max_ram")
_LOCK = starting_with("a lock of qship's", rb'(?s).*"qship-lock"')
_PARTS = {"name": str, "model": str, "flags": str, "sources": dict, "folders": dict, "files": dict}

Record = dict[str, Any]


@contextmanager
def editing(project: Path) -> Iterator[None]:
    """One process at a time reads, changes and writes a project's file and its lock."""
    from filelock import FileLock

    folder = project.resolve().parent.stat()
    owner = hashlib.sha256(os.fsencode(Path.home())).hexdigest()[:8]  # No one may open another user's.
    with FileLock(Path(tempfile.gettempdir(), f"qship-{owner}-{folder.st_dev}-{folder.st_ino}.lock")):
        yield


class Lock:
    """Use it from the project's folder. Records are keyed by the output's main file."""

    def __init__(self, project: Path) -> None:
        self._path = project.with_suffix(".lock")
        self._records = self._read()

    def record(self, entry: Entry, built: Built) -> None:
        sources, folders = sources_of(entry, built.reads)
        record = {
            "name": entry.name,
            **_model_as_read(entry.model, built.reads),
            "flags": _flags(entry),
            "sources": sources,
            "folders": folders,
            "files": {name: digest(content) for name, content in sorted(built.files.items())},
        }
        with editing(self._path):
            self._records = self._read()  # Another build may have written it meanwhile.
            self._records.pop(self._key(entry), None)
            self._records[entry.main_file.as_posix()] = record
            document = {"format": FORMAT, "version": VERSION, "outputs": dict(sorted(self._records.items()))}
            write_output(self._path, json.dumps(document, indent=2) + "\n", _LOCK)

    def pinned(self, entry: Entry) -> Path:
        """A repository stays at the commit of its last build, until the project names another revision."""
        record, repository = self._records.get(self._key(entry), {}), Repository.named_by(entry.model)
        if repository and record.get("model") == entry.model.as_posix() and "commit" in record:
            return repository.at(str(record["commit"]))
        return entry.model

    def files_built(self, entry: Entry) -> list[str]:
        """What its last build put into its folder, and no one has edited since."""
        files = self._records.get(self._key(entry), {}).get("files", {}) if entry.target.is_folder else {}
        inside = (name for name in files if not Path(name).anchor and ".." not in Path(name).parts)
        return [name for name in inside if file_digest(entry.output / name) == files[name]]

    def changes_since_build(self, entry: Entry) -> list[str]:
        """None for an output that the lock does not know: there, parity alone decides."""
        key = self._key(entry)
        if not (record := self._records.get(key)):
            return []
        if "files" not in record:
            return _changes_since_version_1(record, entry)
        changes = []
        if key != entry.main_file.as_posix():
            changes.append(f"it was built as {key}, and {entry.model} would give {entry.main_file}")
        found: dict[Path, tuple[str, str | None]] = {}
        if "commit" not in record and not Repository.named_by(entry.model):
            found[entry.model] = record["model"], file_digest(config_of(entry.model) or entry.model)
        elif record["model"] != entry.model.as_posix():
            changes.append(f"it was built from another model than {entry.model}")
        for name, then in record["sources"].items():
            found[Path(name)] = then, file_digest(Path(name))
        for name, folder in record["folders"].items():
            now = folder_digest(Path(name), folder["suffixes"], folder["deep"])
            found[Path(name)] = folder["sha256"], now if Path(name).is_dir() else None
        for name, then in record["files"].items():
            path = entry.output / name if entry.target.is_folder else entry.output
            found[path] = then, file_digest(path)
        changes += [_change(path, then, now) for path, (then, now) in found.items() if then != now]
        return _changed_flags(record, entry) + changes

    def _key(self, entry: Entry) -> str:
        """Under another name, a model's earlier files are found by the name of its table."""
        renamed = (
            key
            for key, record in self._records.items()
            if record.get("name") == entry.name and Path(key).parent == entry.output
        )
        keys = entry.main_file.as_posix(), *renamed, entry.output.as_posix()
        return next((key for key in keys if key in self._records), "")

    def _read(self) -> dict[str, Record]:
        if not self._path.exists():
            return {}
        try:
            document = json.loads(read_text(self._path))
            records = document["outputs"]
            if (
                document["format"] == FORMAT
                and document["version"] in (1, VERSION)
                and all(map(_is_whole, records.values()))
            ):
                return records
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise BadInputError(
            f"{self._path} is damaged, or from a newer qship.", "Delete it and build again, or upgrade."
        )


def _model_as_read(model: Path, reads: Reads) -> Record:
    """A saved folder is known by its config. Its other files are among the sources."""
    if repository := Repository.named_by(model):
        return {"model": model.as_posix(), "commit": reads.commits[repository.name]}
    file = config_of(model) or model
    return {"model": digest_as_read(file, reads.files.get(absolute(file)))}


def _is_whole(record: Record) -> bool:
    if "files" not in record:
        return {"model", "flags", "sha256"} <= record.keys()
    has_parts = all(isinstance(record[part], kind) for part, kind in _PARTS.items())
    return has_parts and all({"suffixes", "deep", "sha256"} <= x.keys() for x in record["folders"].values())


def _change(path: Path, then: str, now: str | None) -> str:
    if now is None:
        return f"{path} is missing"
    return f"{path} {UNSETTLED}" if then == UNSETTLED else f"{path} has changed since it was built"


def _flags(entry: Entry) -> str:
    return " ".join(as_flags(replaced_by_defaults(entry.settings, (*JUDGING, "verify", "dump_ir")))).replace(
        "\\", "/"
    )


def _changed_flags(record: Record, entry: Entry) -> list[str]:
    before, after = (flags or "no settings" for flags in (record["flags"], _flags(entry)))
    return [] if before == after else [f"it was built with {before}, and now has {after}"]


def _changes_since_version_1(record: Record, entry: Entry) -> list[str]:
    """Such a record stays until its output is built again. It knows only the model and the flags."""
    if record["sha256"] != _version_1_digest(entry.output):
        return []
    if record["model"] != _version_1_digest(entry.model):
        return [f"{entry.model} has changed since it was built"]
    return _changed_flags(record, entry)


def _version_1_digest(path: Path) -> str:
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    parts = (x.read_bytes() for x in sorted(path.glob("*")) if x.suffix in (".c", ".wasm") and x.is_file())
    ours = (x.replace(b"\r\n", b"\n") for x in parts if x.startswith((b"/* Written by qship", b"\0asm")))
    return hashlib.sha256(b"".join(ours)).hexdigest()
