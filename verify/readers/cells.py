"""A CSV file is split into rows of cells, however a spreadsheet or a script saved it."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from qship import BadInputError
from qship.storage.text import read_text

Row = tuple[int, list[str]]  # It holds the number of a line, and its cells.

_DELIMITERS = "\t;|,"  # A comma comes last, since it may also be a decimal mark.
_PROBED_ROWS = 200


def read_rows(path: Path, may_use_spaces: bool) -> list[Row]:
    """Return the rows that are not empty. NumPy begins a header with `# `, which is taken off."""
    text = re.sub(r"(?m)^# (?=[^\W\d])", "", read_text(path).replace("\ufeff", ""))
    try:
        delimiter = next((mark for mark in _DELIMITERS if _splits_evenly(text, mark)), "")
        if not delimiter and may_use_spaces:
            lines = enumerate(map(str.split, text.split("\n")), 1)
            return [(number, cells) for number, cells in lines if cells]
        return list(_rows(text, delimiter or "\0"))
    except csv.Error as error:
        raise BadInputError(f"{path} is not a CSV file: {error}.", "Check its quotation marks.") from None


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]) and not re.fullmatch(r"sep=.?", cells[0]):
            yield reader.line_num, cells


def _splits_evenly(text: str, delimiter: str) -> bool:
    widths = Counter(len(cells) for _, cells in itertools.islice(_rows(text, delimiter), _PROBED_ROWS))
    return any(width > 1 and count > widths.total() / 2 for width, count in widths.items())
