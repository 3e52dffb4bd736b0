"""Learning from the solver's games. The solver is AGPL and no test dependency, so most tests read a cache."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from model.board import Positions, has_four
from model.scored_positions import read_scored_positions
from model.tactics import disc_counts, mirror_keys, mirrored
from train.config import Config
from train.learner import Learner, choice_loss
from train.library import Library
from train.ranks import Ranks
from train.solved_games import FOLDER, NO_SCORE, SolvedGames
from train.solver import Solver
from train.targets import rule_targets

SAMPLE = Path(__file__).parent.parent / "samples" / "solved-games-v1.npz"
ALONE = Ranks(torch.device("cpu"))
SCORED = read_scored_positions()
SCORES = np.nan_to_num(SCORED.scores, neginf=NO_SCORE).astype(np.int8)
NOTHING = Positions.empty(0)
SMALL = ["--arch", "lines", "--arch-args", '{"channels": 4, "blocks": 1, "head": 4}', "--eval-games", 4]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QSHIP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / FOLDER


@pytest.fixture
def cached_games(cache, monkeypatch):
    """The first 40 games of version 1 as the first file, and no solver to make more."""
    monkeypatch.setitem(sys.modules, "bitbully", None)
    cache.mkdir(parents=True)
    (cache / "0000.npz").write_bytes(SAMPLE.read_bytes())


@pytest.fixture(scope="module")
def games():
    pytest.importorskip("bitbully", reason="the solver extra is AGPL, so it is not a test dependency")
    return SolvedGames()


def test_the_games_of_version_1_never_change(games):
    with np.load(SAMPLE) as saved:
        for name, array in zip(("mover", "filled", "scores"), games.solve(0, 40), strict=True):
            assert np.array_equal(array, saved[name])


def test_solved_positions_are_legal_and_scored_from_the_movers_side(games):
    mover, filled, scores = games.solve(1, 12)
    positions = Positions(mover, filled)
    assert not (has_four(mover) | has_four(positions.opponent)).any()
    assert np.array_equal(np.nan_to_num(Solver().scores(positions), nan=NO_SCORE), scores)
    assert disc_counts(positions).max() > 22


def test_a_damaged_file_of_the_cache_is_solved_again(games, cache, monkeypatch):
    monkeypatch.setattr("train.solved_games.GAMES_IN_FILE", 4)
    _, scores = games.read(8, ALONE)
    first, second = sorted(cache.iterdir())
    whole, written = second.read_bytes(), first.stat().st_mtime_ns
    for damaged in (whole[:-50], b"", whole[:100] + bytes(40) + whole[140:]):
        second.write_bytes(damaged)
        assert np.array_equal(games.read(5, ALONE)[1], scores)
    assert first.stat().st_mtime_ns == written


def test_a_sample_holds_the_values_of_perfect_play_for_its_boards():
    boards, targets = Library(SCORED.positions, SCORES, NOTHING, 0.9).sample(2000, np.random.default_rng(0))
    exact = rule_targets(Positions.from_boards(boards), 0.9)
    settled = ~np.isnan(exact)
    assert set(exact[settled]) >= {1, -0.9, -2}
    assert targets[settled] == pytest.approx(exact[settled])
    assert np.abs(targets[~settled]).max() < 0.9


def test_draws_favour_positions_that_need_thought():
    moves = {"decisive": "44", "alike": "45", "forced": "41424", "later": "1111112222223"}
    scores = np.array([[1, -1, 0, 0, 0, 0, 0], [1] * 7, [-18, -18, -18, 1, -18, -18, -18], [1] * 7], np.int8)
    positions = Positions.from_moves([[int(move) - 1 for move in game] for game in moves.values()])
    boards, _ = Library(positions, scores, NOTHING, 0.9).sample(20_000, np.random.default_rng(0))
    shares = (mirror_keys(Positions.from_boards(boards))[:, None] == mirror_keys(positions)).mean(axis=0)
    assert shares == pytest.approx([0.5 / 1.4, 0.125 / 1.4, 0.075 / 1.4, 0.5], abs=0.015)


def test_no_test_position_or_mirror_image_is_learned_from(cached_games):
    played, _ = SolvedGames().read(1, ALONE)
    assert np.isin(mirror_keys(played), mirror_keys(SCORED.positions)).sum() > 20
    kept = Learner(Config(solved_games=1), ALONE).library.positions
    assert len(kept) > 200
    for images in (SCORED.positions, mirrored(SCORED.positions)):
        assert not np.isin(kept.mover + kept.filled, images.mover + images.filled).any()


def test_the_choice_loss_is_content_with_any_best_move():
    targets = torch.tensor([[0.8, 0.8, 0.5, 0, -0.5, -0.5, -2]])
    losses = [choice_loss(3 * torch.eye(7)[[column]], targets).item() for column in range(4)]
    assert losses[:2] == pytest.approx([0, 0], abs=1e-6)
    assert 1 < losses[2] < losses[3]  # A slow win is sound, and a draw is not.
    assert choice_loss(torch.zeros(1, 7), torch.tensor([[1.0, *[torch.nan] * 6]])) == 0


def test_a_run_learns_from_the_cache_without_the_solver(train, cached_games):
    result = train(
        "--config", "pretrained", *SMALL, "--solved-games", 1, "--steps", 2, "--batch-size", 64, "-o", "a"
    )
    assert result.status == 0 and "solved positions" in result.out
    last = torch.load("a/state.bin")["monitor"]["history"][-1]
    assert last["sound_moves"] > 0.55  # Random moves have 0.41.
    assert train("-o", "a", "--resume", "--solved-games", 4001).status == 3


def test_a_run_lengthened_before_its_rate_falls_equals_a_long_one(train, cached_games):
    settings = [*SMALL, "--solved-games", 1, "--updates", 2, "--decay-share", 0.5, "--eval-every", 100]
    train(*settings, "--steps", 2, "-o", "a")
    train("-o", "a", "--resume", "--steps", 5)
    train(*settings, "--steps", 5, "-o", "b")
    a, b = (torch.load(f"{folder}/state.bin")["learners"][0] for folder in "ab")
    assert all(torch.equal(value, b["policy"][key]) for key, value in a["policy"].items())
    assert a["optimisers"][0]["param_groups"][0]["lr"] == pytest.approx(0.4 * Config.learning_rate)
