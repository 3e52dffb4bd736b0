"""Elo ratings from a table of matches: the Bradley-Terry fit, with a draw as half a win."""

from collections.abc import Mapping

import numpy as np

from qship.arrays import Array
from train.games import Match

MEAN_RATING = 1500.0
POINTS_PER_LOGIT = 400 / np.log(10)
RESAMPLES = 300

Matches = Mapping[tuple[int, int], Match]


def fit_ratings(points: Array) -> Array:
    """`points[i, j]` is what i scored against j. Each pair gets one more draw, so a whitewash is finite."""
    count = len(points)
    points = points + 0.5 * (1 - np.eye(count))
    games = points + points.T
    strength = np.zeros(count)
    for _ in range(100):  # Newton's method. Adding 1 to every entry pins the mean, which is otherwise free.
        expected = 1 / (1 + np.exp(strength[None] - strength[:, None]))
        weights = games * expected * expected.T
        curvature = np.diag(weights.sum(axis=1)) - weights + 1
        change = np.linalg.solve(curvature, (points - games * expected).sum(axis=1))
        strength += change / max(1, np.abs(change).max())
        if np.abs(change).max() < 1e-8:
            break
    return MEAN_RATING + POINTS_PER_LOGIT * (strength - strength.mean())


def rate(count: int, matches: Matches, seed: int = 0) -> tuple[Array, Array, Array]:
    """Return the ratings and the bounds of their 95% intervals, by resampling each match's openings."""
    rng = np.random.default_rng(seed)
    points = np.zeros((1 + RESAMPLES, count, count))
    for (a, b), match in matches.items():
        openings = len(match.by_opening)
        scores = np.append(match.score, rng.choice(match.by_opening, (RESAMPLES, openings)).mean(axis=1))
        points[:, a, b], points[:, b, a] = scores * match.games, (1 - scores) * match.games
    ratings = np.array([fit_ratings(table) for table in points])
    low, high = np.percentile(ratings[1:], [2.5, 97.5], axis=0)
    return ratings[0], low, high


def elo_difference(score: float, games: int) -> float:
    """Return the rating gap that a match score implies. One draw is added, as in `fit_ratings`."""
    points = float(np.clip(score, 0, 1)) * games
    return float(POINTS_PER_LOGIT * np.log((points + 0.5) / (games - points + 0.5)))
