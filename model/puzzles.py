"""Positions with one right move: it wins at once, or else it stops the opponent from doing so."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from model.random_positions import random_positions
from model.tactics import winning_cells
from qship.arrays import Array

QValues = Callable[[Array], Array]


@dataclass(frozen=True)
class Puzzles:
    boards: Array
    legal: Array
    answers: Array
    is_win: Array

    def attempt(self, player: QValues) -> "Attempt":
        scores = np.where(self.legal, player(self.boards), -np.inf)
        return Attempt(self, scores.argmax(axis=1) == self.answers)


@dataclass(frozen=True)
class Attempt:
    puzzles: Puzzles
    solved: Array

    @property
    def wins(self) -> float:
        return self.solved[self.puzzles.is_win].mean()

    @property
    def points(self) -> int:
        return int(self._points.sum())

    @property
    def takes_wins(self) -> bool:
        return self._beats_chance(self.puzzles.is_win)

    @property
    def shows_skill(self) -> bool:
        return self.takes_wins or self._beats_chance(slice(None))

    def lead_over(self, other: "Attempt") -> float:
        """Measure it in standard deviations, by McNemar's test on the puzzles that only one solves."""
        gains = self._points - other._points
        return gains.sum() / math.sqrt(max(1, np.square(gains).sum()))

    def __str__(self) -> str:
        blocks = self.solved[~self.puzzles.is_win].mean()
        return f"takes {self.wins:.0%} of wins and blocks {blocks:.0%} of threats"

    @property
    def _points(self) -> Array:
        """A win counts twice, since with the sides swapped a network blocks in place of winning."""
        return self.solved * (1 + self.puzzles.is_win)

    def _beats_chance(self, among: Array | slice) -> bool:
        # A network that sees nothing still likes the centre, so chance is the rate of the best fixed column.
        answers = self.puzzles.answers[among]
        chance = np.bincount(answers).max() / len(answers)
        return bool(self.solved[among].mean() > chance + 3 * math.sqrt(chance * (1 - chance) / len(answers)))


@cache
def puzzles_among(count: int) -> Puzzles:
    """Draw `count` random positions, and keep the puzzles. About three in ten are kept."""
    positions = random_positions(count, np.random.default_rng(count))
    wins = positions.winning_moves()
    threats = positions.landing_cells() & winning_cells(positions.opponent, positions.filled)[:, None] != 0
    right = np.where(wins.any(axis=1, keepdims=True), wins, threats)
    kept = (right.sum(axis=1) == 1) & (positions.legal().sum(axis=1) > 4)
    return Puzzles(
        positions[kept].boards(), positions[kept].legal(), right[kept].argmax(axis=1), wins[kept].any(axis=1)
    )
