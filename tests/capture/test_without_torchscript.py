"""The folder that serves TorchScript's exporter can be deleted whole."""

import os
import shutil

import torch

from qship.names import SHARED_NAMES
from tests.conftest import ROOT
from tests.export.conftest import assert_same_as_torch

NETWORK = """\
from torch import nn


class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)

    def forward(self, x):
        y = super().forward(x)
        y[:, 0][x[:, 0] > 0] = 7
        y.view(-1).clamp_(min=0)
        return y
"""


def test_an_export_works_without_the_folder(run, tmp_path):
    copy, ignored = tmp_path / "copy", shutil.ignore_patterns("torchscript", "__pycache__")
    for package in {*SHARED_NAMES, "qship"}:
        shutil.copytree(ROOT / package, copy / package, ignore=ignored)
    attempts = copy / "export" / "capture" / "attempts.py"
    attempts.write_text(attempts.read_text().replace('"torchscript",', "", 1))
    (tmp_path / "net.py").write_text(NETWORK)
    exec(NETWORK, names := {})
    torch.save((network := names["Net"]()).state_dict(), tmp_path / "net.pth")

    words = ["export", "tflite", "net.pth", "--arch", "net.py:Net", "--input-shape", "1,4", "--no-verify"]
    done = run("qship", *words, "-o", "net.tflite", env=os.environ | {"PYTHONPATH": str(copy)})
    assert done.returncode == 0, done.stderr
    for x in torch.randn(8, 1, 4):
        assert_same_as_torch((tmp_path / "net.tflite").read_bytes(), network, [x])
