"""What the network should have answered: the Bellman targets of a rollout. NaN marks a move with none."""

from dataclasses import dataclass

import numpy as np

from model.board import ALL_CELLS, COLUMNS, ILLEGAL_REWARD, WIN_REWARD, Positions
from model.players import Player
from model.tactics import after_every_move, can_win_at_once, disc_counts, position_keys
from qship.arrays import Array
from train.config import Config
from train.self_play import Rollout
from train.solver import BOOK_DISCS, Solver, scores_to_q


def rule_targets(positions: Positions, discount: float) -> Array:
    """Give targets (N, 7) to the moves that win, draw, are illegal, or let the opponent win at once."""
    after = after_every_move(positions)
    return np.select(
        [~positions.legal(), positions.winning_moves(), after.filled == ALL_CELLS, can_win_at_once(after)],
        [ILLEGAL_REWARD, WIN_REWARD, 0.0, -discount * WIN_REWARD],
        np.nan,
    )


@dataclass(frozen=True)
class WithRules:
    """A network that is told what the rules settle. Its games are decided by more than blunders."""

    network: Player
    discount: float

    def scores(self, positions: Positions) -> Array:
        exact = rule_targets(positions, self.discount)
        # An estimate stays strictly between a win at once and a loss at once.
        guess = np.clip(self.network.scores(positions), -(self.discount**2), self.discount)
        return np.where(np.isnan(exact), guess, exact)


def backed_up_q(positions: Positions, exact: Array, target: Player, discount: float) -> Array:
    """Fill the gaps in `exact` by the Bellman equation: minus the discounted value of what follows."""
    q = exact.copy()
    gaps = np.isnan(exact)
    after = after_every_move(positions)[gaps]
    q[gaps] = -discount * target.scores(after).max(axis=1)
    return q


def rollout_targets(
    rollout: Rollout, target: Player, config: Config, solver: Solver | None = None
) -> tuple[Positions, Array]:
    """Return the distinct positions of a rollout, and their (N, 7) targets."""
    moves, games = rollout.columns.shape
    visited = Positions(rollout.positions.mover.ravel(), rollout.positions.filled.ravel())
    _, first, inverse = np.unique(position_keys(visited), return_index=True, return_inverse=True)
    distinct = visited[first]
    exact = _exact_targets(distinct, config, solver)
    if config.backup == "all":
        q = known = backed_up_q(distinct, exact, target, config.discount)
    else:
        q, known = np.where(np.isnan(exact), target.scores(distinct), exact), exact
    exact, q, targets = (array[inverse].reshape(-1, games, COLUMNS) for array in (exact, q, known))

    # Lambda-returns, from the last move back. A move that ends a game is exact, so none crosses games.
    game = np.arange(games)
    value = q[moves].max(axis=1)
    for move in reversed(range(moves)):
        played = (game, rollout.columns[move])
        settled = exact[move][played]
        targets[move][played] = np.where(np.isnan(settled), -config.discount * value, settled)
        # What followed an exploring move says nothing about the position's value (Watkins's cut).
        trace = config.trace * (~rollout.explored[move] & np.isnan(exact[move]).any(axis=1))
        value = (1 - trace) * q[move].max(axis=1) + trace * targets[move][played]

    first = first[first < moves * games]  # The last row starts the next rollout.
    return visited[first], targets.reshape(-1, COLUMNS)[first].astype(np.float32)


def _exact_targets(positions: Positions, config: Config, solver: Solver | None) -> Array:
    exact = rule_targets(positions, config.discount)
    if solver:
        # Between the book and the endgame, one position takes the solver as long as hundreds of these.
        discs = disc_counts(positions)
        quick = (discs < BOOK_DISCS) | (discs >= config.solver_from)
        q = scores_to_q(solver.scores(positions[quick]), discs[quick], config.discount)
        exact[quick] = np.nan_to_num(q, nan=ILLEGAL_REWARD)
    return exact
