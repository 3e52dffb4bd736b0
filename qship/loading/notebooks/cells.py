"""A notebook's cells are parsed into Python statements."""

import ast
import json
import linecache
import re
from collections.abc import Iterator
from pathlib import Path

from qship import BadInputError
from qship.storage.text import read_text

_PYTHON_CELLS = ("time", "capture", "prun")  # Other cell magics hold another language, or keep no result.


def read_statements(file: Path) -> Iterator[tuple[ast.stmt, str]]:
    """Each statement comes with the name of its cell."""
    try:
        cells = [
            "".join(x["source"]) for x in json.loads(read_text(file))["cells"] if x["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{file} is not a Jupyter notebook.", "Save or download it again.") from error
    for number, cell in enumerate(cells, 1):
        name = f"{file}, code cell {number}"
        linecache.cache[name] = len(cell), None, cell.splitlines(True), name
        for node in _parsed(cell):
            is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
            for each in node.body if isinstance(node, ast.If) and is_main else [node]:
                yield each, name


def _parsed(cell: str) -> list[ast.stmt]:
    """A cell that does not parse never ran."""
    if (magic := re.match(r"\s*%%(\w+)", cell)) and magic[1] not in _PYTHON_CELLS:
        return []
    for source in (cell, _without_ipython(cell)):
        try:
            return ast.parse(source).body
        except SyntaxError:
            continue
    return []


def _without_ipython(cell: str) -> str:
    """What a shell command assigns is assigned in a `with` block, and so counts as unknown."""
    cell = re.sub(r"(?m)(^[ \t]*|= *)%time +", r"\1", cell)
    cell = re.sub(r"(?m)^([ \t]*)([\w, ]+?) *= *[%!].*", r"\1with shell as (\2): pass", cell)
    return re.sub(r"(?m)^([ \t]*)([%!?].*|[\w.]+\?+ *$)", r"\1pass", cell)
