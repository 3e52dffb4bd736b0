"""The names of classes: one to a line, with or without their numbers, or as JSON."""

import ast
import csv
import json
import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from qship.errors import BadInputError
from qship.storage.text import read_text

_REMEDY = 'Write one name to a line, in the order of the classes, or a JSON list such as ["cat", "dog"].'
_OTHER_FORMATS = (".yaml", ".yml", ".pbtxt", ".xml", ".toml", ".py")
_SEPARATOR = r"(?P<mark>\s*[,;:=|\t]\s*|[.)]\s+|\s+-+>?\s+|\s+)"
_NUMBER = r"""["']?(?P<number>[0-9]{1,9})(?:\.0)?["']?"""
_NUMBERED = (
    re.compile(rf"{_NUMBER}{_SEPARATOR}(?P<name>.+)"),
    re.compile(rf"(?P<name>.+?){_SEPARATOR}{_NUMBER}"),
)
_HEADER = re.compile(
    r"(\W*(id|idx|index|number|no|class(es)?|labels?|names?|category|display)[\W_]*)+", re.IGNORECASE
)


def read_labels(source: str | os.PathLike[str] | Sequence[str]) -> tuple[str, ...]:
    """Return them in the order of the classes. An empty line among plain names gives an empty name."""
    if not isinstance(source, str | os.PathLike):  # These are the names themselves.
        return tuple(re.sub(r"[\x00-\x1f]+", " ", name) for name in source)
    path = Path(source)
    text = read_text(path).replace("\ufeff", "").strip()
    try:
        if path.suffix.lower() in _OTHER_FORMATS:
            raise ValueError(f"labels are not read from {path.suffix} files")
        data = _as_data(text, path)
        labels = _from_data(data) if data else _from_lines([line.strip() for line in text.split("\n")])
        if odd := next((name for name in labels if re.search(r"[\x00-\x08\n-\x1f]", name)), ""):
            raise ValueError(f"{odd[:40]!r} has a line break or a control character in it")
        if not any(labels):
            raise ValueError("it holds no labels")
    except ValueError as error:
        raise BadInputError(f"{path} cannot be read as labels: {error}.", _REMEDY) from None
    return tuple(labels)


def _as_data(text: str, path: Path) -> Any:
    """Parse JSON, or a list or dict as Python prints it. A plain name, such as [PAD], may start like one."""
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return ast.literal_eval(text)
    if path.suffix.lower() == ".json" or re.match(r"""[\[{]\s*(["']\w|\d+:)""", text):
        raise ValueError("it is not a whole JSON list or object")
    return None


def _from_data(data: Any) -> list[str]:
    if isinstance(data, dict) and "id2label" in data:  # A Hugging Face config.
        data = data["id2label"]
    if isinstance(data, dict) and all(type(value) is int for value in data.values()):
        data = _in_order([(number, name) for name, number in data.items()])
    elif isinstance(data, dict) and all(str(key).isdecimal() for key in data):
        data = _in_order([(int(number), name) for number, name in data.items()])
    if not isinstance(data, list) or not all(isinstance(name, str) for name in data):
        raise ValueError("its JSON is neither a list of names, nor a map between numbers and names")
    return data


def _from_lines(lines: list[str]) -> list[str]:
    if all(re.search(r"\w.*[,;]$", line) for line in lines if line.strip(",;")):
        lines = [line.rstrip(",; ") for line in lines]  # A spreadsheet's empty columns.
    rows = [line for line in lines if line.strip(",; ")]
    has_header = len(rows) > 1 and _HEADER.fullmatch(rows[0])
    body = rows[1:] if has_header else rows
    for pattern in _NUMBERED:
        matches = [found for row in body if (found := pattern.fullmatch(row))]
        if len(matches) == len(body) and _are_class_numbers(matches):
            _require_one_column([found["name"] for found in matches], matches[0]["mark"].strip(" "))
            return _in_order([(int(found["number"]), _unquoted(found["name"])) for found in matches])
        if len(body) > len(matches) > len(body) / 2 and _count_from_zero(matches):
            stray = next(row for row in body if not pattern.fullmatch(row))
            raise ValueError(f"line {lines.index(stray) + 1}, {stray[:40]!r}, has no number as the others do")
    if has_header and re.search(r"[,;\t]", rows[0]):
        raise ValueError(f"the rows under {rows[0][:40]!r} are not each a number and a name")
    if rows and all(row.startswith(("- ", "* ")) for row in rows):
        raise ValueError("its lines start with bullets")
    return list(map(_unquoted, lines))


def _are_class_numbers(matches: Sequence[re.Match[str]]) -> bool:
    """In `20 km/h`, `3 stars`, `1:30` and `class 0`, the number is part of the name."""
    names, numbers = {found["name"] for found in matches}, sorted(int(x["number"]) for x in matches)
    has_marks = all(found["mark"].strip(" ") for found in matches)
    are_distinct = len(names) > len(matches) * (0.5 if has_marks else 0.9)
    if not are_distinct or not any(re.search(r"[^\W\d]", name) for name in names):
        return False
    if numbers[-1] > len(numbers) and all(re.search(r"\d", name) for name in names):
        return False  # Spans, such as `10 to 20 years`.
    if numbers[0] == 0 or has_marks:
        return True
    if numbers == list(range(1, len(numbers) + 1)):
        raise ValueError(f"the number in {matches[0][0][:40]!r} may be the class's, or part of its name")
    return False


def _count_from_zero(matches: Sequence[re.Match[str]]) -> bool:
    numbers = sorted(int(found["number"]) for found in matches)
    return numbers == list(range(len(numbers))) and _are_class_numbers(matches)


def _require_one_column(names: list[str], separator: str) -> None:
    if separator in (",", ";", "\t", "|") and all(len(x) > 1 for x in csv.reader(names, delimiter=separator)):
        raise ValueError("it has several columns beside the numbers")


def _in_order(pairs: list[tuple[int, Any]]) -> list[Any]:
    pairs = sorted(pairs, key=lambda pair: pair[0])
    for wanted, (number, _) in enumerate(pairs, start=1 if pairs and pairs[0][0] > 0 else 0):
        if number != wanted:
            raise ValueError(f"it numbers its classes, and has {number} where {wanted} belongs")
    return [name for _, name in pairs]


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(r""""((?:[^"]|"")+)",?|'([^']+)',?""", name)
    return (quoted[2] or quoted[1].replace('""', '"')) if quoted else name
