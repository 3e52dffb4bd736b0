"""Exact move scores from BitBully, an optional extra because it is AGPL."""

from pathlib import Path
from typing import Any

import numpy as np

from model.board import CELLS, COLUMNS, ROWS, STRIDE, Positions
from qship.arrays import Array
from qship.errors import missing_extra

BOOK_DISCS = 12  # Every move of a position with fewer discs ends inside the opening book.
REMEMBERED_DISCS = 9  # About 260,000 positions have fewer, and they keep coming back.
SOLVER_STRIDE = 9
FULL_COLUMN = -1000


class Solver:
    def __init__(self) -> None:
        try:
            from bitbully import bitbully_core
            from bitbully_databases import BitBullyDatabases
        except ImportError:
            raise missing_extra("The BitBully solver", "solver") from None
        self._solver = bitbully_core.BitBullyCore(Path(BitBullyDatabases.get_database_path("12-ply-dist")))
        self.empty_board = bitbully_core.BoardCore
        self._remembered: dict[int, list[int]] = {}

    def scores(self, positions: Positions) -> Array:
        """Return (N, 7) scores: above zero wins, and higher is sooner. A full column has NaN."""
        fills, movers = (
            _restrided(discs, STRIDE, SOLVER_STRIDE) for discs in (positions.filled, positions.mover)
        )
        board, rows = self.empty_board(), []
        for filled, mover in zip(fills.tolist(), movers.tolist(), strict=True):
            board.setRawState(filled, mover, CELLS - filled.bit_count())
            rows.append(self.score_board(board))
        scores = np.array(rows, np.float32).reshape(-1, COLUMNS)
        return np.where(scores == FULL_COLUMN, np.nan, scores)

    def score_board(self, board: Any) -> list[int]:
        """Score the moves of a BitBully board. A full column scores `FULL_COLUMN`."""
        if board.countTokens() >= REMEMBERED_DISCS:
            return self._solver.scoreMoves(board)
        if (key := board.uid()) not in self._remembered:
            self._remembered[key] = self._solver.scoreMoves(board)
        return self._remembered[key]


def scores_to_q(scores: Array, discs: Array, discount: float) -> Array:
    """Return the Q-values of perfect play: the result, discounted once for each move until it comes."""
    left = CELLS - discs[:, None].astype(np.int64)
    plies = np.where(scores > 0, 2 * ((left + 1) // 2 - scores), 2 * (left // 2 + scores) + 1)
    return np.sign(scores) * discount**plies


def from_solver_bits(discs: Array) -> Array:
    return _restrided(discs.astype(np.uint64), SOLVER_STRIDE, STRIDE)


def _restrided(discs: Array, old: int, new: int) -> Array:
    """The solver's bitboards have more spare bits in each column than ours."""
    moved = np.zeros_like(discs)
    for column in range(COLUMNS):
        moved |= ((discs >> old * column) & (2**ROWS - 1)) << new * column
    return moved
