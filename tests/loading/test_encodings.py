"""Connect 4 networks with encodings of their own, as checkpoints and as ONNX files."""

import numpy as np
import pytest
import torch
from torch import nn

from model.board import Positions
from model.encoded_onnx import with_encoding_built_in
from model.encoding import PLANES, Encoding
from model.loading import adopt_network, load_network
from model.random_positions import random_positions
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.names import UserPackages
from qship.runtimes.in_process import LoadedFile
from qship.settings.reading import ModelOptions
from train.file_players import open_player, require_flags_taken

pytestmark = pytest.mark.filterwarnings("ignore:.*(legacy TorchScript|will be removed)")

POSITIONS = random_positions(84, np.random.default_rng(5))
BOARDS = POSITIONS.boards()


def lines_through_cells():
    """(lines, cells), with row 0 at the bottom."""
    steps = np.array([[0, 1], [1, 0], [1, 1], [1, -1]])
    lines = [cell + np.arange(4)[:, None] * step for cell in np.ndindex(6, 7) for step in steps]
    inside = [x for x in lines if x.min() >= 0 and (x.max(0) < (6, 7)).all()]
    return torch.stack([torch.eye(42)[x[:, 0] * 7 + x[:, 1]].sum(0) for x in inside])


class Tactician(nn.Module):
    """Takes a win, or else blocks one. `decode` gives our board from its input."""

    def __init__(self, decode=lambda x: x, with_value=False):
        super().__init__()
        self.decode, self.with_value = decode, with_value
        self.register_buffer("lines", lines_through_cells())

    def forward(self, x):
        board = self.decode(x).reshape(-1, 42)
        sums, filled = board @ self.lines.T, board.abs()
        urgency = (8 * (sums > 2.5).float() + (sums < -2.5).float()) @ self.lines
        landing = (1 - filled) * torch.cat([filled[:, :7] * 0 + 1, filled[:, :35]], 1)
        q = (urgency * landing).reshape(-1, 6, 7).sum(1)
        return (q.mean(1), q) if self.with_value else q


def coded(x):
    first, second = (x == 1).float(), (x == 2).float()
    lead = (first - second).flatten(1).sum(1)
    return (first - second).flatten(1) * (1 - 2 * lead)[:, None]


def exactly(shape, decode):
    def checked(x):
        assert x.shape[1:] == shape
        return decode(x)

    return checked


# By the flags that suit it: the shape of a position, and how the network reads it.
PLAYERS = {
    "--planes coded --top-row-first": ((6, 7), lambda x: coded(x.flip(1))),
    "--planes opponent,mover": ((2, 6, 7), lambda x: x[:, 1] - x[:, 0]),
    "--planes mover,empty,opponent": ((6, 7, 3), lambda x: x[..., 0] - x[..., 2]),
    "--planes signed,signed-turn": ((2, 6, 7), lambda x: x[:, 0] * x[:, 1]),
    "--planes signed,turn": ((84,), lambda x: x[:, :42] * (2 * x[:, 42:] - 1)),
    "--planes board --top-row-first": ((6, 7), lambda x: x.flip(1)),
}
RIGHT = Tactician()(torch.tensor(BOARDS)).numpy()


def player(flags, **options):
    return Tactician(exactly(*PLAYERS[flags]), **options)


def adopt(module, **options):
    return adopt_network(module, ModelOptions(**options), UserPackages())


def as_onnx(module, shape, path):
    axes = {"planes": {0: "n"}}
    torch.onnx.export(
        module, torch.zeros(2, *shape), path, dynamo=False, input_names=["planes"], dynamic_axes=axes
    )
    return path


