"""Matches and the mirror score: many games at once, from varied openings, with each colour."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from model.board import COLUMNS, BatchBoard, Positions
from model.players import GreedyPlayer, Player, choose_moves
from qship.arrays import Array

OPENING_MOVES = 3
OPENINGS = Positions.from_moves(product(range(COLUMNS), repeat=OPENING_MOVES))
ALL_GAMES = 2 * len(OPENINGS)
MIRROR_SHARE = 0.2
ILLEGAL_PENALTY = 3

Mover = Callable[[Positions], Array]


@dataclass(frozen=True)
class Match:
    """The result of a match, from the side of the first player named."""

    wins: int
    draws: int
    losses: int
    mean_length: float
    # The mean score of each opening's two games. Those are not independent, so intervals count openings.
    by_opening: tuple[float, ...]

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def score(self) -> float:
        return (self.wins + self.draws / 2) / self.games

    @property
    def interval(self) -> tuple[float, float]:
        """Return the 95% confidence interval of the score."""
        margin = 1.96 * float(np.std(self.by_opening)) / len(self.by_opening) ** 0.5
        if self.score in (0, 1):  # A whitewash has no spread, so the rule of three stands in.
            margin = 3 / len(self.by_opening)
        return max(0.0, self.score - margin), min(1.0, self.score + margin)

    def reversed(self) -> "Match":
        by_opening = tuple(1 - score for score in self.by_opening)
        return Match(self.losses, self.draws, self.wins, self.mean_length, by_opening)


@dataclass(frozen=True)
class MirrorScore:
    score: float
    games: int
    mean_length: float
    win_ratio: float
    loss_ratio: float
    illegal_ratio: float


def play_match(a: Player, b: Player, seed: int = 0, games: int = ALL_GAMES) -> Match:
    """Full columns are masked. A win counts 1 and a draw 0.5."""
    rng = np.random.default_rng(seed)
    results, _, lengths = _play(
        lambda positions: choose_moves(a, positions, rng),
        lambda positions: choose_moves(b, positions, rng),
        _openings(games, rng),
    )
    by_opening = ((results + 1) / 2).reshape(2, -1).mean(axis=0)
    wins, draws, losses = (int((results == result).sum()) for result in (1, 0, -1))
    return Match(wins, draws, losses, float(lengths.mean()), tuple(by_opening.tolist()))


def mirror_score(
    player: Player,
    seed: int = 0,
    games: int = ALL_GAMES,
    share: float = MIRROR_SHARE,
    reference: Player | None = None,
) -> MirrorScore:
    """Play `player` against a copy that leaves `share` of its moves to `reference`, greedy by default.

    Full columns are not masked for either copy. A game that ends in one is neither won nor lost.
    """
    rng = np.random.default_rng(seed)

    def pure(positions: Positions) -> Array:
        return choose_moves(player, positions, rng, allow_illegal=True)

    def mixed(positions: Positions) -> Array:
        foreign = rng.random(len(positions)) < share
        columns = np.zeros(len(positions), np.intp)
        columns[foreign] = choose_moves(reference or GreedyPlayer(), positions[foreign], rng)
        columns[~foreign] = pure(positions[~foreign])
        return columns

    results, illegal, lengths = _play(pure, mixed, _openings(games, rng))
    won, lost, spoilt = (float(flags.mean()) for flags in (results > 0, results < 0, illegal))
    score = won - lost - ILLEGAL_PENALTY * spoilt
    return MirrorScore(score, len(results), float(lengths.mean()), won, lost, spoilt)


def _openings(games: int, rng: np.random.Generator) -> Positions:
    """Pick an opening for each pair of games. None repeats until all have been used."""
    return OPENINGS[np.resize(rng.permutation(len(OPENINGS)), (games + 1) // 2)]


def _play(a: Mover, b: Mover, openings: Positions) -> tuple[Array, Array, Array]:
    """Play each opening twice. Return each game's result for `a`, whether it was illegal, and its length."""
    count = 2 * len(openings)
    results, illegal, lengths = np.zeros(count), np.zeros(count, bool), np.zeros(count)
    playing = np.arange(count)
    board = BatchBoard(count)
    board.positions = openings[playing % len(openings)]
    turn_of_a = playing < len(openings)
    length = OPENING_MOVES
    while len(playing):
        columns = np.zeros(len(playing), np.intp)
        columns[turn_of_a] = a(board.positions[turn_of_a])
        columns[~turn_of_a] = b(board.positions[~turn_of_a])
        step = board.step(columns)
        length += 1
        results[playing] = step.won * np.where(turn_of_a, 1, -1)
        illegal[playing], lengths[playing] = step.illegal, length
        going = ~step.ended
        playing, turn_of_a, board.positions = playing[going], ~turn_of_a[going], board.positions[going]
    return results, illegal, lengths
