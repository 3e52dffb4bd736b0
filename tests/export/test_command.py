"""`python -m export`, as a user runs it."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from model.loading import load_network
from model.random_positions import random_positions
from qship.formats.model_file import ModelFile
from qship.settings.reading import ModelOptions
from tests.export.conftest import run_tflite


def test_the_original_checkpoint(run, tmp_path, original_checkpoint):
    done = run("export", "tflite", original_checkpoint, "-o", "little_group.tflite")
    assert (done.returncode, done.stderr) == (0, "")
    assert "same move on 256 of 256" in done.stdout
    file = ModelFile.read(tmp_path / "little_group.tflite")
    assert str(file.signature) == "board float32 (1,6,7) -> q float32 (1,7)"
    assert len(file.tflite.ops) <= 13
    assert len(file.content) <= 370_000
    assert "TRANSPOSE" not in {op.name for op in file.tflite.ops}
    boards = random_positions(100, np.random.default_rng(9)).boards()
    actual = np.concatenate([run_tflite(file.content, [board[None]])[0] for board in boards])
    assert np.abs(actual - load_network(original_checkpoint, ModelOptions()).run([boards])[0]).max() <= 1e-5


def test_the_file_is_well_formed_and_repeatable(run, tmp_path, checkpoint, exported):
    shutil.copy(checkpoint, tmp_path / "réseau [1].pth")
    assert run("export", "tflite", "réseau [1].pth", "--no-verify").returncode == 0
    content = (tmp_path / "réseau [1].tflite").read_bytes()
    assert content == exported["tflite"].read_bytes()
    assert Interpreter(model_content=content).get_signature_list() == {
        "serving_default": {"inputs": ["board"], "outputs": ["q"]}
    }
    model = schema.Model.GetRootAs(content)
    buffers = [model.Buffers(index)._tab for index in range(1, model.BuffersLength())]
    assert {table.Vector(table.Offset(4)) % 16 for table in buffers} == {0}
    assert {op.version for op in ModelFile.read(exported["tflite"]).tflite.ops} == {1}


def test_onnx_is_self_contained_and_widely_accepted(exported):
    model = onnx.load(exported["onnx"], load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert str(ModelFile.read(exported["onnx"]).signature) == "board float32 (N,6,7) -> q float32 (N,7)"


def blocking(folder, *modules):
    """An environment in which importing these fails, in workers too."""
    for module in modules:
        (folder / "blocked").mkdir(exist_ok=True)
        (folder / "blocked" / f"{module}.py").write_text(
            f"open({str(folder / 'imported')!r}, 'w')\nraise SystemExit(9)"
        )
    return os.environ | {"PYTHONPATH": str(folder / "blocked")}


def test_onnx_input_never_imports_torch(run, tmp_path, exported):
    done = run(
        "export",
        "tflite",
        exported["onnx"],
        "-o",
        "a.tflite",
        "--group-conv",
        "native",
        env=blocking(tmp_path, "torch"),
    )
    assert done.returncode == 0
    assert not (tmp_path / "imported").exists()
    assert "TensorFlow Lite before 2.9, which lacks CONV_2D version 6" in done.stdout


@pytest.mark.parametrize("command", ["export tflite", "verify", "train", "web_demo build", "qship export c"])
def test_help_imports_nothing_heavy(run, tmp_path, command):
    done = run(*command.split(), "--help", env=blocking(tmp_path, "torch", "numpy", "onnx", "rich"))
    assert done.returncode == 0
    assert "usage:" in done.stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("missing.pth", 2, "missing.pth does not exist"),
        ("cut.onnx -o old.tflite", 2, "cut short"),
        ("net.onnx -o net.onnx", 2, "would overwrite"),
        ("net.onnx -o old.tflite/a.tflite", 2, "Cannot write"),
        ("net.onnx -o old.tflite --arch Net", 2, "only to checkpoints"),
        ("net.onnx -o old.tflite --atol 0 --rtol 0", 1, "fails parity on litert"),
        ("net.onnx -o old.tflite --max-size 200K", 1, "--precision fp16 would fit"),
        ("net.onnx -o old.tflite --max-size 9K", 1, "No other precision would fit"),
        ("net.onnx -o old.tflite --inputs cut.onnx", 2, "not an .npz"),
    ],
)
def test_a_failure_leaves_everything_as_it_was(run, tmp_path, exported, words, status, message):
    content = exported["onnx"].read_bytes()
    files = {"net.onnx": content, "cut.onnx": content[:9000], "old.tflite": b"\0\0\0\0TFL3 earlier"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    done = run("export", "tflite", *words.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_several_models_in_one_call(run, tmp_path, checkpoint):
    for name in ("a.pth", "c.pth"):
        shutil.copy(checkpoint, tmp_path / name)
    (tmp_path / "b.pth").write_bytes(checkpoint.read_bytes()[:999])
    done = run("export", "onnx", "a.pth", "b.pth", "c.pth", "-o", "out")
    assert done.returncode == 2
    assert "b.pth is cut short" in done.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.onnx", "c.onnx"]


def hear_ctrl_c():
    """A background job inherits an ignored SIGINT, and would pass that on to the command."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_an_interrupted_export_leaves_no_file_or_process(tmp_path, checkpoint, how):
    (tmp_path / "slow.py").write_text("import os, time\nprint(os.getpid())\ntime.sleep(500)")
    command = [
        sys.executable,
        "-B",
        "-m",
        "export",
        "tflite",
        checkpoint,
        "-o",
        "a.tflite",
        "--arch",
        "slow.py:Net",
    ]
    process = subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c
    )
    int(process.stderr.readline())
    process.send_signal(getattr(signal, how))
    began = time.monotonic()
    rest = process.communicate(timeout=60)[1]  # The worker holds this pipe open for as long as it lives.
    assert time.monotonic() - began < 60
    if how == "SIGINT":
        assert (process.returncode, rest) == (130, "Interrupted.\n")
    assert [path.name for path in tmp_path.iterdir() if path.name != "__pycache__"] == ["slow.py"]


