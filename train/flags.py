"""Config as command-line flags and as TOML."""

import argparse
import difflib
import json
import tomllib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import tomlkit

from model.pretrained import PRETRAINED
from qship import BadInputError, __version__
from qship.storage.text import read_text
from qship.terminal.command import command_line
from train.config import Config, default_of

VERSION = 1
PRETRAINED_RECIPE = Path(__file__).parent / "pretrained.toml"
NAMES = [setting.name for setting in fields(Config)]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_config_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("settings", Config.__doc__).add_argument
    for setting in fields(Config):
        default, about = default_of(setting.name), setting.metadata["about"]
        if isinstance(default, bool):
            add(flag(setting.name), action=argparse.BooleanOptionalAction, help=about)
        elif isinstance(default, dict):
            add(flag(setting.name), type=_json_object, metavar="JSON", help=about)
        else:
            metavar = (
                "|".join(setting.metadata["choices"]) or {int: "N", float: "X", str: "NAME"}[type(default)]
            )
            about += f" (default: {default})" if default else ""
            add(flag(setting.name), type=type(default), metavar=metavar, help=about)


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return what the user set. Flags override the file of --config."""
    flags = {name: value for name in NAMES if (value := getattr(args, name)) is not None}
    if args.config is None:
        return flags
    from_file = read_settings(PRETRAINED_RECIPE if args.config == PRETRAINED else Path(args.config))
    return with_changes(from_file, flags)


def with_changes(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A new bound replaces both old ones: `--minutes 60` should not stop early at an old `steps`."""
    unbounded = {"minutes": 0.0, "steps": 0} if changes.keys() & {"minutes", "steps"} else {}
    return settings | unbounded | changes


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = {key.replace("-", "_"): value for key, value in tomllib.loads(read_text(path)).items()}
    except (ValueError, RecursionError) as error:
        raise BadInputError(
            f"{path} is not valid TOML: {error}.", "Write lines such as: minutes = 5"
        ) from None
    if (version := settings.pop("version", VERSION)) != VERSION:
        raise BadInputError(f"{path} has version {version!r}, not {VERSION}.", "Upgrade qship to read it.")
    for name in settings:
        if name not in NAMES:
            close = difflib.get_close_matches(name.lower(), NAMES, 1)
            listed = f"The keys are the settings in `{command_line('train', '--help')}`."
            remedy = f"Did you mean {close[0]}?" if close else listed
            raise BadInputError(f"{path}: there is no setting {name!r}.", remedy)
    try:
        Config(**settings)
    except BadInputError as error:
        raise BadInputError(f"{path}: {error.cause}", error.remedy) from None
    return settings


def to_toml(config: Config, path: Path) -> str:
    """The comments of a file that is there already stay."""
    heading = f"# A run of qship {__version__}. Repeat it with: qship train --config THIS_FILE\n"
    document = tomlkit.parse(read_text(path) if path.exists() else heading)
    spelled = {key.replace("-", "_"): key for key in document}
    for name, value in {"version": VERSION, **asdict(config)}.items():
        if document.get(key := spelled.get(name, name)) != value:
            document[key] = value
    return tomlkit.dumps(document)


def _json_object(text: str) -> Any:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"""{text} is not a JSON object such as '{{"channels": 32}}'""")
