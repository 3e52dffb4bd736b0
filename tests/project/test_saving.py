"""`--save` changes what the export changed in qship.toml, and nothing else."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from export.backends import TARGETS
from export.job import Built
from export.project.entries import read_entries
from export.project.saving import Saving
from qship import BadInputError
from qship.storage.reads import Reads

TEAM = """\
# Our models.
[defaults]
strict = true  # Never ship on a warning.
max_size = "1M"
precision = "fp16"

[models.phone]  # Rev B
model = './a.pth'
output = "./out/a.tflite"
max-size = "100K"  # The store's limit.
atol = 0.01
input-shapes = "1,4"
seed = 1  # A lucky one.

# For the sensor.
[models.sensor]
model = "a.pth"
output = "firmware"
target = "c"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    (tmp_path / "qship.toml").write_text(TEAM)
    return tmp_path / "qship.toml"


def save(model="a.pth", output="out/a.tflite", target="tflite", name="", **keywords):
    target = TARGETS[target]
    saving = Saving(name, target, Path(model), Path(output), target.settings(**keywords))
    return saving.save(Built(None, Reads(), {}))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_only_the_changed_values_move(project, end):
    project.write_bytes(TEAM.replace("\n", end).encode())
    said = save(precision="fp16", input_shapes=((1, 4),), seed=2, batch=3, max_size=100_000)
    wanted = TEAM.replace("seed = 1  # A lucky one.\n", "seed = 2  # A lucky one.\nbatch = 3\n")
    assert project.read_bytes() == wanted.replace("\n", end).encode()
    assert "It had seed = 1" in said


def test_limits_stay_and_the_output_is_the_one_that_was_exported(project):
    save()
    [entry] = read_entries(project, ["phone"])
    assert entry.settings == TARGETS["tflite"].settings(strict=True, max_size=100_000, atol=0.01)
    assert all(line.partition("#")[2] in project.read_text() for line in TEAM.splitlines())


def test_two_models_share_a_folder(project):
    save("b.pth", "firmware/", "c", precision="fp16")
    save("b.pth", "./firmware", "c", precision="fp16")
    assert project.read_text().startswith(TEAM)
    models = tomllib.loads(project.read_text())["models"]
    assert [table["model"] for table in models.values()] == ["./a.pth", "a.pth", "b.pth"]
    with pytest.raises(BadInputError, match=r"sensor in qship\.toml writes firmware.a\.c already"):
        save("a.pth", "firmware", "c", "third")


@pytest.mark.parametrize(
    "text",
    [
        'models.x = { model = "a.pth", output = "x.onnx" }  # Inline.\n',
        'models = { x = { model = "a.pth", output = "x.onnx" } }  # Inline.\n',
        '[models]\nx.model = "a.pth"\nx.output = "x.onnx"  # Dotted.',
        '[models.x]\nmodel = "a.pth"\noutput = "x.onnx"\n[defaults]\n# Mid.\n[models.x.arch_args]\nn = 1\n',
    ],
)
def test_other_layouts(project, text):
    project.write_text(text)
    save(output="x.onnx", target="onnx", seed=4, arch_args={"n": 1})
    save(output="y.onnx", target="onnx", seed=5)
    assert [(x.name, x.settings.seed) for x in read_entries(project)] == [("x", 4), ("y", 5)]
    assert text.partition("#")[2].partition("\n")[0] in project.read_text()


def test_paths_move_and_words_do_not(project, monkeypatch):
    monkeypatch.chdir("sub")
    for name in ("net.py", "labels.txt", "none"):
        Path(name).touch()
    same = {"input_ranges": ((0, np.inf),), "domain": "none", "wrapper": "torch.nn:Sequential"}
    save("b.pth", "b.tflite", arch="net.py:Net", labels=Path("labels.txt"), inputs=Path("random"), **same)
    assert tomllib.loads(project.read_text())["models"]["b"]["inputs"] == "random"
    [entry] = read_entries(project, ["b"])
    assert (entry.model, entry.output) == (Path("sub/b.pth"), Path("sub/b.tflite"))
    moved = {"arch": "sub/net.py:Net", "labels": Path("sub/labels.txt"), "inputs": Path("random")}
    assert entry.settings == TARGETS["tflite"].settings(strict=True, max_size=10**6, **moved, **same)


def test_a_module_of_a_subfolder_builds(run, project):
    project.write_text("")
    Path("sub/nets").mkdir()
    Path("sub/sizes.py").write_text("INPUTS = 4")
    Path("sub/nets/mm.py").write_text("import sizes, torch\nMlp = lambda: torch.nn.Linear(sizes.INPUTS, 3)")
    torch.save(nn.Linear(4, 3).state_dict(), "sub/a.pth")
    done = run("export", "onnx", "a.pth", "--arch", "nets.mm:Mlp", "--save", cwd="sub")
    assert done.returncode == 0, done.stderr
    saved = Path("qship.lock").read_text()
    assert list(json.loads(saved)["outputs"]["sub/a.onnx"]["sources"]) == ["sub/nets/mm.py", "sub/sizes.py"]
    assert run("qship", "build").returncode == 0
    assert Path("qship.lock").read_text() == saved
