"""The rules of Connect 4 on NumPy bitboards, for many games at once.

A bitboard gives each column `ROWS + 1` bits, lowest row first. The spare bit stays clear, so a line
cannot run from the top of one column into the next. Positions are always seen from the mover's side.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from qship.arrays import Array

ROWS, COLUMNS = 6, 7
CELLS = ROWS * COLUMNS
BOARD_SHAPE = (ROWS, COLUMNS)
WIN_REWARD, ILLEGAL_REWARD = 1.0, -2.0

STRIDE = ROWS + 1
DIRECTIONS = tuple(np.uint64(step) for step in (1, STRIDE - 1, STRIDE, STRIDE + 1))
BOTTOM_CELLS = np.array([1 << (STRIDE * column) for column in range(COLUMNS)], np.uint64)
COLUMN_CELLS = BOTTOM_CELLS * np.uint64(2**ROWS - 1)
BOTTOM_ROW, ALL_CELLS = BOTTOM_CELLS.sum(), COLUMN_CELLS.sum()
CELL_INDEX = np.arange(ROWS)[:, None] + STRIDE * np.arange(COLUMNS)


def has_four(discs: Array) -> Array:
    found = np.zeros_like(discs)
    for step in DIRECTIONS:
        pairs = discs & (discs >> step)
        found |= pairs & (pairs >> (step + step))
    return found != 0


def _to_cells(discs: Array) -> Array:
    bits = np.unpackbits(discs.astype("<u8").view(np.uint8).reshape(-1, 8), axis=1, bitorder="little")
    return bits[:, CELL_INDEX]


def _to_bitboard(cells: Array) -> Array:
    return (cells.astype(np.uint64) << CELL_INDEX.astype(np.uint64)).sum(axis=(1, 2), dtype=np.uint64)


@dataclass(frozen=True)
class Positions:
    """A batch of positions: the discs of the player to move, and all discs."""

    mover: Array
    filled: Array

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls(np.zeros(count, np.uint64), np.zeros(count, np.uint64))

    @classmethod
    def from_boards(cls, boards: Array) -> Self:
        return cls(_to_bitboard(boards > 0), _to_bitboard(boards != 0))

    @classmethod
    def from_moves(cls, games: Iterable[Iterable[int]]) -> Self:
        """Each game lists legal moves as columns counted from 0."""
        pairs = []
        for moves in games:
            mover = filled = 0
            for column in moves:
                mover, filled = mover ^ filled, filled | (filled + (1 << STRIDE * int(column)))
            pairs.append((mover, filled))
        movers, fills = np.array(pairs, np.uint64).reshape(-1, 2).T
        return cls(movers.copy(), fills.copy())

    def __len__(self) -> int:
        return len(self.mover)

    def __getitem__(self, index: Any) -> "Positions":
        return Positions(self.mover[index], self.filled[index])

    @property
    def opponent(self) -> Array:
        return self.mover ^ self.filled

    def boards(self) -> Array:
        """Return what a network sees: float32 (N, 6, 7), with row 0 at the bottom and +1 for the mover."""
        return _to_cells(self.mover).astype(np.float32) - _to_cells(self.opponent)

    def landing_cells(self) -> Array:
        """Return (N, 7) bitboards of the cell where a disc would land in each column, or 0 in a full one."""
        return (self.filled[:, None] + BOTTOM_CELLS) & COLUMN_CELLS

    def legal(self) -> Array:
        return self.landing_cells() != 0

    def winning_moves(self) -> Array:
        """Return an (N, 7) mask of the moves that make four at once."""
        cells = self.landing_cells()
        return has_four(self.mover[:, None] | cells) & (cells != 0)

    def after(self, columns: Array) -> "Positions":
        """Play one move in each position, and turn to the next mover's side. A full column adds no disc."""
        cell = (self.filled + BOTTOM_CELLS[columns]) & COLUMN_CELLS[columns]
        return Positions(self.opponent, self.filled | cell)


class Step(NamedTuple):
    """What one move did in each game, from the side of the player who made it."""

    reward: Array
    won: Array
    drawn: Array
    illegal: Array
    ended: Array


class BatchBoard:
    """Many games in play. A game that ends starts again, and the others go on."""

    def __init__(self, games: int) -> None:
        self.positions = Positions.empty(games)

    def step(self, columns: Array) -> Step:
        """Play one move, counted from 0, in every game."""
        if columns.shape != self.positions.mover.shape or columns.min() < 0 or columns.max() >= COLUMNS:
            raise ValueError(f"expected one column from 0 to {COLUMNS - 1} for each game")
        after = self.positions.after(columns)
        illegal = after.filled == self.positions.filled
        won = has_four(after.opponent)
        drawn = (after.filled == ALL_CELLS) & ~won
        ended = won | drawn | illegal
        reward = won * np.float32(WIN_REWARD) + illegal * np.float32(ILLEGAL_REWARD)
        going = ~ended
        self.positions = Positions(after.mover * going, after.filled * going)
        return Step(reward, won, drawn, illegal, ended)


def draw_board(board: Array, mover: str = "X", opponent: str = "O") -> str:
    """Draw one (6, 7) board as text, top row first, over its column numbers."""
    signs = {1: mover, -1: opponent, 0: "."}
    rows = [" ".join(signs[int(cell)] for cell in row) for row in np.sign(np.nan_to_num(board))[::-1]]
    return "\n".join([*rows, " ".join(str(column + 1) for column in range(COLUMNS))])