NET = """
import torch
from torch import nn
{imports}
print("noise from the user's code")
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(42, 7)
    def forward(self, x):
        {lazy}
        return self.fc(x.flatten(1)) * SCALE
"""
OTHERS = {"train.py": "raise SystemExit('their training ran')", "verify.py": "raise SystemExit('theirs')"}
LAYOUTS = {
    "model.py": {"model.py": NET.format(imports="SCALE = 2", lazy="")},
    "net.py": {"net.py": NET.format(imports="from model import SCALE", lazy=""), "model.py": "SCALE = 2"},
    "model/net.py": {
        "model/__init__.py": "",
        "model/parts.py": "SCALE = 2",
        "model/net.py": NET.format(imports="from .parts import SCALE", lazy=""),
    },
    "model.net": {
        "model/parts.py": "SCALE = 2",
        "model/net.py": NET.format(imports="", lazy="from model.parts import SCALE"),
    },
    "src/my net.py": {
        "src/my net.py": NET.format(imports="from train import SCALE", lazy=""),
        "src/train.py": "SCALE = 2",
    },
}


def lay_out(folder, files):
    for name, text in (OTHERS | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    torch.save({"fc.weight": torch.eye(7, 42), "fc.bias": torch.ones(7)}, folder / "w.pth")


def assert_doubles(path):
    assert run_tflite(path.read_bytes(), [np.ones((1, 6, 7))])[0].tolist() == [[4] * 7]


@pytest.mark.parametrize("place", LAYOUTS)
def test_folders_that_use_our_package_names(run, tmp_path, place):
    lay_out(tmp_path, LAYOUTS[place])
    done = run("export", "tflite", "w.pth", "--arch", f"{place}:Net")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Wrote w.tflite")
    assert_doubles(tmp_path / "w.tflite")


def test_the_qship_command_works_beside_an_export_py(run, tmp_path):
    lay_out(tmp_path, LAYOUTS["model.py"] | {"export.py": "raise SystemExit('theirs')"})
    assert run("qship", "export", "tflite", "w.pth", "--arch", "model.py:Net").returncode == 0
    assert run("qship", "verify", "w.pth", "--arch", "model.py:Net").returncode == 0


def test_the_api_in_a_program_with_its_own_model_package(run, tmp_path):
    program = """
import torch, export
from model.net import Net
network = Net()
network.load_state_dict(torch.load("w.pth"))
result = export.to_tflite(network, "live.tflite")
assert network.training and network.fc.weight.requires_grad and result.agreement == 1
export.to_tflite("w.pth", arch="model.net:Net")
torch.save(network, "whole.pth")
export.to_tflite("whole.pth", trust_pickle=True)
import model.parts
assert model.parts.SCALE == 2 and model.net.Net is Net
"""
    lay_out(tmp_path, LAYOUTS["model/net.py"] | {"program.py": program})
    done = run("program")
    assert done.returncode == 0, done.stderr
    for name in ("live", "w", "whole"):
        assert_doubles(tmp_path / f"{name}.tflite")
