"""`--save`: writing an export's flags into qship.toml, and keeping all else there as it was typed."""

import contextlib
import os
import tomllib
from collections.abc import Iterator, MutableMapping
from dataclasses import Field, replace
from pathlib import Path
from typing import Any

import tomlkit

from export.backends import Target
from export.destination import main_file
from export.job import Built
from export.project.entries import (
    PROJECT,
    SETTING_KEYS,
    VERSION,
    Entry,
    Table,
    entries_of,
    find_project,
    parse_document,
    setting_value,
    target_of,
)
from export.project.lock import JUDGING, Lock, editing
from qship import BadInputError
from qship.formats.hub import Repository
from qship.settings.declaring import Declaration, changed, declarations
from qship.settings.exporting import ExportSettings
from qship.settings.paths import module_as_file, split_path
from qship.storage.files import check_writable, write_atomically
from qship.storage.text import read_text
from qship.terminal.command import command_line
from verify.builtin import home_of, model_path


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
        self._asked, self._target, self._model, self._output = name, target, model, output
        self._settings, self._folder = settings, self.path.parent
        _, entry, _ = self._edited()
        with contextlib.chdir(self._folder):
            self.outdated = Lock(PROJECT).files_built(entry)

    def save(self, built: Built) -> str:
        self._settings = replace(self._settings, **built.choice)
        with editing(self.path):
            text, entry, replaced = self._edited()
            is_crlf = self.path.exists() and b"\r" in self.path.read_bytes()
            write_atomically(self.path, text.replace("\n", "\r\n") if is_crlf else text)
        with contextlib.chdir(self._folder):
            Lock(PROJECT).record(entry, built)
        lines = [f"Saved as {entry.name} in {self.path}. Repeat it with: {command_line('build', entry.name)}"]
        return "\n".join([*lines, *(f"  It had {line}" for line in replaced)])

    def _edited(self) -> tuple[str, Entry, list[str]]:
        """The new text, the entry that it gives, and the earlier values that this export replaces."""
        is_started = self.path.exists() and self.path.stat().st_size > 0
        text = read_text(self.path) if is_started else f"version = {VERSION}\n"
        before = parse_document(text, self.path)
        name = self._name(entries_of(before, self.path) if before.get("models") else [])
        own = before.get("models", {}).get(name, {})
        spelled = {key.replace("-", "_"): key for key in own}
        defaults = {key.replace("-", "_"): value for key, value in before.get("defaults", {}).items()}
        edits = {spelled.get(key, key): value for key, value in self._edits(own, spelled, defaults)}
        document = tomlkit.parse(text if text.endswith("\n") else f"{text}\n")
        _apply(document.setdefault("models", tomlkit.table(is_super_table=True)), name, edits)
        text = tomlkit.dumps(document)
        wanted = {key: value for key, value in (own | edits).items() if value is not None}
        try:
            after = tomllib.loads(text)
        except ValueError:
            after = None
        if after != before | {"models": before.get("models", {}) | {name: wanted}}:
            raise BadInputError(
                f"{self.path} is laid out so that {name} cannot be put in safely.",
                "Give each model a table of its own, as [models.NAME].",
            )
        assert after
        [entry] = entries_of(after, self.path, [name])
        return text, entry, [f"{key} = {_item(own[key]).as_string()}" for key in edits if key in own]

    def _name(self, entries: list[Entry]) -> str:
        """An export to the same file is the same model. Other models may share its folder."""
        main = main_file(self._target, self._model, self._output)
        writer = next(
            (x.name for x in entries if (self._folder / x.main_file).resolve() == main.resolve()), None
        )
        if self._asked and writer not in (None, self._asked):
            raise BadInputError(f"{writer} in {self.path} writes {main} already.", f"Give --save {writer}.")
        if name := self._asked or writer:
            return name
        stem, taken = self._output.resolve().stem, {entry.name for entry in entries}
        names = stem, main.stem, f"{stem}-{self._target.name}"
        if name := next((each for each in names if each not in taken), ""):
            return name
        raise BadInputError(f"{self.path} has a model {stem} already.", "Give --save another name.")

    def _edits(self, own: Table, spelled: dict[str, str], defaults: Table) -> Iterator[tuple[str, Any]]:
        """Only what differs from the file. None takes a key out."""
        own = {key: own[typed] for key, typed in spelled.items()}
        table, given = defaults | own, changed(self._settings)
        for key, path in (("model", self._model), ("output", self._output)):
            if key == "model" and Repository.named_by(path):
                if table.get(key) != path.as_posix():
                    yield key, path.as_posix()
            elif key not in table or (self._folder / model_path(table[key])).resolve() != path.resolve():
                yield key, self._relative(path) if home_of(path) == path else path.stem
        usual = target_of(self._relative(self._output))
        if own.get("target", usual.name if usual else None) != self._target.name:
            yield "target", self._target.name
        declared = {
            each.name: (each, declaration) for each, declaration in declarations(type(self._settings))
        }
        for key in own.keys() & SETTING_KEYS - declared.keys():
            yield key, None
        for key, (each, declaration) in declared.items():
            if key == "dump_ir" or (key in JUDGING and key not in given):
                continue  # A team's limits and budgets stay, since they do not change the output.
            value: Any = each.default if isinstance(each.default, str | int) else False
            if key in given:
                items = given[key] if declaration.repeated else [given[key]]
                stored = [self._stored(key, declaration, item) for item in items]
                value = stored if declaration.repeated else stored[0]
            if key not in table:
                if key in given:
                    yield key, value
            elif _meaning(each, declaration, table[key]) != _meaning(each, declaration, value):
                yield key, value

    def _stored(self, key: str, declared: Declaration, value: Any) -> Any:
        if declared.names_file:
            found = split_path(key, value)
            if not found and self._folder.resolve() != Path.cwd():
                found = module_as_file(value)  # `build` runs in the project's folder, and would not find it.
            return self._relative(found[0]) + found[1] if found else str(value)
        if isinstance(value, tuple) and not getattr(value, "name", ""):
            return list(value)
        return value if isinstance(value, str | int | float) else declared.show(value)

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix()


def _meaning(each: "Field[Any]", declared: Declaration, value: Any) -> object:
    """The same for `"100K"` and `100000`."""
    parsed = setting_value(each, declared, value)
    if parsed == each.default:
        return None
    return list(map(declared.show, parsed if declared.repeated else [parsed]))


def _item(value: Any) -> tomlkit.items.Item:
    if not isinstance(value, dict):
        return tomlkit.item(value)
    (table := tomlkit.inline_table()).update(value)
    return table


def _apply(models: MutableMapping[str, Any], name: str, edits: Table) -> None:
    if name not in models:
        models[name] = edits
        return
    table, closing = models[name], []
    # The comments at the end of a table are about the next one, so new keys go before them.
    while isinstance(table, tomlkit.items.Table) and table.value.body and table.value.body[-1][0] is None:
        closing.append(table.value.body.pop())
    for key, value in edits.items():
        if value is None:
            del table[key]
        else:
            table[key] = value
    if closing:
        table.value.body.extend(reversed(closing))