def test_the_planes_mean_what_they_say():
    """The bottom row's first three cells, after one move and after two."""
    boards = Positions.from_moves([[0], [0, 1]]).boards()
    planes = Encoding(tuple(PLANES), shape=(len(PLANES), 6, 7)).encode(boards)
    assert dict(zip(PLANES, planes[:, :, 0, :3].swapaxes(0, 1).tolist(), strict=True)) == {
        "mover": [[0, 0, 0], [1, 0, 0]],
        "opponent": [[1, 0, 0], [0, 1, 0]],
        "empty": [[0, 1, 1], [0, 0, 1]],
        "board": [[-1, 0, 0], [1, -1, 0]],
        "first": [[1, 0, 0], [1, 0, 0]],
        "second": [[0, 0, 0], [0, 1, 0]],
        "signed": [[1, 0, 0], [1, -1, 0]],
        "coded": [[1, 0, 0], [1, 2, 0]],
        "coded-mover": [[2, 0, 0], [1, 2, 0]],
        "turn": [[0, 0, 0], [1, 1, 1]],
        "signed-turn": [[-1, -1, -1], [1, 1, 1]],
        "ones": [[1, 1, 1], [1, 1, 1]],
        "zeros": [[0, 0, 0], [0, 0, 0]],
    }


@pytest.mark.parametrize("flags", PLAYERS)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_auto_finds_the_encoding(flags, tmp_path, capsys):
    module = player(flags, with_value=True)
    np.testing.assert_array_equal(adopt(module, planes="auto").run([BOARDS])[0], RIGHT)
    file = ModelFile.read(as_onnx(module, PLAYERS[flags][0], tmp_path / "a.onnx"))
    encoded = with_encoding_built_in(file, ModelOptions(planes="auto"))
    np.testing.assert_array_equal(LoadedFile(encoded).run([BOARDS])[0], RIGHT)
    report = capsys.readouterr().err
    assert report.count("takes 100% of wins and blocks 100% of threats") >= 2
    assert report.count(f"Taking {flags}\n") == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_network_is_not_blamed_on_its_encoding(seed, capsys):
    torch.manual_seed(seed)
    weak = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(336, 7))
    adopt(weak, planes="mover,opponent")
    assert capsys.readouterr().err == ""
    with pytest.raises(BadInputError, match="no clear winner"):
        adopt(weak, planes="auto")


@pytest.fixture(scope="module")
def upside_down(tmp_path_factory):
    return as_onnx(Tactician(lambda x: x.flip(1)), (6, 7), tmp_path_factory.mktemp("onnx") / "theirs.onnx")


def test_the_warning_names_flags_that_work_for_an_onnx_player(upside_down, capsys):
    open_player(str(upside_down), ModelOptions())
    assert "With --top-row-first it takes 100% of wins" in capsys.readouterr().err
    entrant = open_player(str(upside_down), options := ModelOptions(top_row_first=True))
    require_flags_taken(options, [entrant, open_player("greedy", options)])
    legal = POSITIONS.legal()
    np.testing.assert_array_equal(entrant.player.scores(POSITIONS)[legal], RIGHT[legal])
    assert capsys.readouterr().err == ""


def test_export_and_verify_apply_the_flags_to_an_onnx_file(upside_down, ship, check):
    path = ship(upside_down, top_row_first=True).path
    np.testing.assert_allclose(LoadedFile(ModelFile.read(path)).run([BOARDS])[0], RIGHT, atol=1e-5)
    assert check(upside_down, path, top_row_first=True, runtimes=["litert"]).status == 0
    assert check(upside_down, path, runtimes=["litert"]).status == 1


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        (None, {"planes": "mover,opponent"}, "--planes cannot be applied.*2 planes"),
        (None, {"planes": "mine"}, "no plane 'mine'"),
        (None, {"key": "ema"}, "--key applies only to checkpoints"),
        (None, {"wrapper": "wrap.py:Wrap", "top_row_first": True}, "--wrapper applies only to checkpoints"),
        ("search2", {"top_row_first": True}, "--top-row-first cannot be applied to search2"),
    ],
)
def test_a_flag_that_no_player_takes_is_refused_by_name(upside_down, name, options, words):
    options = ModelOptions(**options)
    entrants = [open_player(x, options) for x in (name or str(upside_down), "random")]
    with pytest.raises(BadInputError, match=words):
        require_flags_taken(options, entrants)


def test_auto_finds_the_original_networks_encoding(original_checkpoint, capsys):
    load_network(original_checkpoint, ModelOptions(planes="auto"))
    assert "Taking --planes board\n" in capsys.readouterr().err
