"""The files and folders that settings name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from qship.settings.declaring import Settings, changed, declarations

_CODE = ("arch", "wrapper", "domain")  # These name no data, so a word stays one beside a file of its name.


def is_file(place: str) -> bool:
    """Tell whether the place before `:NAME` is spelled as a file, and not as a module."""
    return place.lower().endswith((".py", ".ipynb")) or "/" in place or "\\" in place


def split_path(key: str, value: object) -> tuple[Path, str] | None:
    """Split a value into its file and the `:NAME` after it. A word, a module or an object gives None."""
    if not isinstance(value, str | os.PathLike):
        return None
    text = os.fspath(value)
    if key not in _CODE and _exists(text):
        return Path(text), ""
    place, name = re.split(r"(?=:[\w.]+$)|$", text, maxsplit=1)
    return (Path(place), name) if is_file(place) and _exists(place) else None


def module_as_file(value: object) -> tuple[Path, str] | None:
    """Turn `package.module:NAME` into a file and `:NAME`, if the current folder holds it."""
    text = str(value)
    module, _, name = text.rpartition(":" if ":" in text else ".")
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    place = Path(*module.split("."))
    return next(
        ((x, f":{name}") for x in (place / "__init__.py", place.with_suffix(".py")) if x.is_file()), None
    )


def named_paths(settings: Settings) -> Iterator[Path]:
    values = changed(settings)
    for each, declared in declarations(type(settings)):
        if declared.names_file and (found := split_path(each.name, values.get(each.name))):
            yield found[0]


def _exists(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110  # Path.exists raises on a name that is too long.
