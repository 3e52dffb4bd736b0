"""`--save`: writing an export's flags into qship.toml, and keeping all else there as it was typed."""

import contextlib
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from export.backends import Target
from export.project.entries import (
    PROJECT,
    VERSION,
    Table,
    find_project,
    read_document,
    read_entries,
    target_of,
)
from export.project.lock import Lock
from qship import BadInputError
from qship.command import command_line
from qship.files import check_writable, write_atomically
from qship.settings.declaring import Declaration, changed, declarations
from qship.settings.exporting import ExportSettings
from qship.text import read_text
from verify.builtin import home_of

_HEADING = re.compile(r"^[ \t]*\[[^\[\],\n]+\][ \t]*(#.*)?$", re.MULTILINE)


class Saving:
    """Made before the export, so that a project file that cannot take it fails at once."""

    def __init__(
        self, name: str, target: Target, model: Path, output: Path, settings: ExportSettings
    ) -> None:
        try:
            self.path = find_project(None)
        except BadInputError:
            self.path = PROJECT
        check_writable(self.path)
        document = self._document()
        self._table = self._table_for(target, model, output, settings, document.get("defaults", {}))
        models = document.get("models", {})
        writer = next((key for key, x in models.items() if x.get("output") == self._table["output"]), None)
        if name and writer not in (None, name):
            raise BadInputError(f"{writer} in {self.path} writes {output} already.", f"Give --save {writer}.")
        usual = output.stem if output.stem not in models else f"{output.stem}-{target.name}"
        self.name = name or writer or usual
        if not name and not writer and self.name in models:
            raise BadInputError(f"{self.path} has a model {self.name} already.", "Give --save another name.")
        self._text()

    def save(self) -> str:
        write_atomically(self.path, self._text())
        [entry] = read_entries(self.path, [self.name])
        with contextlib.chdir(self.path.parent):
            Lock(PROJECT).record(entry)
        return f"Saved as {self.name} in {self.path}. Repeat it with: {command_line('build', self.name)}"

    @property
    def _is_started(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def _document(self) -> Table:
        return read_document(self.path) if self._is_started else {}

    def _table_for(
        self, target: Target, model: Path, output: Path, settings: ExportSettings, defaults: Table
    ) -> Table:
        folder, values = self.path.parent, changed(settings)
        table: Table = {"model": _relative(model, folder) if home_of(model) == model else model.stem}
        table["output"] = _relative(output, folder)
        if target_of(table["output"]) is not target:
            table["target"] = target.name
        defaults = {key.replace("-", "_"): value for key, value in defaults.items()}
        for each, declared in declarations(type(settings)):
            if each.name in values:
                items = values[each.name] if declared.repeated else [values[each.name]]
                stored = [_stored(declared, item, folder) for item in items]
                value: Any = stored if declared.repeated else stored[0]
            else:
                value = each.default if isinstance(each.default, str | int) else False
            if value != defaults.get(each.name, None if each.name in values else value):
                table[each.name] = value
        return table

    def _text(self) -> str:
        document = self._document()
        text = read_text(self.path) if self._is_started else f"version = {VERSION}\n"
        kept = {
            key: x for key, x in document.get("models", {}).get(self.name, {}).items() if key == "runtimes"
        }
        added = _compact(tomli_w.dumps({"models": {self.name: self._table | kept}}))
        starts = [match.start() for match in _HEADING.finditer(text)]
        parts = [text[start:end] for start, end in zip([0, *starts], [*starts, len(text)], strict=True)]
        own = [index for index, part in enumerate(parts) if index and self._is_own(part)]
        for index in own:  # Comments at the end of a table belong to the next one.
            tail = re.search(r"(^[ \t]*(#.*)?\n)*\Z", parts[index], re.MULTILINE)
            parts[index] = added * (index == own[0]) + (tail[0] if tail else "")
        text = "".join(parts) if own else f"{text.rstrip()}\n\n{added}"
        try:
            models = tomllib.loads(text)["models"]
        except ValueError:
            models = None
        if models != document.get("models", {}) | {self.name: self._table | kept}:
            raise BadInputError(
                f"{self.path} is laid out so that {self.name} cannot be put in safely.",
                "Give each model a table of its own, as [models.NAME].",
            )
        return text

    def _is_own(self, part: str) -> bool:
        try:
            return self.name in tomllib.loads(part.partition("\n")[0]).get("models", {})
        except ValueError:
            return False


def _stored(declared: Declaration, value: Any, folder: Path) -> Any:
    if declared.names_file:
        # In FILE.py:NAME only the file moves. A name such as `auto` or `package.module:Net` stays.
        file, name = re.split(r"(?=:[\w.]+$)|$", os.fspath(value), maxsplit=1)
        return (
            _relative(Path(file), folder) + name
            if Path(file).exists() and _is_path(value, file)
            else str(value)
        )
    if isinstance(value, tuple) and not getattr(value, "name", ""):
        return list(value)
    return value if isinstance(value, str | int | float) else declared.show(value)


def _is_path(value: object, file: str) -> bool:
    return isinstance(value, Path) or Path(file).suffix in (".py", ".ipynb")


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _compact(toml: str) -> str:
    """tomli-w gives each number of a shape a line of its own."""
    return re.sub(r",\n *(?=\])|(?<=\[)\n +", "", re.sub(r",\n +(?![\] ])", ", ", toml))
