import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from model.board import Positions
from model.players import GreedyPlayer, NetworkPlayer, RandomPlayer, SearchPlayer
from model.record import read_record
from train.elo import fit_ratings, rate
from train.games import mirror_score, play_match

SAMPLES = Path(__file__).parent.parent / "samples"
TINY = SAMPLES / "run-v1" / "best.pth"
LEFTMOST = NetworkPlayer(lambda boards: np.tile(-np.arange(7), (len(boards), 1)))
USERS_NETWORK = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scorer = nn.Linear(42, 7)

    def forward(self, board):
        return self.scorer(board.flatten(1))
"""


def shape_of(value):
    """The keys and nesting of a JSON report."""
    if isinstance(value, dict):
        return {key: shape_of(item) for key, item in value.items()}
    return shape_of(value[0]) if isinstance(value, list) else None


def assert_like_sample(report, name):
    sample = json.loads((SAMPLES / f"{name}-v1.json").read_text())
    assert (report["format"], report["version"]) == (sample["format"], sample["version"])
    assert shape_of(report) == shape_of(sample)


def test_a_match_plays_every_opening_with_each_colour():
    seen = []

    class Spy(RandomPlayer):
        def scores(self, positions: Positions):
            seen.append(positions.boards())
            return super().scores(positions)

    match = play_match(GreedyPlayer(), Spy())
    assert (len(seen[0]), len(np.unique(seen[0], axis=0))) == (343, 238)  # Some openings transpose.
    assert match.games == 686 and match.interval[0] > 0.9
    assert match.reversed().score == pytest.approx(1 - match.score)
    assert play_match(LEFTMOST, LEFTMOST).interval == (0.5, 0.5)


def test_the_mirror_score_measures_what_foreign_moves_cost():
    strong = mirror_score(SearchPlayer(GreedyPlayer(), 2), reference=RandomPlayer())
    assert strong.score == pytest.approx(strong.win_ratio - strong.loss_ratio) and strong.score > 0.2
    assert abs(mirror_score(GreedyPlayer()).score) < 0.12
    assert mirror_score(RandomPlayer()).score < -0.1


def test_the_mirror_score_punishes_illegal_moves():
    result = mirror_score(LEFTMOST, share=0)
    assert result.illegal_ratio > 0.9 and result.win_ratio == result.loss_ratio
    assert result.score == pytest.approx(-3 * result.illegal_ratio)


def test_elo_recovers_known_ratings_and_survives_a_whitewash():
    truth = np.array([1200, 1450, 1850])
    expected = 1 / (1 + 10 ** ((truth[None] - truth[:, None]) / 400))
    assert fit_ratings(1e6 * expected * (1 - np.eye(3))) == pytest.approx(truth, abs=0.1)
    assert np.diff(fit_ratings(np.array([[0, 0], [686, 0]]))) == pytest.approx(400 * np.log10(686.5 / 0.5))


def test_elo_intervals_shrink_with_more_games():
    widths = []
    for games in (80, 686):
        elo, low, high = rate(2, {(0, 1): play_match(RandomPlayer(), RandomPlayer(), games=games)})
        assert low[0] < elo[0] < high[0]
        widths.append(high[0] - low[0])
    assert 2 < widths[0] / widths[1] < 4.5


def test_eval_reports_moves_mirror_and_matches(train):
    result = train("eval", "random", "--json", "out/eval.json")
    assert result.status == 0 and "31.4%" in result.out and "Mirror score" in result.out
    report = json.loads(Path("out/eval.json").read_text())
    assert_like_sample(report, "eval")
    scores = [report["matches"][name]["score"] for name in ("random", "greedy", "search4")]
    assert 0.4 < scores[0] < 0.6 and max(scores[1:]) < 0.1


def test_match_takes_a_runs_folder_and_prints_json(train):
    report = json.loads(train("match", "search1:" + str(TINY.parent), TINY, "--json").out)
    assert_like_sample(report, "match")
    assert report["elo_low"] > 0 and report["b_bytes"] == TINY.stat().st_size


def test_model_flags_reach_only_the_file_that_needs_them(train):
    Path("net.py").write_text(USERS_NETWORK)
    torch.save({"scorer.weight": torch.eye(7, 42), "scorer.bias": torch.arange(7.0)}, "mine.pth")
    assert train("match", "mine.pth", TINY).status == 2
    assert train("match", "mine.pth", TINY, "--arch", "net.py:Net").status == 0


def test_a_leaderboard_rates_what_it_can_and_reports_the_rest(train):
    Path("zoo/deep").mkdir(parents=True)
    shutil.copy(TINY, "zoo/deep/[red]tiny.PTH")
    shutil.copy(TINY, "=1+1.pth")
    Path("zoo/cut.pth").write_bytes(TINY.read_bytes()[:1000])
    Path("zoo/bad.onnx").write_text("not a model")
    Path("zoo/bad.tflite").write_bytes(b"\0\0\0\0TFL3")
    Path("zoo/notes.txt").write_text("not a player")
    players = ["zoo", "=1+1.pth", "./=1+1.pth", "greedy", "search2", "pretrained", "missing.pth"]
    result = train(
        "leaderboard", *players, "--games", 40, "--max-size", "50K", "--json", "l.json", "--csv", "l.csv"
    )
    assert result.status == 0 and "[red]tiny.PTH" in result.out and "over the limit of 50,000" in result.err
    report = json.loads(Path("l.json").read_text())
    assert_like_sample(report, "leaderboard")
    left_out = {Path(entry["player"]).name for entry in report["left_out"]}
    assert left_out == {"cut.pth", "bad.onnx", "bad.tflite", "pretrained", "missing.pth"}
    rows = list(csv.DictReader(Path("l.csv").read_text().splitlines()))
    assert [row["player"] for row in rows[:2]] == ["search2", "greedy"] and len(rows) == 4
    assert "'=1+1.pth" in [row["player"] for row in rows]
    assert list(rows[0]) == (SAMPLES / "leaderboard-v1.csv").read_text().split()[0].split(",")


def test_a_player_that_breaks_down_in_a_match_is_left_out(train):
    Path("net.py").write_text(USERS_NETWORK.replace("flatten(1))", "flatten(1).sqrt())"))
    torch.save({"scorer.weight": torch.ones(7, 42), "scorer.bias": torch.zeros(7)}, "mine.pth")
    result = train("leaderboard", "random", "greedy", "mine.pth", "--arch", "net.py:Net", "--games", 4)
    assert result.status == 0 and "Not rated: mine.pth" in result.out and "NaN" in result.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["match", "gredy", "random"], "no player or file named gredy"),
        (["match", "search0", "random"], "depth from 1"),
        (["leaderboard", "greedy", "missing.pth"], "needs two players"),
        (["leaderboard", "--json", "mine.pth", "greedy", "random"], "would overwrite mine.pth"),
        (["match", "greedy", "random", "--json", "--csv"], "same place"),
        (["play", "greedy", "-o", "mine.pth"], "exists already"),
        (["play", "--replay", "mine.pth"], "not a game record"),
    ],
)
def test_bad_input_is_explained_and_destroys_nothing(train, words, message):
    Path("mine.pth").write_text("precious")
    result = train(*words)
    assert result.status == 2 and message in result.err
    assert Path("mine.pth").read_text() == "precious"


def test_a_game_is_played_saved_and_replayed(train, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("8\nfour\n" + "1\n2\n7\n" * 20))
    result = train("play", "search4", "--second", "--name", "Zoë", "--seed", 0)
    assert result.out.count("columns go from 1 to 7") == 2 and "X (search4) wins" in result.out
    assert "qship train play --replay game-1.txt" in result.out
    end = read_record(Path("game-1.txt")).snapshot()
    assert (end.names, end.winner) == (("search4", "Zoë"), "X")
    replay = train("play", "--replay", "game-1.txt").out
    assert replay.count("1 2 3 4 5 6 7") == len(end.moves) and str(end) in replay


@pytest.mark.parametrize(("typed", "winner"), [("4\n", None), ("4\nq\n", None), ("4\nr\n", "O")])
def test_leaving_a_game_keeps_its_record(train, monkeypatch, typed, winner):
    Path("game-1.txt").write_text("an earlier game")
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert train("play", "greedy").status == 0
    end = read_record(Path("game-2.txt")).snapshot()
    assert (len(end.moves), end.winner) == (2, winner)
