"""A notebook gives the network that its author had, or a refusal that names the cell. It never trains."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from model.loading import load_network
from qship import BadInputError
from qship.settings.reading import ModelOptions

START = """\
import json, pickle, random, subprocess, types
import numpy as np
import torch
from torch import nn
cfg = {"scale": 2, "head": {"gain": 1}}
TEMP = 1
class Net(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)
    def forward(self, x):
        return super().forward(x) * cfg["scale"] * cfg["head"]["gain"] / TEMP
    def report(self):
        print(history)
"""
TRAINER = """\
import torch
def train(model, cfg=None):
    print("Training ran.")
    model(torch.ones(1, 3)).sum().backward()
    torch.save(model.state_dict(), "a.pth")
    return model
def calibrate(model):
    return float(model.weight.abs().sum())
def tune(options):
    options["scale"] = 5
"""


@pytest.fixture(autouse=True)
def _nothing_trains_or_writes(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    torch.save({"weight": torch.eye(2, 3), "bias": torch.zeros(2)}, "a.pth")
    Path("engine.py").write_text(TRAINER)
    Path("script.py").write_text("import torch\nBEST = 2\ntorch.save({}, 'a.pth')")
    before = Path("a.pth").read_bytes()
    yield
    assert Path("a.pth").read_bytes() == before
    assert {path.name for path in Path().glob("*.*")} == {"a.pth", "engine.py", "script.py", "n.ipynb"}
    assert "Training ran." not in capfd.readouterr().out


def gain(*cells):
    content = [{"cell_type": "code", "source": cell} for cell in (START, TRAINER, *cells)]
    Path("n.ipynb").write_text(json.dumps({"cells": content}))
    network = load_network(Path("a.pth"), ModelOptions(arch="n.ipynb:Net", input_shapes=[(1, 3)]))
    return network.run([np.ones((1, 3), np.float32)])[0][0, 0]


@pytest.mark.parametrize(
    ("cell", "wanted"),
    [
        ("model = train(Net(), cfg)\nprint(cfg)\nhistory = train(model)", 2),
        ("history = []\nfor epoch in range(cfg['scale']):\n    history.append(train(Net(), cfg))", 2),
        ("with open('cfg.json', 'w') as f:\n    json.dump(cfg, f)", 2),
        (
            "lr = cfg['scale']\nfor i in range(3):\n    lr *= 0.9\n    torch.backends.cudnn.benchmark = True",
            2,
        ),
        ("for TEMP in (3, 5):\n    train(Net())\nTEMP = 4", 0.5),
        ("head = cfg['head']\nhead['gain'] = 3", 6),
        ("cfg.update(scale=7)", 7),
        ("done = tune(cfg)", 5),
        ("%time TEMP = 8\nfiles = !ls\nnn.Linear?", 0.25),
        ("if __name__ == '__main__':\n    TEMP = 2\n    train(Net())", 1),
        ("%%writefile other.py\nTEMP = 2", 2),
        ("TEMP = nn.Linear(3, 4)(torch.randn(1, 3)).numel()", 0.5),
        ("sizes = [1, 2]\nTEMP = len(sizes)\nfor i in range(3):\n    sizes.append(i)", 1),
    ],
)
def test_the_network_is_the_authors(cell, wanted):
    assert gain(cell) == wanted


@pytest.mark.parametrize(
    ("cell", "why"),
    [
        ("model = train(Net())\nTEMP = calibrate(model)", "trains"),
        ("import engine\nTEMP = calibrate(engine.train(Net()))", "trains"),
        ("from engine import train as go\nTEMP = calibrate(go(Net()))", "trains"),
        ("model = Net()\nfor i in range(9):\n    train(model)\nTEMP = calibrate(model)", "trains"),
        ("model = Net()\nmodel.load_state_dict(torch.load('a.pth'))\nTEMP = calibrate(model)", "alone"),
        ("TEMP = nn.Parameter(torch.ones(1))\nfor i in range(9):\n    (TEMP * 2).backward()", "trains"),
        ("keep = torch.save\nTEMP = keep({}, 'a.pth') or 2", "writes"),
        ("def f():\n    try: open('a.pth', 'w')\n    except: return 2\nTEMP = f()", "writes"),
        ("import os\nTEMP = os.replace('engine.py', 'a.pth') or 2", "writes"),
        ("TEMP = subprocess.run(['cp', 'engine.py', 'a.pth']).returncode + 2", "starts a program"),
        ("from script import BEST\nTEMP = BEST", "writes"),
        ("with open('cfg.json') as f:\n    cfg = json.load(f)", "block"),
        ("with open('cfg.json') as f:\n    cfg.update(json.load(f))", "block"),
        ("for key in ['scale']:\n    cfg[key] = 3", "loop"),
        ("for part in (cfg['head'],):\n    part['gain'] = 3", "loop"),
        ("for TEMP in (3, 5):\n    pass", "loop"),
        ("while TEMP < 3:\n    TEMP += 1", "loop"),
        ("if True:\n    for i in range(2):\n        TEMP *= 2", "loop"),
        (
            "head = {'gain': 1}\ncfg = dict(scale=2, head=head)\nfor i in range(2):\n    head['gain'] += 1",
            "loop",
        ),
        ("tune(cfg)", "alone"),
        ("from engine import tune as adjust\nadjust(options=cfg)", "alone"),
        ("def warm():\n    global TEMP\n    TEMP = 3\nwarm()", "alone"),
        ("torch.manual_seed(0)\nTEMP = torch.rand(1)", "random numbers"),
        ("random.seed(0)\nTEMP = random.randint(1, 9)", "random numbers"),
        ("TEMP = json.loads('not JSON')", "JSONDecodeError"),
    ],
)
def test_what_it_cannot_know_is_refused_by_its_cell(cell, why):
    with pytest.raises(BadInputError, match=f"(?s)n.ipynb, code cell 3, line.*{why}"):
        gain(cell)


def test_a_factory_that_trains_is_not_called():
    with pytest.raises(BadInputError, match=r"code cell 3, line 1: `def Net\(\):` trains"):
        gain("def Net():\n    return train(nn.Linear(3, 2))")
