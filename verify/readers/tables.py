"""A table of numbers holds a sample in each row, or a step of a time series in each."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.formats.signature import TensorSpec
from qship.terminal.console import note
from verify.given import Given, GivenArrays
from verify.readers.cells import Row, read_rows
from verify.store import Store

MOST_CELLS = 4_000_000  # Of a larger table, runs of rows are drawn from all over it.
_RUN = 1024
_MOST_TITLES = 8
_NOT_A_FEATURE = re.compile(
    r"(|unnamed: 0|#|id|idx|index|row|time|timestamp|date|labels?|targets?|class|y)", re.IGNORECASE
)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_WORDS = {"true": "1", "false": "0"}
_HOW_TO_SAVE = "Save one sample in each row, with plain numbers such as 1234.5."


class GivenTable(Given):
    def __init__(self, path: Path, seed: int) -> None:
        self.name = str(path)
        self._names, self._values = read_table(path, seed)
        features = [at for at, name in enumerate(self._names) if not _NOT_A_FEATURE.fullmatch(name)]
        with_y = sorted({*features, *(at for at, name in enumerate(self._names) if name.lower() == "y")})
        # Beside `x` or `z`, `y` is an axis, and no other column may take its place.
        if len(features) > 1 and any(self._names[at].lower() in ("x", "z") for at in features):
            features = with_y
        choices = (features, with_y, range(len(self._names)))
        self._choices = [list(each) for each in dict.fromkeys(map(tuple, choices)) if each]

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        return [(TensorSpec("arr_0", (1, len(self._choices[0])), "float32"),)]

    def unusual_readings(self) -> list[tuple[TensorSpec, ...]]:
        kinds = ("float32", "int64") if (self._values % 1 == 0).all() else ("float32",)
        return [(TensorSpec("arr_0", (1, len(each)), kind),) for kind in kinds for each in self._choices]

    def fills(self, specs: Sequence[TensorSpec]) -> bool:
        sizes = [math.prod(spec.for_one_sample.unit_shape) for spec in specs]
        return len(specs) == 1 or len(self._names) >= sum(sizes)

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        are_named = len(specs) > 1 and all(spec.name in self._names for spec in specs)
        choices = [[self._names.index(spec.name) for spec in specs]] if are_named else self._choices
        singles = [spec.for_one_sample for spec in specs]
        for reshape, columns in itertools.product((_as_rows, _as_series), choices):
            if stacks := reshape(self._values[:, columns], singles):
                if unused := [
                    name or "the first" for at, name in enumerate(self._names) if at not in columns
                ]:
                    note(f"{self.name}: these columns are no inputs, and are left out: {_listed(unused)}.")
                item = {spec.name: stack for spec, stack in zip(specs, stacks, strict=True)}
                return GivenArrays(self.name, lambda: item).stored_for(specs, most, seed)  # noqa: B023
        raise BadInputError(
            f"{self.name} has {len(self._names)} columns of numbers ({_listed(self._names)}), "
            f"and the model takes {', '.join(map(str, specs))}.",
            "Keep only the model's columns, in its order. One that is headed id, time or label may stay.",
        )


def _as_rows(values: Array, specs: Sequence[TensorSpec]) -> list[Array]:
    """Give each input its share of a row."""
    sizes = [math.prod(spec.unit_shape) for spec in specs]
    if sum(sizes) != values.shape[1]:
        return []
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    return [part.reshape(-1, *spec.unit_shape) for part, spec in zip(parts, specs, strict=True)]


def _as_series(values: Array, specs: Sequence[TensorSpec]) -> list[Array]:
    """A lone input with an axis of time takes a run of rows."""
    (rows, width), shape = values.shape, specs[0].unit_shape
    if len(specs) > 1 or len(shape) != 3 or shape[0] != 1 or width not in shape[1:]:
        return []
    steps = math.prod(shape) // width
    windows = values[: rows - rows % steps].reshape(-1, steps, width)
    if not len(windows):
        return []
    return [(windows if shape[-1] == width else windows.transpose(0, 2, 1)).reshape(-1, *shape)]


def read_table(path: Path, seed: int) -> tuple[list[str], Array]:
    """Return the names and the values of the columns that hold numbers."""
    rows = read_rows(path, may_use_spaces=True)
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0
    rows = rows[:_RUN] + _drawn(rows[_RUN:], width, seed)
    numbers = _numbers(rows, width, _decimal_mark(rows, path))
    known = ~np.isnan(numbers)
    counts = known.sum(axis=0)
    numeric = [at for at in range(width) if counts[at] > counts.max() / 2]
    if counts.max(initial=0) <= (len(rows) - _MOST_TITLES) / 2 or not numeric:
        raise BadInputError(
            f"{path} holds no table of numbers.",
            f"{_HOW_TO_SAVE} Text suits only a Hugging Face model with a tokenizer.",
        )
    names, first = _header(rows, known[:, numeric], width)
    filled = {at for _, cells in rows[first:] for at, cell in enumerate(cells[:width]) if cell}
    if texts := [names[at] for at in sorted(filled - set(numeric))]:
        note(f"{path}: these columns are not numbers, and are left out: {_listed(texts)}.")
    whole = [at for at in range(first, len(rows)) if known[at, numeric].all()]
    broken = [rows[at][0] for at in sorted({*range(first, len(rows))} - {*whole}) if rows[at][1] != names]
    if len(broken) >= len(whole):
        where = f", first in line {broken[0]}" if broken else ""
        raise BadInputError(f"{path} lacks a number in most rows{where}.", _HOW_TO_SAVE)
    if broken:
        note(
            f"{path}: rows that lack a number are left out ({len(broken):,}, the first in line {broken[0]})."
        )
    return [names[at] for at in numeric], numbers[np.ix_(whole, numeric)]


def _drawn(rows: list[Row], width: int, seed: int) -> list[Row]:
    starts = np.random.default_rng(seed).permutation(range(0, len(rows), _RUN))
    kept = sorted(starts[: max(1, MOST_CELLS // (_RUN * max(width, 1)))].tolist())
    return [row for start in kept for row in rows[start : start + _RUN]]


def _header(rows: list[Row], known: Array, width: int) -> tuple[list[str], int]:
    """Return the names of the columns, and the first row after the titles and the header."""
    first = int((known.sum(axis=1) * 2 > known.shape[1]).argmax())
    cells = [cell for cell in rows[first][1] if not _NOT_A_FEATURE.fullmatch(cell)]
    if not first and len(cells) > 1 and cells == list(map(str, range(len(cells)))):
        return rows[0][1], 1  # pandas heads unnamed columns 0, 1, 2 and so on.
    # A row of units may lie between the header and the values.
    headers = [
        cells for _, cells in rows[:first] if len(cells) == width and sum(map(bool, cells)) >= width / 2
    ]
    return headers[0] if headers else [f"column {at + 1}" for at in range(width)], first


def _decimal_mark(rows: list[Row], path: Path) -> str:
    """Some cell must show which mark it is, unless all marks are points."""
    doubtful = None
    for line, cells in rows:
        for cell in cells:
            if "," in cell and (
                match := re.fullmatch(r"[-+\u2212]?(\d[\d., ']*)([.,])(\d+)([eE][-+]?\d+)?", cell)
            ):
                before, mark, after, _ = match.groups()
                if mark not in before and (len(after) != 3 or not re.fullmatch(r"[1-9]\d{0,2}", before)):
                    return mark
                doubtful = doubtful or (line, cell)
    if doubtful:
        raise BadInputError(
            f"{path}, line {doubtful[0]}: the comma in {doubtful[1]!r} may mark decimals or thousands.",
            _HOW_TO_SAVE,
        )
    return "."


def _numbers(rows: list[Row], width: int, mark: str) -> Array:
    """A cell that holds no number gives NaN, and so does every cell of a row that has too many."""
    spelling = str.maketrans({"\N{MINUS SIGN}": "-", mark: "."})
    grouping = re.compile(rf"(?<=\d)[{',' if mark == '.' else '.'}\s'](?=\d{{3}}(?!\d))")

    def number(cell: str) -> float:
        if not _NUMBER.fullmatch(cell) or mark != ".":
            cell = _WORDS.get(cell.lower()) or grouping.sub("", cell).translate(spelling)
        return float(cell) if _NUMBER.fullmatch(cell) else math.nan

    numbers = np.full((len(rows), width), np.nan)
    for at, (_, cells) in enumerate(rows):
        if not any(cells[width:]):
            numbers[at, : len(cells[:width])] = list(map(number, cells[:width]))
    return numbers


def _listed(names: Sequence[str]) -> str:
    shown = [name if name.isprintable() else ascii(name) for name in names]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:4], "...", *shown[-2:]])
