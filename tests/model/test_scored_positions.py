import numpy as np
import pytest

from model.players import NetworkPlayer, RandomPlayer
from model.scored_positions import MoveRates, read_scored_positions
from qship import BadInputError

HEADER = "moves,c1,c2,c3,c4,c5,c6,c7\n"
TABLE = HEADER + "777131455331123424,-5,-4,2,-2,-12,-4,-5\n7771314553311234243375,-10,-10,,-10,2,-10,-10\n"


def test_random_moves_have_the_published_rates():
    rates = read_scored_positions().rates(RandomPlayer())
    assert (round(rates["all"].best, 3), round(rates["all"].sound, 3)) == (0.314, 0.410)
    assert sum(rates[phase].positions for phase in ("opening", "middle", "end")) == 4000


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode(),
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        ("Résumé\n\n" + TABLE.upper().replace(",", "; ") + ";;;\n").encode(),
        "".join(",".join([*line.split(",")[::-1], "note"]) + "\n" for line in TABLE.split()).encode(),
    ],
)
def test_files_are_read_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "p.csv").write_bytes(content)
    third_then_fifth = NetworkPlayer(lambda boards: np.tile([0, 0, 2, 0, 1, 0, 0], (len(boards), 1)))
    assert read_scored_positions(tmp_path / "p.csv").rates(third_then_fifth)["all"] == MoveRates(2, 1, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header"),
        (HEADER, "no positions"),
        (HEADER + "408,0,0,0,0,0,0,0\n", "line 2: '408'"),
        (HEADER + "1111111,,0,0,0,0,0,0\n", "overfill"),
        (HEADER + "\n1212121,0,0,0,0,0,0,0\n", "line 3: the game is already won"),
        (HEADER + "44,0,0,0,0,0,0\n", "not the full columns"),
        (HEADER + "44,0,0,win,0,0,0,0\n", "'win'"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_scored_positions(tmp_path / "p.csv")
