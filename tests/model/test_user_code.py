"""The user's own class: finding it, its input shape, its errors and its encoding."""

import itertools
import textwrap

import pytest
import torch

from model.board import Positions
from model.loading import load_network
from qship import BadInputError
from qship.settings.reading import ModelOptions

NUMBERS = itertools.count()


@pytest.fixture
def load(tmp_path):
    def load_class(source, build="Net()", name="Net", **options):
        file = tmp_path / f"user_net_{next(NUMBERS)}.py"
        file.write_text("import torch\nfrom torch import nn\n" + textwrap.dedent(source).strip())
        exec(file.read_text(), scope := {})
        torch.save(
            {"w.x": torch.ones(1)} if build is None else eval(build, scope).state_dict(), tmp_path / "a.pth"
        )
        if "wrapper" in options:
            options["wrapper"] = f"{file}:{options['wrapper']}"
        return load_network(tmp_path / "a.pth", ModelOptions(arch=f"{file}:{name}", **options))

    return load_class


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ("nn.Flatten(), nn.Linear(42, 7)", (1, 6, 7)),
        ("nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(80, 7)", (1, 2, 6, 7)),
        ("nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(80, 7)", (1, 1, 6, 7)),
        ("nn.Linear(11, 4), nn.ReLU(), nn.Linear(4, 3)", (1, 11)),
        ("nn.Conv2d(3, 7, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()", None),
        ("nn.Flatten(), nn.Linear(784, 10)", None),
    ],
)
def test_input_shape_is_worked_out_or_asked_for(load, layers, shape):
    source = f"def Net(): return nn.Sequential({layers})"
    if shape:
        assert load(source).signature.inputs[0].shape == shape
    else:
        with pytest.raises(BadInputError, match="--input-shape"):
            load(source)


def test_arguments(load):
    source = "def make(width): return nn.Linear(width, 2)"
    with pytest.raises(BadInputError, match=r"(?s)width.*--arch-args"):
        load(source, "make(5)", "make")
    assert load(source, "make(5)", "make", arch_args={"width": 5}).signature.inputs[0].shape == (1, 5)
    with pytest.raises(BadInputError, match=r"(?s)has no Net.*one of: make"):
        load(source, "make(5)")


def test_errors_are_shown_as_the_users(load):
    source = """
        class Net(nn.Linear):
            def forward(self, x):
                return undefined_name
    """
    with pytest.raises(BadInputError, match=r"(?s)Your code.*line 5: return undefined_name.*NameError"):
        load(source, "Net(2, 2)", arch_args=[2, 2])


@pytest.mark.parametrize("kept", ["[nn.Linear(7, 7)]", "{'a': [nn.BatchNorm1d(7)]}", "torch.randn(7)"])
def test_weights_that_were_never_saved_are_refused(load, kept):
    source = f"""
        class Net(nn.Sequential):
            def __init__(self):
                super().__init__(nn.Flatten(), nn.Linear(42, 7))
                self.blocks, self.constant = {kept}, torch.arange(3)
    """
    with pytest.raises(BadInputError, match=r"plain list or attribute \(blocks\)"):
        load(source)


# Scores a column by the mover's vertical three in it, on planes (opponent, mover), top row first.
VERTICAL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.unused = nn.Linear(1, 1)
        def forward(self, x):
            mine, empty = x[:, 1], 1 - x.sum(1)
            threes = empty[:, :3] * mine[:, 1:4] * mine[:, 2:5] * mine[:, 3:]
            return x.sum((1, 2, 3)), threes.sum(1), -threes.sum(1)
    class Wrapper(nn.Module):
        def __init__(self, network):
            super().__init__()
            self.network = network
        def forward(self, board):
            return self.network(torch.stack([board < 0, board > 0], 1).float().flip(2))[1]
"""
THREE_IN_COLUMN_3 = Positions.from_moves([[2, 0, 2, 1, 2, 0]]).boards()


@pytest.mark.parametrize(
    "options",
    [{"planes": ["opponent", "mover"], "top_row_first": True, "q_output": "1"}, {"wrapper": "Wrapper"}],
)
def test_another_encoding_becomes_board_to_q(load, capsys, options):
    network = load(VERTICAL, **options)
    assert str(network.signature) == "board float32 (1,6,7) -> q float32 (1,7)"
    assert network.run([THREE_IN_COLUMN_3])[0].tolist() == [[0, 0, 1, 0, 0, 0, 0]]
    assert "warning" not in capsys.readouterr().err


def test_a_wrong_encoding_gets_a_warning(load, capsys):
    load(VERTICAL, planes=["opponent", "mover"], q_output="1")
    assert "no more often than chance" in capsys.readouterr().err
    with pytest.raises(BadInputError, match="--q-output"):
        load(VERTICAL, planes=["opponent", "mover"])
