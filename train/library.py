"""Solved positions to learn from, each drawn as often as it is worth."""

import numpy as np

from model.board import CELLS, ILLEGAL_REWARD, Positions
from model.tactics import disc_counts, mirror_keys
from qship.arrays import Array
from train.replay import half_mirrored
from train.solved_games import NO_SCORE
from train.solver import BOOK_DISCS, scores_to_q

# How often a position is drawn, against one that needs thought and where the choice changes the result.
ALL_MOVES_ALIKE = 0.25
WIN_OR_FORCED = 0.15
EACH_LATER_DISC = 0.88  # After the opening. Endgames are soon learned, and few middle games are solved.


class Library:
    def __init__(self, positions: Positions, scores: Array, held_out: Positions, discount: float) -> None:
        """`held_out` positions and their mirror images are left out."""
        keys, first, repeats = np.unique(mirror_keys(positions), return_index=True, return_counts=True)
        kept = ~np.isin(keys, mirror_keys(held_out))
        self.positions, self.scores, self.discount = positions[first[kept]], scores[first[kept]], discount
        self._cumulative = np.cumsum(_chances(self.positions, self.scores, repeats[kept]))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw boards, with the Q-values of perfect play."""
        rows = np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1])
        positions, scores = self.positions[rows], self.scores[rows].astype(np.int64)
        q = scores_to_q(np.where(scores == NO_SCORE, 0, scores), disc_counts(positions), self.discount)
        targets = np.where(scores == NO_SCORE, ILLEGAL_REWARD, q).astype(np.float32)
        return half_mirrored(positions.boards(), targets, rng)


def _chances(positions: Positions, scores: Array, repeats: Array) -> Array:
    """Openings and later positions get half of the draws each."""
    discs = disc_counts(positions).astype(np.int16)
    top = scores.max(axis=1)
    decisive = ((np.sign(scores) != np.sign(top)[:, None]) & (scores != NO_SCORE)).any(axis=1)
    win_at_once, loss_at_once = (CELLS + 1 - discs) // 2, -((CELLS - discs) // 2)
    obvious = (top == win_at_once) | ((scores > loss_at_once[:, None]).sum(axis=1) <= 1)
    chances = np.sqrt(repeats) * np.where(decisive, 1, ALL_MOVES_ALIKE) * np.where(obvious, WIN_OR_FORCED, 1)
    later = discs >= BOOK_DISCS
    chances[later] *= EACH_LATER_DISC ** discs[later]
    for phase in (later, ~later):
        chances[phase] /= chances[phase].sum()
    return chances
