"""Positions with the solver's score of every move, and how well a player chooses in them."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from model.board import CELLS, COLUMNS, ROWS, Positions, has_four
from model.players import Player
from model.tactics import disc_counts
from qship import BadInputError
from qship.arrays import Array
from qship.storage.text import read_text

POSITIONS_PATH = Path(__file__).parent / "data" / "positions.csv"
HEADER = ["moves", *(f"c{column + 1}" for column in range(COLUMNS))]
PHASES = {"opening": range(14), "middle": range(14, 28), "end": range(28, CELLS), "all": range(CELLS)}
LAYOUT = f"Each row needs {','.join(HEADER)}: the columns played, then a score for each open column."


@dataclass(frozen=True)
class MoveRates:
    positions: int
    best: float
    sound: float


@dataclass(frozen=True)
class ScoredPositions:
    positions: Positions
    scores: Array  # (N, 7). Above zero wins, and higher is sooner. A full column is -inf.

    def rates(self, player: Player) -> dict[str, MoveRates]:
        """Rate its legal choices in each phase. Tied moves share the credit, so no luck is involved."""
        legal = self.positions.legal()
        preferences = np.where(legal, player.scores(self.positions), -np.inf)
        chosen = legal & (preferences == preferences.max(axis=1, keepdims=True))
        chance = chosen / chosen.sum(axis=1, keepdims=True)
        top = self.scores.max(axis=1, keepdims=True)
        best = (chance * (self.scores == top)).sum(axis=1)
        sound = (chance * (np.sign(self.scores) == np.sign(top))).sum(axis=1)
        members = {phase: np.isin(disc_counts(self.positions), discs) for phase, discs in PHASES.items()}
        return {
            phase: MoveRates(int(rows.sum()), float(best[rows].mean()), float(sound[rows].mean()))
            for phase, rows in members.items()
            if rows.any()
        }


def read_scored_positions(path: Path = POSITIONS_PATH) -> ScoredPositions:
    rows = _table_rows(path)
    if not rows:
        raise BadInputError(f"{path} holds no positions.", LAYOUT)
    games, scores = [], []
    for number, cells in rows:
        try:
            games.append(_moves(cells[0]))
            scores.append([_score(cell) for cell in cells[1:]])
        except ValueError as error:
            raise BadInputError(f"{path}, line {number}: {error}.", LAYOUT) from None
    scored = ScoredPositions(Positions.from_moves(games), np.array(scores))
    positions = scored.positions
    problems = {
        "the game is already won": has_four(positions.mover) | has_four(positions.opponent),
        "the empty scores are not the full columns": (np.isfinite(scores) != positions.legal()).any(axis=1),
    }
    for problem, wrong in problems.items():
        if wrong.any():
            raise BadInputError(f"{path}, line {rows[wrong.argmax()][0]}: {problem}.", LAYOUT)
    return scored


def _table_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return each row under the header, as its line number and its cells in HEADER's order."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            names = next((names for row in reader if set(HEADER) <= set(names := _tidy(row))), None)
            if names:
                rows = [(reader.line_num, _tidy(row) + [""] * len(names)) for row in reader]
                table = [(number, [row[names.index(name)] for name in HEADER]) for number, row in rows]
                return [(number, cells) for number, cells in table if any(cells) and cells != HEADER]
        except csv.Error as error:
            raise BadInputError(f"{path} is not a CSV file: {error}.", LAYOUT) from None
    raise BadInputError(f"{path} has no header row.", LAYOUT)


def _tidy(row: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _moves(text: str) -> list[int]:
    if not re.fullmatch(f"[1-{COLUMNS}]*", text):
        raise ValueError(f"{text[:60]!r} is not a list of columns from 1 to {COLUMNS}")
    if len(text) >= CELLS or any(text.count(digit) > ROWS for digit in set(text)):
        raise ValueError(f"the moves {text[:60]} overfill a column or leave no move")
    return [int(digit) - 1 for digit in text]


def _score(text: str) -> float:
    if not text:
        return -np.inf
    with suppress(ValueError):
        if (score := float(re.sub(",0{1,2}$", "", text).replace("\N{MINUS SIGN}", "-"))).is_integer():
            return score
    raise ValueError(f"the score {text[:60]!r} is not a whole number")
