"""qship.lock: what each output was built from. Rounding can hide a small change of weights from parity."""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from export.project.entries import Entry
from qship import BadInputError
from qship.files import write_atomically
from qship.settings.declaring import as_flags, replaced_by_defaults
from qship.settings.judging import Limits
from qship.text import read_text

FORMAT, VERSION = "qship-lock", 1
# These only judge a file, so it stays fresh when they change.
_JUDGING = (*(each.name for each in fields(Limits)), "strict", "verify", "max_size", "max_ram")


class Lock:
    def __init__(self, project: Path) -> None:
        self._path = project.with_suffix(".lock")
        self._built: dict[str, Any] = {}
        if self._path.exists():
            try:
                document = json.loads(read_text(self._path))
                is_ours = (document["format"], document["version"]) == (FORMAT, VERSION)
                self._built = dict(document["outputs"])
            except (ValueError, LookupError, TypeError):
                is_ours = False
            if not is_ours:
                raise BadInputError(
                    f"{self._path} is damaged, or from a newer qship.",
                    "Delete it and build again, or upgrade.",
                )

    def record(self, entry: Entry) -> None:
        self._built[entry.output.as_posix()] = _sources(entry) | {"sha256": _digest(entry.output)}
        document = {"format": FORMAT, "version": VERSION, "outputs": dict(sorted(self._built.items()))}
        write_atomically(self._path, json.dumps(document, indent=2) + "\n")

    def change_since_build(self, entry: Entry) -> str:
        """Nothing for an output that was made some other way: there, parity alone decides."""
        built, now = self._built.get(entry.output.as_posix(), {}), _sources(entry)
        if built.get("sha256") != _digest(entry.output):
            return ""
        if built.get("model") != now["model"]:
            return f"{entry.model} has changed since it was built"
        if built.get("flags") != now["flags"]:
            before, after = (flags or "no settings" for flags in (built.get("flags"), now["flags"]))
            return f"it was built with {before}, and now has {after}"
        return ""


def _sources(entry: Entry) -> dict[str, str]:
    flags = " ".join(as_flags(replaced_by_defaults(entry.settings, _JUDGING)))
    return {"model": _digest(entry.model), "flags": flags.replace("\\", "/")}


def _digest(path: Path) -> str:
    """A folder may hold the user's files too, so only the sources and modules at its top count."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    parts = (x.read_bytes() for x in sorted(path.glob("*")) if x.suffix in (".c", ".wasm") and x.is_file())
    ours = (x.replace(b"\r\n", b"\n") for x in parts if x.startswith((b"/* Written by qship", b"\0asm")))
    return hashlib.sha256(b"".join(ours)).hexdigest()
