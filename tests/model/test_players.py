import numpy as np
import pytest
import torch

from model.board import ILLEGAL_REWARD, Positions
from model.networks import ARCHITECTURES
from model.networks.planes import Planes, line_matrix
from model.networks.threats import Threats
from model.players import CERTAIN, GreedyPlayer, NetworkPlayer, RandomPlayer, SearchPlayer, choose_moves
from model.random_positions import random_positions
from model.scored_positions import read_scored_positions
from model.tactics import can_win_at_once, disc_counts, mirrored, open_threes, position_keys, winning_cells
from qship import BadInputError

POSITIONS = random_positions(600, np.random.default_rng(1))
LINES = line_matrix().numpy()


def position(moves):
    return Positions.from_moves([[int(move) - 1 for move in moves]])


def line_counts(positions):
    cells = positions.boards().reshape(-1, 42)
    return (cells > 0) @ LINES, (cells < 0) @ LINES


def test_bitboard_tactics_agree_with_counting_cells():
    own, rival = line_counts(POSITIONS)
    assert LINES.shape == (42, 69)
    assert np.array_equal(open_threes(POSITIONS.mover, POSITIONS.filled), ((own == 3) & (rival == 0)).sum(1))
    assert np.array_equal(can_win_at_once(POSITIONS), POSITIONS.winning_moves().any(axis=1))
    assert np.array_equal(mirrored(POSITIONS).boards(), POSITIONS.boards()[:, :, ::-1])
    assert len(set(position_keys(POSITIONS))) == len(np.unique(POSITIONS.boards(), axis=0))


@pytest.mark.parametrize(
    ("moves", "columns"),
    [
        ("121212", {1}),  # A win comes before a block.
        ("12121", {1}),
        ("27374", {1, 5}),  # It blocks one end, though the other loses.
        ("3747", {2, 5}),  # Either makes two open threes.
    ],
)
def test_greedy_wins_then_blocks_then_builds(moves, columns):
    chosen = choose_moves(GreedyPlayer(), position(moves)[np.zeros(50, int)], np.random.default_rng(0))
    assert set(chosen + 1) == columns


def test_full_columns_are_masked_unless_asked_for():
    stubborn = NetworkPlayer(lambda boards: np.tile([1, *[-np.inf] * 6], (len(boards), 1)))
    rng, full = np.random.default_rng(0), position("111111")[np.zeros(100, int)]
    assert set(choose_moves(stubborn, full, rng)) == set(range(1, 7))
    assert set(choose_moves(stubborn, full, rng, allow_illegal=True)) == {0}
    assert set(choose_moves(RandomPlayer(), full, rng, allow_illegal=True)) == set(range(1, 7))


def test_a_network_that_gives_nan_is_named():
    with pytest.raises(BadInputError, match="mine gives NaN"):
        NetworkPlayer(lambda boards: np.full((len(boards), 7), np.nan), "mine").scores(position(""))


@pytest.mark.parametrize("base", [RandomPlayer(), GreedyPlayer()])
def test_search_to_the_end_plays_as_the_solver_does(base):
    scored = read_scored_positions()
    late = disc_counts(scored.positions) >= 35
    rates = type(scored)(scored.positions[late], scored.scores[late]).rates(SearchPlayer(base, 7))["all"]
    assert rates.positions > 100
    assert rates.best == pytest.approx(1)


def test_search_sees_as_far_as_its_depth():
    double_threat = position("3747")
    assert SearchPlayer(RandomPlayer(), 2).scores(double_threat).max() == 0
    assert np.flatnonzero(SearchPlayer(RandomPlayer(), 3).scores(double_threat)[0] > CERTAIN).tolist() == [
        1,
        4,
    ]


def test_the_planes_mean_what_they_say():
    planes = Planes()(torch.from_numpy(POSITIONS.boards())).numpy()
    playable, good_rows, own_threats = planes[:, 3], planes[:, 4], planes[:, 8]
    assert np.array_equal(playable.sum(axis=1), POSITIONS.legal())
    assert np.array_equal((playable * own_threats).sum(axis=1) > 0, POSITIONS.winning_moves())
    assert np.array_equal(good_rows[:, 2, 0] > 0, disc_counts(POSITIONS) % 2 == 0)


def test_the_threat_features_mean_what_they_say():
    boards = torch.from_numpy(POSITIONS.boards())
    cells, lines, playable = Threats()(boards)
    features = cells.transpose(1, 2).unflatten(2, (6, 7)).numpy()
    assert np.array_equal(playable.reshape(-1, 6, 7).sum(dim=1), POSITIONS.legal())
    assert np.array_equal(features[:, [0, 1, 2, 3, 5, *range(8, 16)]], Planes()(boards))
    for side, discs in enumerate((POSITIONS.mover, POSITIONS.opponent)):
        cells_that_win = winning_cells(discs, POSITIONS.filled)
        threats = Positions(cells_that_win, cells_that_win).boards()
        assert np.array_equal(lines[:, :, 4 * side + 3].sum(dim=1), open_threes(discs, POSITIONS.filled))
        assert np.array_equal(features[:, 16 + side], threats * features[:, 5])
        assert np.array_equal(features[:, 18 + side], threats.cumsum(axis=1) > threats)
        assert np.array_equal(features[:, 20 + side, :-1], threats[:, 1:])


@pytest.mark.parametrize("arch", ["lines", "conv", "dense"])
def test_our_networks_score_a_full_column_as_illegal(arch):
    q = ARCHITECTURES[arch]()(torch.from_numpy(POSITIONS.boards())).detach().numpy()
    assert np.array_equal(q == ILLEGAL_REWARD, ~POSITIONS.legal())
