import numpy as np
import pyspiel
import pytest

from model.board import BatchBoard, Positions

DRAWN_GAME = "642517127525336273431261527651466547713443"
WON_WITH_THE_LAST_DISC = "446522531531744466543723513532612216761777"


def play(moves):
    board = BatchBoard(1)
    return [board.step(np.array([int(move) - 1])) for move in moves]


def test_the_rules_agree_with_open_spiel_over_thousands_of_games():
    game, rng = pyspiel.load_game("connect_four"), np.random.default_rng(0)
    board = BatchBoard(200)
    states = [game.new_initial_state() for _ in range(200)]
    wins = draws = 0
    while wins + draws < 3000:
        boards, legal = board.positions.boards(), board.positions.legal()
        # Half the games put off winning, or hardly any would fill the board.
        shy = board.positions.winning_moves() & (np.arange(200) % 2 == 0)[:, None]
        columns = np.where(legal, rng.random(legal.shape) - shy, -2).argmax(axis=1)
        step = board.step(columns)
        for index, state in enumerate(states):
            mover = state.current_player()
            rows = str(state).split()[::-1]
            signs = {"xo"[mover]: 1, "ox"[mover]: -1, ".": 0}
            assert boards[index].tolist() == [[signs[cell] for cell in row] for row in rows]
            assert np.flatnonzero(legal[index]).tolist() == state.legal_actions()
            state.apply_action(int(columns[index]))
            assert (step.ended[index], step.reward[index]) == (state.is_terminal(), state.returns()[mover])
            if state.is_terminal():
                states[index] = game.new_initial_state()
        wins, draws = wins + step.won.sum(), draws + step.drawn.sum()
    assert draws > 50


@pytest.mark.parametrize(("moves", "won"), [(DRAWN_GAME, False), (WON_WITH_THE_LAST_DISC, True)])
def test_the_last_disc_wins_or_draws(moves, won):
    *earlier, last = play(moves)
    assert len(earlier) == 41 and not any(step.ended for step in earlier)
    assert (last.ended, last.won, last.drawn, last.reward) == (True, won, not won, float(won))


def test_a_full_column_ends_that_game_alone():
    board = BatchBoard(2)
    board.positions = Positions.from_moves([[0] * 6, [0] * 5])
    step = board.step(np.array([0, 0]))
    assert step.reward.tolist() == [-2, 0]
    assert step.illegal.tolist() == step.ended.tolist() == [True, False]
    assert np.count_nonzero(board.positions.boards(), axis=(1, 2)).tolist() == [0, 6]


@pytest.mark.parametrize("columns", [[7], [-1], [0, 0]])
def test_columns_off_the_board_are_refused(columns):
    with pytest.raises(ValueError, match="one column"):
        BatchBoard(1).step(np.array(columns))
