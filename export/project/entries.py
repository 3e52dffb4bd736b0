"""Reading qship.toml. Its paths stay as they are written, since the commands run in its folder."""

import argparse
import difflib
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, fields
from pathlib import Path
from typing import Any

from export.backends import TARGETS, Target
from export.destination import main_file
from qship import BadInputError
from qship.runtimes import RUNTIMES, choose_runtimes
from qship.settings.declaring import Declaration, choices_of, comma_list, declarations
from qship.settings.exporting import ExportSettings
from qship.storage.text import read_text
from verify.builtin import model_path

PROJECT, VERSION = Path("qship.toml"), 1
OWN_KEYS = ("model", "output", "target", "runtimes")
SETTING_KEYS = {each.name for target in TARGETS.values() for each in fields(target.settings)}

Table = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    name: str
    target: Target
    model: Path
    output: Path
    runtimes: tuple[str, ...]
    settings: ExportSettings

    @property
    def main_file(self) -> Path:
        return main_file(self.target, self.model, self.output)


def find_project(given: Path | None) -> Path:
    """In the current folder or the nearest above it, as git finds its own."""
    if given:
        return given / PROJECT if given.is_dir() else given
    for depth, folder in enumerate((Path.cwd(), *Path.cwd().parents)):
        if (folder / PROJECT).exists():
            return Path(*[".."] * depth, PROJECT)
    raise BadInputError(
        f"There is no {PROJECT} in this folder or above it.", "Start one by adding --save to an export."
    )


def parse_document(text: str, path: Path) -> Table:
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        remedy = "Put text in quotes, and write paths with / in place of \\."
        raise BadInputError(f"{path} is not valid TOML: {error}.", remedy) from None
    if str(version := document.get("version", VERSION)) != str(VERSION):
        raise BadInputError(f"{path} has version {version!r}, not {VERSION}.", "Upgrade qship to read it.")
    for key in document.keys() & {*OWN_KEYS, *SETTING_KEYS}:
        if not isinstance(document[key], dict):
            raise BadInputError(f"{path}: {key} stands outside a table.", "Put it under [defaults].")
    _require_known(document, ("version", "defaults", "models"), str(path), "key")
    models = document.get("models", {})
    if not all(isinstance(table, dict) for table in (document.get("defaults", {}), models)) or not all(
        isinstance(table, dict) for table in models.values()
    ):
        raise BadInputError(
            f"{path} has a value where a table belongs.", "Start each model with [models.NAME]."
        )
    return document


def read_entries(path: Path, names: Sequence[str] = ()) -> list[Entry]:
    return entries_of(parse_document(read_text(path), path), path, names)


def entries_of(document: Table, path: Path, names: Sequence[str] = ()) -> list[Entry]:
    if not (models := document.get("models")):
        raise BadInputError(
            f"{path} lists no model.", "Add a table [models.NAME], or add --save to an export."
        )
    _require_known(names, models, str(path), "model")
    defaults = _with_known_keys(document.get("defaults", {}), f"{path}, [defaults]")
    entries, outputs = dict[str, Entry](), dict[Path, str]()
    for name, table in models.items():
        place = f"{path}, [models.{name}]"
        own = _with_known_keys(table, place)
        try:
            entry = entries[name] = _entry(name, own, defaults)
        except BadInputError as error:
            raise BadInputError(f"{place}: {error.cause}", error.remedy) from None
        # Models may share a folder, if their files have different names.
        written = entry.main_file
        if (other := outputs.setdefault((path.parent / written).resolve(), name)) != name:
            raise BadInputError(f"{path}: {other} and {name} both write {written}.", "Give each its own.")
    return [entries[name] for name in dict.fromkeys(names or entries)]


def target_of(output: str) -> Target | None:
    return next(
        (target for target in TARGETS.values() if output.rstrip("/").lower().endswith(target.suffix)), None
    )


def _with_known_keys(table: Table, place: str) -> Table:
    """A key may be spelled with hyphens, as its flag is."""
    spelled = {key.replace("-", "_"): value for key, value in table.items()}
    _require_known(spelled, (*OWN_KEYS, *SETTING_KEYS), place, "key")
    return spelled


def _require_known(given: Iterable[str], known: Iterable[str], place: str, what: str) -> None:
    for word in given:
        if word not in known:
            close = difflib.get_close_matches(word.lower(), list(known), 1)
            remedy = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(sorted(known))}."
            raise BadInputError(f"{place}: there is no {what} {word!r}.", remedy)


def _entry(name: str, own: Table, defaults: Table) -> Entry:
    table = defaults | own
    for key in ("model", "output"):
        if not isinstance(table.get(key), str) or not table[key]:
            raise BadInputError(f"it has no {key}.", f'Add a line {key} = "PATH".')
    # A default target is for the outputs whose names say nothing.
    target = None if "target" in own else target_of(table["output"])
    if not (target := target or TARGETS.get(str(table.get("target")))):
        raise BadInputError(
            f"there is no target {table['target']!r}."
            if "target" in table
            else "its output does not tell the target.",
            f"Set target to one of: {', '.join(TARGETS)}.",
        )
    declared = {each.name: (each, declaration) for each, declaration in declarations(target.settings)}
    if foreign := own.keys() - {*declared, *OWN_KEYS}:
        raise BadInputError(f"the target {target.name} takes no {min(foreign)}.", "Leave it out.")
    values = {key: setting_value(*declared[key], value) for key, value in table.items() if key in declared}
    runtimes = _runtimes(table.get("runtimes", ()))
    if "runtimes" not in own:  # The defaults serve all targets, and each takes the runtimes that fit it.
        kind = "tflite" if target.name == "c" and not values.get("standalone") else target.name
        runtimes = tuple(x for x in runtimes if x == "all" or RUNTIMES[x].kind == kind)
    return Entry(
        name, target, model_path(table["model"]), Path(table["output"]), runtimes, target.settings(**values)
    )


def _runtimes(value: Any) -> tuple[str, ...]:
    names = tuple(map(str, value)) if isinstance(value, list | tuple) else comma_list(str(value))
    choose_runtimes(names)
    return names


def setting_value(each: "Field[Any]", declared: Declaration, value: Any) -> Any:
    """As the API takes it, or as text as its flag does. Either way it passes the flag's own check."""
    try:
        if isinstance(each.default, bool):
            if not isinstance(value, bool):
                raise ValueError("it is not true or false")
            return value
        if value is False:  # TOML has no other way to take back a default.
            return each.default
        if not declared.repeated:
            return _parsed(declared, value)
        if isinstance(value, Mapping):
            value = [{key: item} for key, item in value.items()]
        is_one = not isinstance(value, list) or any(isinstance(item, int | float) for item in value)
        return tuple(_parsed(declared, item) for item in ([value] if is_one else value))
    except (argparse.ArgumentTypeError, ValueError, TypeError) as error:
        choices = choices_of(each)
        remedy = f"Choose from: {', '.join(choices)}." if choices else f"It is for: {declared.about}."
        raise BadInputError(f"{each.name} cannot be {value!r}: {error}.", remedy) from None


def _parsed(declared: Declaration, value: Any) -> Any:
    if declared.show is str and isinstance(value, list | Mapping | bool):
        raise ValueError("it takes one number or one text")
    return declared.parse(value if isinstance(value, str) else declared.show(value))
