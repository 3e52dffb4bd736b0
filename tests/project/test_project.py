"""`qship build`, `qship check` and `--save`, as a team uses them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from export.project.entries import read_entries
from export.project.lock import Lock
from qship import BadInputError
from tests.conftest import ROOT
from tests.export.conftest import run_tflite

SAMPLES = ROOT / "tests" / "samples" / "project-v1"
PROJECT = """\
[defaults]
arch = "torch.nn:Linear"
arch_args = [4, 3]
precision = "fp16"
runtimes = ["litert", "onnxruntime", "c"]

[models.plain]
model = "weights/a.pth"
output = "out/plain.onnx"

[models."<b>|small"]
model = "weights/b.pth"
output = "out/small.tflite"
precision = "int8-weights"
input_ranges = [[-1, 1]]
max_size = "5K"

[models.half]
model = "weights/a.pth"
output = "out/half.tflite"

[models.firmware]
model = "weights/a.pth"
output = "firmware"
target = "c"
standalone = true
precision = "fp32"
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "weights").mkdir()
    (folder / "qship.toml").write_text(PROJECT)
    torch.manual_seed(0)
    for name in "ab":
        torch.save(nn.Linear(4, 3).state_dict(), folder / "weights" / f"{name}.pth")
    command = [sys.executable, "-m", "qship", "build"]
    done = subprocess.run(command, cwd=folder / "weights", capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Built 4 of 4 models."]), done.stderr
    return folder


@pytest.fixture
def project(built, tmp_path):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_built_files_are_right(project):
    weights, x = torch.load(project / "weights" / "b.pth"), np.float32([[0.5, -1, 0.25, 1]])
    [got] = run_tflite((project / "out" / "small.tflite").read_bytes(), [x])
    np.testing.assert_allclose(got, x @ weights["weight"].numpy().T + weights["bias"].numpy(), atol=0.01)


def run_action(project, **inputs):
    """Its steps, as a runner would, with the qship that is installed already."""
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    inputs = {name: entry["default"] for name, entry in action["inputs"].items()} | inputs
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    runner = {"GITHUB_STEP_SUMMARY": str(project / "summary.md"), "RUNNER_TEMP": str(project), "PATH": path}
    for step in action["runs"]["steps"]:
        subprocess.run(
            ["shellcheck", "--shell=bash", "-"],
            input=step["run"],
            text=True,
            check=True,
            env=os.environ | runner,
        )
    env = {name: inputs[text.strip("${} ").removeprefix("inputs.")] for name, text in step["env"].items()}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, cwd=project, env=os.environ | runner | env, capture_output=True, text=True)


def test_the_action_passes_a_fresh_build(project):
    done = run_action(project, strict="true")
    assert done.returncode == 0, done.stdout + done.stderr
    summary = (project / "summary.md").read_text()
    assert "4 of 4 models pass" in summary
    assert r"| &lt;b&gt;\|small | out/small.tflite | pass |" in summary


def test_the_action_takes_one_model_to_a_line(project):
    (project / "out" / "half.tflite").unlink()
    done = run_action(project, models="plain\nfirmware half\n")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "2 of 3 models pass")


def test_each_failure_shows_in_every_report(project):
    weights = torch.load(project / "weights" / "b.pth")
    weights["bias"] += 1e-4  # Far less than its rounding.
    torch.save(weights, project / "weights" / "b.pth")
    (project / "out" / "plain.onnx").unlink()
    (project / "qship.toml").write_text(PROJECT.replace("[models.half]", "[models.half]\nmax_size = 100"))
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
    done = run_action(project)
    assert done.returncode == 1
    assert all(path.read_bytes() == content for path, content in before.items())
    assert not (project / "out" / "plain.onnx").exists()

    reports = project / "qship-reports"
    report = json.loads((reports / "report.json").read_text())
    assert [model["passed"] for model in report["models"]] == [False, False, False, True]
    sample = json.loads((SAMPLES / "check-report.json").read_text())
    assert report.keys() >= sample.keys() and report["models"][0].keys() >= sample["models"][0].keys()
    assert [suite.get("failures") for suite in ElementTree.parse(reports / "junit.xml").getroot()] == list(
        "1110"
    )
    page = (reports / "report.html").read_text()
    assert "<b>" not in page
    for text in (done.stdout, page, (project / "summary.md").read_text()):
        for words in (
            "is missing. Run: python -m qship build plain",
            "b.pth has changed",
            "over its max_size of 100",
        ):
            assert words in text


def test_without_a_lock_parity_finds_a_stale_file(run, project):
    (project / "qship.lock").unlink()
    shutil.copy(project / "weights" / "b.pth", project / "weights" / "a.pth")
    done = run("qship", "check", "half", "<b>|small")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 of 2 models pass")
    assert "half.tflite is stale or wrong" in done.stdout


def test_one_failed_build_does_not_stop_the_others(run, project):
    (project / "weights" / "a.pth").unlink()
    shutil.rmtree(project / "out")
    done = run("qship", "build", "half", "<b>|small")
    assert (done.returncode, "half: weights/a.pth does not exist" in done.stderr) == (2, True)
    assert [path.name for path in (project / "out").iterdir()] == ["small.tflite"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_size", "maxsize", r"(?s)no key 'maxsize'.*Did you mean max_size\?"),
        ("[models.half]", "[model.half]", r"Did you mean models\?"),
        ('"5K"', '"five"', "max_size cannot be 'five'"),
        ('"int8-weights"', '"int4"', "no precision 'int4'"),
        ("standalone = true", 'standalone = "yes"', "not true or false"),
        ("plain.onnx", "plain.bin", "does not tell the target"),
        ('plain.onnx"', 'plain.onnx"\nio_type = "int8"', "onnx takes no io_type"),
        ("half.tflite", "small.tflite", "both write"),
        ('"litert",', '"tpu",', "no runtime 'tpu'"),
        ("[defaults]", "version = 2\n[defaults]", "Upgrade"),
        ('"out/half', '"out\\half', "not valid TOML"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    (tmp_path / "qship.toml").write_text(PROJECT.replace(old, new))
    with pytest.raises(BadInputError, match=message):
        read_entries(tmp_path / "qship.toml")


def test_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "a.toml").write_text(PROJECT)
    (tmp_path / "b.toml").write_bytes(PROJECT.replace("\n", "\r\n").encode("utf-16"))
    assert read_entries(tmp_path / "a.toml") == read_entries(tmp_path / "b.toml")


def test_an_export_starts_a_project(run, tmp_path, exported):
    shutil.copy(exported["onnx"], tmp_path / "net.onnx")
    done = run("export", "tflite", "net.onnx", "--precision", "fp16", "--domain", "connect4", "--save")
    assert "Repeat it with: python -m qship build net" in done.stdout
    assert run("qship", "check").returncode == 0
    project = tmp_path / "qship.toml"
    project.write_text(project.read_text().replace("fp16", "int8"))
    assert "is stale: it was built with" in run("qship", "check").stdout


def test_the_released_project_and_its_lock_still_open(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    [entry] = read_entries(Path("qship.toml"))
    assert (entry.settings.precision, entry.settings.max_size) == ("fp16", 5000)
    assert Lock(Path("qship.toml")).changes_since_build(entry) == []
    other = type(entry)(**vars(entry) | {"model": Path("qship.toml")})
    assert "has changed" in Lock(Path("qship.toml")).changes_since_build(other)[0]
