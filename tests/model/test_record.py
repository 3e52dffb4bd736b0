import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path

import pytest

from model.board import Positions
from model.record import Ended, Record, parse_record, read_record
from qship import BadInputError
from tests.model.test_board import DRAWN_GAME, WON_WITH_THE_LAST_DISC

SAMPLE = Path(__file__).parent.parent / "samples" / "game-v1.txt"
START = 'qship game, version 1\nX is "a"\nO is "b"\n'


def game(moves):
    return reduce(Record.with_move, (int(move) - 1 for move in moves), Record.between("a", "b"))


def test_everything_is_derived_from_the_events():
    record = read_record(SAMPLE)
    end, earlier = record.snapshot(), record.snapshot(5)
    assert (end.names, end.winner, end.legal_moves) == (("Zoë", "greedy"), "X", ())
    assert (earlier.moves, earlier.turn, earlier.winner) == ((3, 3, 2), "O", None)
    assert earlier.board[:2].tolist() == [[0, 0, 1, 1, 0, 0, 0], [0, 0, 0, -1, 0, 0, 0]]
    assert str(record) == SAMPLE.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("record", "last_line", "winner"),
    [
        (game(DRAWN_GAME), "draw", None),
        (game(WON_WITH_THE_LAST_DISC), "O wins", "O"),
        (game("44").then(Ended("resigns", "X")), "X resigns", "O"),
        (game("444"), "X plays 4", None),
        (Record.between('"\nO wins', "\x1b[2J\u2028"), r'O is "\u001b[2J\u2028"', None),
    ],
)
def test_a_record_prints_as_a_log_and_parses_back(record, last_line, winner):
    assert str(record).splitlines()[-1] == last_line
    assert parse_record(str(record)) == record
    assert record.snapshot().winner == winner


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_survives_a_windows_editor(tmp_path, encoding):
    text = SAMPLE.read_text(encoding="utf-8").replace("\n", " \r\n\r\n") + "# A note"
    (tmp_path / "game.txt").write_bytes(text.encode(encoding))
    assert read_record(tmp_path / "game.txt") == read_record(SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X plays 4", "not a game record"),
        ("qship game, version 2", "version 2"),
        ("qship game, version 1\nX plays 4", "line 2: X has no player"),
        (START + "O plays 4", "line 4: it is X's turn"),
        (START + "X plays 8", "from 1 to 7"),
        (START + "X wins", "no such end"),
        (START + "X dances", "not an event"),
        (str(game("111111")) + "X plays 1", "column 1 is full"),
        (str(game("1212121")) + "O plays 2", "game is over"),
        (str(game("1212121")) + "X wins", "game is over"),
        (str(game("1212121")).replace("X wins", "O wins"), "game is over"),
    ],
)
def test_an_impossible_log_is_refused(text, message):
    with pytest.raises(BadInputError, match=message):
        parse_record(text)


def test_a_snapshot_cannot_be_changed():
    now = game("44").snapshot()
    with pytest.raises(dataclasses.FrozenInstanceError):
        now.turn = "O"
    with pytest.raises(ValueError, match="read-only"):
        now.board[0, 0] = 1


def test_a_snapshot_computes_once_under_threads(monkeypatch):
    now, calls, from_moves = game("44").snapshot(), [], Positions.from_moves

    def slowly(games):
        calls.append(games)
        time.sleep(0.05)
        return from_moves(games)

    monkeypatch.setattr(Positions, "from_moves", slowly)
    with ThreadPoolExecutor(8) as pool:
        boards = list(pool.map(lambda _: now.board, range(8)))
    assert len(calls) == 1 and all(board is boards[0] for board in boards)
