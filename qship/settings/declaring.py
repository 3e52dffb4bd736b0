"""Declaring a setting, and turning settings into flags and back."""

import argparse
import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from qship.errors import BadInputError

_PLAIN: dict[Any, Any] = {int: int, float: int | float, str: str | os.PathLike, NoneType: NoneType}
_FIRST_GROUPS = ("reading MODEL", "the parity check", "inputs and outputs")  # --help leaves out an empty one.


@dataclass(frozen=True)
class Declaration:
    about: str
    flag: str = ""  # By default the field's name.
    alias: str = ""
    metavar: str | None = None
    parse: Callable[[str], Any] = str
    show: Callable[[Any], str] = str  # The inverse of `parse`.
    repeated: bool = False  # The flag stands once for each item.
    names_file: bool = False  # In a project file it is relative to that file.
    group: str = ""  # Its heading in --help.


def setting(default: Any, about: str, **details: Any) -> Any:
    """A field of a `Settings` class. A `Literal` type gives its choices."""
    return field(default=default, metadata={"declared": Declaration(about, **details)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for each in fields(self):
            value, choices = getattr(self, each.name), choices_of(each)
            if choices and value != each.default and value not in choices:
                raise BadInputError(
                    f"There is no {each.name} {value!r}.", f"Choose from: {', '.join(choices)}."
                )
            if not choices and value is not each.default and not _may_be(value, each.type):
                raise BadInputError(
                    f"{each.name} cannot be {value!r:.60}.",
                    f"It takes {each.type.__name__ if isinstance(each.type, type) else _plainly(each.type)}.",
                )


def _may_be(value: Any, kind: Any) -> bool:
    """Check plain values and lists of them. Each class of settings looks into what is more complex."""
    if get_origin(kind) in (Union, UnionType):
        return any(_may_be(value, part) for part in get_args(kind))
    if get_origin(kind) is Sequence:  # One item may stand for a list of it.
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        (item,) = get_args(kind)
        return item not in _PLAIN or all(_may_be(x, item) for x in (value if is_list else [value]))
    if get_origin(kind) is os.PathLike:
        return isinstance(value, os.PathLike)
    if kind in (int, float) and hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        value = value.item()
    if kind is bool:
        return value is None or (isinstance(value, Hashable) and value in {False, True})
    if kind is int and isinstance(value, float):
        return value.is_integer()
    return isinstance(value, _PLAIN.get(kind, object))


def _plainly(kind: Any) -> str:
    return re.sub(r"\w+\.", "", str(kind))


S = TypeVar("S", bound=Settings)


def declarations(kind: type[Settings]) -> Iterator[tuple["Field[Any]", Declaration]]:
    return ((each, each.metadata["declared"]) for each in fields(kind))


def choices_of(each: "Field[Any]") -> tuple[str, ...]:
    parts = [part for part in get_args(each.type) if part is not type(None)]
    literal = parts[0] if len(parts) == 1 and get_origin(each.type) is not Literal else each.type
    return get_args(literal) if get_origin(literal) is Literal else ()


def flag_of(each: "Field[Any]") -> str:
    plain = ("--no-" if each.default is True else "--") + each.name.replace("_", "-")
    return each.metadata["declared"].flag or plain


def add_flags(parser: argparse.ArgumentParser, kind: type[Settings]) -> None:
    """A flag that is not given leaves nothing in the parsed arguments."""
    # The usage line would otherwise list every setting, and fill a screen.
    parser.usage = parser.format_usage().removeprefix("usage: ").rstrip().replace("%", "%%") + " [options]"
    groups: dict[str, Any] = {"": parser, **{name: parser.add_argument_group(name) for name in _FIRST_GROUPS}}
    for each, declared in declarations(kind):
        if declared.group not in groups:
            groups[declared.group] = parser.add_argument_group(declared.group)
        how: dict[str, Any] = {"action": "store_false" if each.default else "store_true"}
        if not isinstance(each.default, bool):
            how = {"action": "append" if declared.repeated else "store", "type": declared.parse}
            how |= {"metavar": declared.metavar, "choices": choices_of(each) or None}
        usual = f" (default: {each.default})" if each.default and each.default is not True else ""
        groups[declared.group].add_argument(
            *filter(None, [declared.alias]),
            flag_of(each),
            dest=each.name,
            default=argparse.SUPPRESS,
            help=(declared.about + usual).replace("%", "%%"),
            **how,
        )


def from_keywords(function: str, kind: type[S], keywords: dict[str, Any]) -> S:
    if unknown := keywords.keys() - {each.name for each in fields(kind)}:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    return kind(**keywords)


def taken_from(source: object, kind: type[S]) -> S:
    """The settings of that kind, out of parsed arguments or wider settings."""
    values = {each.name: getattr(source, each.name) for each in fields(kind) if hasattr(source, each.name)}
    return kind(**{name: tuple(x) if isinstance(x, list) else x for name, x in values.items()})


def changed(settings: Settings) -> dict[str, Any]:
    """What differs from the defaults."""
    values = {each: getattr(settings, each.name) for each in fields(settings)}
    return {
        each.name: value
        for each, value in values.items()
        if not (
            value is each.default or (isinstance(value, str | int | float | tuple) and value == each.default)
        )
    }


def replaced_by_defaults(settings: S, names: Collection[str]) -> S:
    return replace(settings, **{each.name: each.default for each in fields(settings) if each.name in names})


def as_flags(settings: Settings) -> list[str]:
    """The command line that gives these settings."""
    words, values = [], changed(settings)
    for each, declared in declarations(type(settings)):
        if each.name not in values:
            continue
        if isinstance(each.default, bool):
            words.append(flag_of(each))
            continue
        for text in map(declared.show, values[each.name] if declared.repeated else [values[each.name]]):
            words += [f"{flag_of(each)}={text}"] if text.startswith("-") else [flag_of(each), text]
    return words


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())


def with_commas(items: Any) -> str:
    return items if isinstance(items, str) else ",".join(map(str, items))
