"""What can be read from a batch of positions without search."""

import numpy as np

from model.board import (
    ALL_CELLS,
    BOTTOM_ROW,
    COLUMN_CELLS,
    COLUMNS,
    DIRECTIONS,
    STRIDE,
    Positions,
)
from qship.arrays import Array


def disc_counts(positions: Positions) -> Array:
    return np.bitwise_count(positions.filled)


def position_keys(positions: Positions) -> Array:
    """Return a uint64 for each position. Two are equal only if their positions are."""
    return positions.mover + positions.filled


def mirrored(positions: Positions) -> Positions:
    def flip(discs: Array) -> Array:
        flipped = np.zeros_like(discs)
        for column in range(COLUMNS):
            flipped |= ((discs >> STRIDE * column) & COLUMN_CELLS[0]) << STRIDE * (COLUMNS - 1 - column)
        return flipped

    return Positions(flip(positions.mover), flip(positions.filled))


def mirror_keys(positions: Positions) -> Array:
    """Return keys that are equal for a position and its mirror image."""
    return np.minimum(position_keys(positions), position_keys(mirrored(positions)))


def after_every_move(positions: Positions) -> Positions:
    """Return (N, 7) positions, from the next mover's side. A full column adds no disc."""
    filled = positions.filled[:, None] | positions.landing_cells()
    return Positions(np.broadcast_to(positions.opponent[:, None], filled.shape), filled)


def winning_cells(discs: Array, filled: Array) -> Array:
    """Return bitboards of the empty cells that would give `discs` four, playable yet or not."""
    cells = np.zeros_like(discs)
    for step in DIRECTIONS:
        below, above = discs << step, discs >> step
        cells |= below & (below << step) & (above | (discs << 3 * step))
        cells |= above & (above >> step) & (below | (discs >> 3 * step))
    return cells & (ALL_CELLS ^ filled)


def can_win_at_once(positions: Positions) -> Array:
    return winning_cells(positions.mover, positions.filled) & (positions.filled + BOTTOM_ROW) != 0


def open_threes(discs: Array, filled: Array) -> Array:
    """Count the lines of four that hold three of `discs` and an empty cell."""
    empty = ALL_CELLS ^ filled
    count = np.zeros(discs.shape, np.int16)
    for step in DIRECTIONS:
        # Such a line is a full pair beside a half-empty pair, in either order.
        full = discs & (discs >> step)
        half = (discs & (empty >> step)) | (empty & (discs >> step))
        count += np.bitwise_count((full & (half >> 2 * step)) | (half & (full >> 2 * step)))
    return count
