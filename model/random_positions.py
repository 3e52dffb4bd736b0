"""Random legal positions from every phase of the game."""

import numpy as np

from model.board import CELLS, Positions


def random_positions(count: int, rng: np.random.Generator) -> Positions:
    """Play unfinished games of 0 to 41 discs, spread evenly. The first is empty and the second has 41."""
    discs = rng.permutation(count) % CELLS
    discs[:2] = (0, CELLS - 1)[:count]
    result = Positions.empty(count)
    pending = np.arange(count)
    while len(pending):
        # Some games reach a point where every move wins, so the last few get several tries at once.
        tries = np.repeat(pending, max(1, 256 // len(pending)))
        positions, reached = _play_without_winning(discs[tries], rng)
        done, first = np.unique(tries[reached], return_index=True)
        result.mover[done] = positions.mover[reached][first]
        result.filled[done] = positions.filled[reached][first]
        pending = np.setdiff1d(pending, done, assume_unique=True)
    return result


def _play_without_winning(discs: np.ndarray, rng: np.random.Generator) -> tuple[Positions, np.ndarray]:
    positions = Positions.empty(len(discs))
    reached = np.ones(len(discs), bool)
    for ply in range(discs.max()):
        playing = np.flatnonzero(reached & (discs > ply))
        before = positions[playing]
        quiet = before.legal() & ~before.winning_moves()
        after = before.after(np.where(quiet, rng.random(quiet.shape), -1).argmax(axis=1))
        positions.mover[playing], positions.filled[playing] = after.mover, after.filled
        reached[playing] = quiet.any(axis=1)
    return positions, reached
