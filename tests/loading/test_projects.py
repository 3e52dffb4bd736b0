"""The user's code and checkpoints, as their projects really hold them."""

import argparse
import json
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from model.loading import load_network
from model.networks import ConvNetNoMem
from qship import BadInputError
from qship.settings.declaring import add_flags, taken_from
from qship.settings.reading import ModelOptions

HEAD = "import torch\nfrom torch import nn\n"
X = np.float32([[1, -2, 3]])


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"weight": torch.eye(2, 3), "bias": torch.zeros(2)}, "a.pth")


def write(path, source, head=HEAD):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(head + textwrap.dedent(source))


def load(*flags, path="a.pth"):
    add_flags(parser := argparse.ArgumentParser(), ModelOptions)
    return load_network(Path(path), taken_from(parser.parse_args(flags), ModelOptions))


def answer(network):
    return network.run([X])[0][0].tolist()


@pytest.mark.parametrize("arguments", ["3", "3, 2", "[3]", "inputs=3", '{"inputs": 3}', "{'inputs': 3}"])
def test_arguments_as_people_write_them(arguments):
    write("net.py", "def Net(inputs, outputs=2): return nn.Linear(inputs, outputs)")
    assert answer(load("--arch", "net.py:Net", "--arch-args", arguments)) == [1, -2]


@pytest.mark.parametrize("arch", ["pkg/nets/net.py:Net", "pkg.nets.net:Net"])
def test_a_package_may_import_what_the_network_does_not_need(arch):
    write("pkg/__init__.py", "from . import trainer")
    write("pkg/trainer.py", "import a_logger_that_is_not_installed")
    write("pkg/sizes.py", "INPUTS = 3")
    write("pkg/nets/__init__.py", "")
    write("pkg/nets/net.py", "from ..sizes import INPUTS\ndef Net(): return nn.Linear(INPUTS, 2)")
    assert answer(load("--arch", arch)) == [1, -2]


def test_a_package_that_the_network_does_need_shows_its_own_error():
    write("pkg/__init__.py", "import a_logger_that_is_not_installed\nINPUTS = 3")
    write("pkg/net.py", "from pkg import INPUTS\ndef Net(): return nn.Linear(INPUTS, 2)")
    with pytest.raises(BadInputError, match="Install a_logger_that_is_not_installed"):
        load("--arch", "pkg/net.py:Net")


@pytest.mark.parametrize("helper", ["layers.py", "layers/__init__.py", "model.py"])
def test_two_projects_keep_their_own_helpers(helper):
    name = helper.removesuffix(".py").split("/")[0]
    for folder, factor in (("one", 10), ("two", 200)):
        write(f"{folder}/{helper}", f"FACTOR = {factor}")
        write(f"{folder}/late.py", f"SHIFT = {factor // 10}")
        source = f"""
            import {name}
            class Net(nn.Linear):
                def forward(self, x):
                    from late import SHIFT
                    return super().forward(x) * {name}.FACTOR + SHIFT
        """
        write(f"{folder}/net.py", source)
    one, two = (load("--arch", f"{x}/net.py:Net", "--arch-args", "3,2") for x in ("one", "two"))
    assert [answer(x) for x in (one, two, one)] == [[11, -19], [220, -380], [11, -19]]


def test_a_notebook_runs_only_what_the_class_needs():
    cells = [
        "!pip install gym\n%matplotlib inline\nimport torch.nn as nn\nimport a_plotter_that_is_not_installed",
        "%%bash\nrm -r logs; ls | wc",
        "INPUTS, SCALE = 3, 2\ndef scaled(x):\n    return x * SCALE",
        "class DQN(nn.Linear):\n    def __init__(self):\n        super().__init__(INPUTS, 2)\n"
        "    def forward(self, x):\n        return scaled(super().forward(x))",
        "net = DQN()\nfor epoch in range(10**9):\n    open('trained', 'w')\nopen('saved', 'w')",
    ]
    content = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    write("game.ipynb", json.dumps({"cells": [{"cell_type": "markdown", "source": "# É"}, *content]}), "")
    assert answer(load("--arch", "game.ipynb:DQN")) == [2, -4]
    assert {path.name for path in Path().iterdir()} == {"a.pth", "game.ipynb"}
    with pytest.raises(BadInputError, match=r"game\.ipynb:NAME, with one of: DQN, scaled"):
        load("--arch", "game.ipynb")


