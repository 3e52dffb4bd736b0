"""Exact move scores from BitBully, an optional extra because it is AGPL."""

from pathlib import Path

import numpy as np

from model.board import CELLS, COLUMNS, ROWS, STRIDE, Positions
from qship.arrays import Array
from qship.errors import missing_extra

BOOK_DISCS = 12  # Every move of a position with fewer discs ends inside the opening book.
REMEMBERED_DISCS = 7  # There are 22,100 positions with fewer, and they keep coming back.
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
        self._board = bitbully_core.BoardCore()
        self._remembered: dict[tuple[int, int], list[int]] = {}

    def scores(self, positions: Positions) -> Array:
        """(N, 7) as in `positions.csv`: above zero wins, and higher is sooner. NaN is a full column."""
        pairs = zip(_widen(positions.filled).tolist(), _widen(positions.mover).tolist(), strict=True)
        scores = np.array([self._solve(*pair) for pair in pairs], np.float32).reshape(-1, COLUMNS)
        return np.where(scores == FULL_COLUMN, np.nan, scores)

    def _solve(self, filled: int, mover: int) -> list[int]:
        if (filled, mover) in self._remembered:
            return self._remembered[filled, mover]
        self._board.setRawState(filled, mover, CELLS - filled.bit_count())
        scores = self._solver.scoreMoves(self._board)
        if filled.bit_count() < REMEMBERED_DISCS:
            self._remembered[filled, mover] = scores
        return scores


def scores_to_q(scores: Array, discs: Array, discount: float) -> Array:
    """The Q-values of perfect play: the result, discounted once for each move until it comes."""
    left = CELLS - discs[:, None].astype(np.int64)
    plies = np.where(scores > 0, 2 * ((left + 1) // 2 - scores), 2 * (left // 2 + scores) + 1)
    return np.sign(scores) * discount**plies


def _widen(discs: Array) -> Array:
    """Our bitboards in the solver's layout, which has more spare bits in each column."""
    wide = np.zeros_like(discs)
    for column in range(COLUMNS):
        wide |= ((discs >> STRIDE * column) & (2**ROWS - 1)) << SOLVER_STRIDE * column
    return wide
