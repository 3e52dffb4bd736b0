"""Players: given a batch of positions, each scores the columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from model.board import ALL_CELLS, CELLS, COLUMNS, Positions
from model.tactics import after_every_move, disc_counts, open_threes, position_keys, winning_cells
from qship import BadInputError
from qship.arrays import Array

CERTAIN = 1e6  # The score of a win that a player has seen, far above any estimate.
NETWORK_BATCH = 512
SEARCH_BATCH = 4096


class Player(Protocol):
    def scores(self, positions: Positions) -> Array:
        """Return (N, 7) scores, of which higher is better. Equal scores mean no preference."""


def choose_moves(
    player: Player, positions: Positions, rng: np.random.Generator, *, allow_illegal: bool = False
) -> Array:
    """Pick the top-scoring column of each position, and break ties at random."""
    if not len(positions):
        return np.zeros(0, np.intp)
    allowed = np.ones((len(positions), COLUMNS), bool) if allow_illegal else positions.legal()
    scores = np.where(allowed, player.scores(positions), -np.inf)
    best = allowed & (scores == scores.max(axis=1, keepdims=True))
    return np.where(best, rng.random(best.shape), -1).argmax(axis=1)


class RandomPlayer:
    def scores(self, positions: Positions) -> Array:
        return np.where(positions.legal(), 0.0, -np.inf)


class GreedyPlayer:
    """Wins if it can, blocks if it must, and otherwise maximises its open threes less the opponent's."""

    def scores(self, positions: Positions) -> Array:
        cells = positions.landing_cells()
        filled = positions.filled[:, None] | cells
        scores = open_threes(positions.mover[:, None] | cells, filled).astype(np.float64)
        scores -= open_threes(np.broadcast_to(positions.opponent[:, None], cells.shape), filled)
        blocks = cells & winning_cells(positions.opponent, positions.filled)[:, None] != 0
        scores[blocks.any(axis=1, keepdims=True) & ~blocks] = -CERTAIN
        scores[cells & winning_cells(positions.mover, positions.filled)[:, None] != 0] = CERTAIN
        scores[cells == 0] = -np.inf
        return scores


class NotFiniteError(BadInputError):
    """A network answered with NaN."""


@dataclass(frozen=True)
class NetworkPlayer:
    """`q_values` maps boards (N, 6, 7) to (N, 7), on any runtime."""

    q_values: Callable[[Array], Array]
    name: str = "The network"

    def scores(self, positions: Positions) -> Array:
        scores = np.empty((len(positions), COLUMNS), np.float32)
        for start in range(0, len(positions), NETWORK_BATCH):
            batch = slice(start, start + NETWORK_BATCH)
            scores[batch] = self.q_values(positions[batch].boards())
        if np.isnan(scores).any():
            raise NotFiniteError(f"{self.name} gives NaN for a legal position.", "Train or export it again.")
        return scores


@dataclass(frozen=True)
class SearchPlayer:
    """Runs negamax to `depth` moves, and `base` scores the last. It prefers quick wins and slow losses."""

    base: Player
    depth: int

    def scores(self, positions: Positions) -> Array:
        return self._search(positions, self.depth)

    def _search(self, positions: Positions, depth: int) -> Array:
        if len(positions) > SEARCH_BATCH:  # Keeps memory flat at any depth.
            starts = range(0, len(positions), SEARCH_BATCH)
            return np.concatenate([self._search(positions[at : at + SEARCH_BATCH], depth) for at in starts])
        cells = positions.landing_cells()
        legal = cells != 0
        wins = cells & winning_cells(positions.mover, positions.filled)[:, None] != 0
        after = after_every_move(positions)
        drawn = after.filled == ALL_CELLS
        scores = np.zeros(legal.shape)
        if depth == 1:
            scores[:] = np.clip(self.base.scores(positions), -CERTAIN, CERTAIN)
        elif (unsettled := legal & ~drawn & ~wins.any(axis=1, keepdims=True)).any():
            replies = after[unsettled]
            _, first, inverse = np.unique(position_keys(replies), return_index=True, return_inverse=True)
            scores[unsettled] = -self._search(replies[first], depth - 1).max(axis=1)[inverse]
        scores[drawn] = 0
        win_score = CERTAIN + 1 + (CELLS - disc_counts(positions))[:, None]
        return np.where(legal, np.where(wins, win_score, scores), -np.inf)
