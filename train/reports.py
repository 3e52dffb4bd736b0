"""Results as a table, as JSON or as CSV."""

import argparse
import csv
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qship import BadInputError
from qship.storage.outputs import REPORT, check_reports, write_output

VERSION = 1
STANDARD_OUTPUT = Path("-")
DIGITS = 4


class Reporter:
    """Create it before the work, so that a bad destination fails at once."""

    def __init__(self, args: argparse.Namespace, inputs: Sequence[str | Path] = ()) -> None:
        self.paths: dict[str, Path] = {
            kind: path for kind in ("json", "csv") if (path := vars(args).get(kind))
        }
        if list(self.paths.values()).count(STANDARD_OUTPUT) > 1:
            raise BadInputError("--json and --csv would be written to the same place.", "Give each a file.")
        check_reports({kind: path for kind, path in self.paths.items() if path != STANDARD_OUTPUT}, inputs)

    def report(
        self,
        kind: str,
        content: dict[str, Any],
        show: Callable[[], None],
        rows: Sequence[dict[str, Any]] = (),
    ) -> None:
        """`content` goes into JSON and `rows` into CSV. `show` prints the table."""
        document = _rounded({"format": f"qship-{kind}", "version": VERSION, **content})
        for name, path in self.paths.items():
            text = json.dumps(document, indent=2) + "\n" if name == "json" else _csv(_rounded(list(rows)))
            if path == STANDARD_OUTPUT:
                print(text, end="")
            else:
                write_output(path, text, REPORT)
        if STANDARD_OUTPUT not in self.paths.values():
            show()


def printable(text: str) -> str:
    """Escape a name if it would steer the terminal or break a line."""
    return text if text.isprintable() else ascii(text)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return round(value, DIGITS) if isinstance(value, float) else value


def _csv(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([_as_text(cell) for cell in row.values()] for row in rows)
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a file name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