LIGHTNING = """
    class Net(nn.Linear):
        def __init__(self, inputs, scale=1):
            super().__init__(inputs, 2)
            self.scale = scale
        def forward(self, x):
            return super().forward(x) * self.scale
    def from_options(hparams):
        return Net(hparams.inputs, hparams["scale"])
"""


@pytest.mark.parametrize("kind", ["dict", "namespace", "AttributeDict"])
def test_lightnings_hyperparameters_are_the_arguments(kind, monkeypatch):
    write("net.py", LIGHTNING)
    saved = {"inputs": 3, "scale": np.float64(5), "lr": 0.1, "_instantiator": "lightning.cli"}
    with monkeypatch.context() as patch:
        if kind == "AttributeDict":
            place = "lightning.fabric.utilities.data"
            for name in ("lightning", place):
                patch.setitem(sys.modules, name, types.ModuleType(name))
            sys.modules[place].AttributeDict = type(kind, (dict,), {"__module__": place})
            saved = sys.modules[place].AttributeDict(saved)
        saved = argparse.Namespace(**saved) if kind == "namespace" else saved
        torch.save({"state_dict": torch.load("a.pth"), "hyper_parameters": saved}, "a.pth")
    assert answer(load("--arch", "net.py:Net")) == [5, -10]
    assert answer(load("--arch", "net.py:from_options")) == [5, -10]
    assert answer(load("--arch", "net.py:Net", "--arch-args", "scale=7")) == [7, -14]


def test_a_wrapper_goes_around_an_image_model():
    source = """
        def Net(): return nn.Sequential(nn.Conv2d(3, 7, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        class Wrap(nn.Sequential):
            def forward(self, pixels):
                return {"shares": self[0](pixels.permute(0, 3, 1, 2) / 255).softmax(1)}
    """
    write("net.py", source)
    torch.save((conv := nn.Sequential(nn.Conv2d(3, 7, 1))).state_dict(), "a.pth")
    flags = "--arch", "net.py:Net", "--wrapper", "net.py:Wrap"
    with pytest.raises(BadInputError, match="--input-shape"):
        load(*flags)
    network = load(*flags, "--input-shape", "1,9,8,3", "--input-type", "uint8")
    assert str(network.signature) == "pixels uint8 (1,9,8,3) -> shares float32 (1,7)"
    wanted = conv(torch.ones(1, 3, 1, 1)).flatten(1).softmax(1).detach()
    np.testing.assert_allclose(network.run([np.full((1, 9, 8, 3), 255, np.uint8)])[0], wanted, rtol=1e-5)


def test_a_class_with_no_weights_takes_its_empty_state_dict():
    write("net.py", "def Net(): return nn.ReLU()\ndef Other(): return nn.Linear(3, 2)")
    torch.save(nn.ReLU().state_dict(), "a.pth")
    assert answer(load("--arch", "net.py:Net", "--input-shape", "1,3")) == [1, 0, 3]
    with pytest.raises(BadInputError, match="holds no weights"):
        load("--arch", "net.py:Other")


def test_the_nearest_architecture_and_the_missing_key_are_named():
    torch.save({key: x for key, x in ConvNetNoMem().state_dict().items() if key != "l3.bias"}, "a.pth")
    with pytest.raises(BadInputError, match=r"nearest is ConvNetNoMem:\n  missing from the file: l3\.bias\n"):
        load()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_key_into_a_whole_program_is_refused():
    torch.jit.trace(nn.Linear(3, 2), torch.ones(1, 3)).save("a.pth")
    with pytest.raises(BadInputError, match="--key cannot be applied"):
        load("--trust-pickle", "--key", "ema")


def test_too_large_an_input_is_refused_before_the_file_is_opened(ship):
    with pytest.raises(BadInputError, match="786,432,000 values, over the limit"):
        load("--input-shape", "1,3,51200,5120", path="missing.pth")
    with pytest.raises(BadInputError, match="300,000,000 values, over the limit"):
        ship(nn.Linear(3, 2), batch=10**8)
