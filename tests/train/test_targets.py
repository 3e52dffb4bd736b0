from types import SimpleNamespace

import numpy as np
import pytest
import torch

from model.board import Positions
from model.players import NetworkPlayer, RandomPlayer
from model.scored_positions import read_scored_positions
from model.tactics import disc_counts, mirrored, position_keys
from train.config import Config
from train.learner import Learner, q_loss
from train.ranks import Ranks
from train.replay import Replay
from train.self_play import Rollout, SelfPlay
from train.solver import Solver, scores_to_q
from train.targets import WithRules, backed_up_q, rollout_targets, rule_targets

SCORED = read_scored_positions()
ALWAYS_HALF = WithRules(NetworkPlayer(lambda boards: np.full((len(boards), 7), 0.5)), 0.9)


def targets_of(moves, explored=(), **settings):
    """The targets of one game, in the order of its moves."""
    columns = [int(move) - 1 for move in moves]
    seen = Positions.from_moves([columns[:count] for count in range(len(columns) + 1)])
    flags = np.isin(np.arange(len(columns)), explored)[:, None]
    rollout = Rollout(seen[:, None], np.array(columns)[:, None], flags, np.zeros_like(flags))
    positions, targets = rollout_targets(rollout, ALWAYS_HALF, Config(discount=0.9, **settings))
    targets = targets[np.argsort(disc_counts(positions))]
    return targets, targets[np.arange(len(columns)), columns]


def test_one_step_targets_flip_the_sign_of_the_next_value():
    targets, played = targets_of("444", trace=0.0, backup="played")
    assert played == pytest.approx([-0.45] * 3)
    assert np.isnan(targets).sum() == 3 * 6


def test_backing_up_all_moves_lets_the_played_one_see_a_move_further():
    targets, played = targets_of("444", trace=0.0, backup="all")
    assert np.delete(targets, 3, axis=1) == pytest.approx(np.full((3, 6), -0.45))
    assert played == pytest.approx([0.9 * 0.45] * 3)


def test_full_returns_carry_the_result_back_until_an_exploring_move():
    _, played = targets_of("3747251", trace=1.0, backup="played")
    assert played == pytest.approx([(-0.9) ** moves_left for moves_left in range(6, -1, -1)])
    _, played = targets_of("3747251", explored=[3], trace=1.0, backup="played")
    assert played[:4] == pytest.approx([-0.45 * 0.81, 0.45 * 0.9, -0.45, -(0.9**3)])


def test_solver_values_agree_with_the_rules_and_the_bellman_equation():
    scores = np.where(np.isfinite(SCORED.scores), SCORED.scores, np.nan)
    q = np.nan_to_num(scores_to_q(scores, disc_counts(SCORED.positions), 0.9), nan=-2)
    exact = rule_targets(SCORED.positions, 0.9)
    settled = ~np.isnan(exact)
    assert set(exact[settled]) >= {1, -0.9, -2}
    assert exact[settled] == pytest.approx(q[settled])
    wins_in_three = np.isclose(q, 0.81)
    assert wins_in_three.sum() > 100
    assert backed_up_q(SCORED.positions, exact, ALWAYS_HALF, 0.9)[wins_in_three] == pytest.approx(0.81)


def test_the_solver_repeats_the_test_set():
    pytest.importorskip("bitbully", reason="the solver extra is AGPL, so it is not a test dependency")
    rows = np.flatnonzero(np.isin(disc_counts(SCORED.positions), (8, 11, 26, 35)))
    scores = np.nan_to_num(Solver().scores(SCORED.positions[rows]), nan=-np.inf)
    assert np.array_equal(scores, SCORED.scores[rows])


def test_the_loss_ignores_moves_without_a_target():
    q = torch.zeros(1, 7, requires_grad=True)
    q_loss(q, torch.tensor([[1.0, *[torch.nan] * 6]]), ranking_weight=1).backward()
    assert q.grad.tolist() == [[-2, 0, 0, 0, 0, 0, 0]]


def test_exploring_moves_thin_out_over_a_run():
    config = Config(games=200, opening_moves=0, epsilon_start=0.8, epsilon_end=0.1)
    games = SelfPlay(config, np.random.default_rng(0))
    shares = [games.play(RandomPlayer(), progress).explored.mean() for progress in (0, 1)]
    assert shares == pytest.approx([0.8, 0.1], abs=0.03)


def test_the_replay_keeps_only_the_newest_and_mirrors_targets_with_boards():
    replay = Replay(2, held_out=Positions.empty(1))
    for column in (3, 0, 1):
        replay.add(Positions.from_moves([[column]]), np.eye(7)[[column]])
    boards, targets = replay.sample(100, np.random.default_rng(0))
    assert np.array_equal(-boards[:, 0], targets)
    assert set(targets.argmax(axis=1)) == {0, 1, 5, 6}


def test_training_never_stores_a_test_position_or_its_mirror_image():
    learner = Learner(Config(updates=1, backup="played"), Ranks(torch.device("cpu")))
    learner.take_step(0)
    stored = learner.replay.positions[: len(learner.replay)]
    assert len(stored) > 1000
    for images in (stored, mirrored(stored)):
        assert not np.isin(position_keys(images), position_keys(SCORED.positions)).any()


@pytest.mark.parametrize(
    ("rule", "scores", "replaced"),
    [
        ("schedule", [], [False, True, False, True]),
        ("mirror", [0.1, 0.2, 0.3, 0.2], [False, False, False, True]),
    ],
)
def test_the_target_network_is_replaced_by_its_rule(monkeypatch, rule, scores, replaced):
    results = iter(scores)  # The policy's, then the target's.
    monkeypatch.setattr("train.learner.mirror_score", lambda *_: SimpleNamespace(score=next(results)))
    config = Config(games=8, moves=8, updates=1, batch_size=8, target_rule=rule, target_every=2)
    learner = Learner(config, Ranks(torch.device("cpu")))
    for expected in replaced:
        learner.take_step(0)
        assert torch.equal(learner.policy.q.weight, learner.target.q.weight) == expected
