"""Every command that writes is aimed at the user's own files, which must keep every byte."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from qship import BadInputError
from qship.__main__ import PACKAGES
from qship.storage.outputs import GENERATED, REPORT, check_output, may_replace, saved_inputs, write_output
from tests.conftest import ROOT

SAMPLES = ROOT / "tests" / "samples"
THEIRS = {
    **dict.fromkeys(("mlp.h", "mlp.c", "mlp_ops.h", "mlp_example.cc"), b"/* It calls what qship wrote. */"),
    **dict.fromkeys(("self_test/mlp_self_test.c", "mlp.js", "mlp.d.ts", "main.js"), b"// By hand."),
    **dict.fromkeys(("mlp.html", "index.html", "report.html"), b"<!doctype html><title>Mine</title>"),
    **dict.fromkeys(("labels.txt", "game.txt", "log.txt", "README.md", "table.csv", ".lock"), b"cat\ndog\n"),
    **dict.fromkeys(("mlp.tflite", "mlp.onnx", "best.pth", "nono.pth", "interrupted.pth"), b"PK\3\4mine"),
    **dict.fromkeys(("package.json", "metrics.jsonl", "qship.lock"), b'{"format": "mine"}'),
    **dict.fromkeys(("inputs.npz", "tensorboard/events.out.tfevents.1", "checkpoints/a.pth"), b"\0\1"),
    "mlp.wasm": b"\0asm\1\0\0\0",
    "config.toml": b"# My settings.\nsteps = 1\n",
    "curve.svg": b'<svg xmlns="http://www.w3.org/2000/svg"/>',
    "junit.xml": b'<?xml version="1.0"?><testsuites><testsuite name="pytest"/></testsuites>',
}
CLASHES = {
    "export tflite mlp.onnx -o own/{}": "labels.txt mlp.tflite mlp.wasm best.pth",
    "export onnx mlp.onnx -o own/{}": "labels.txt mlp.onnx mlp.h",
    "export c mlp.onnx -o own --standalone": "mlp.h mlp.c self_test/mlp_self_test.c",
    "export c mlp.onnx -o own": "mlp.h mlp.c mlp_ops.h mlp_example.cc",
    "export wasm mlp.onnx -o own": "mlp.js mlp.wasm mlp.d.ts mlp.html",
    "export inspect mlp.onnx --json own/{}": "package.json labels.txt",
    "verify mlp.onnx mlp.onnx --json own/{}": "package.json",
    "verify mlp.onnx mlp.onnx --junit own/{}": "junit.xml",
    "verify mlp.onnx mlp.onnx --html own/{}": "report.html",
    "build": "mlp.h",
    "check --markdown own/{}": "README.md",
    "check --json own/{}": "package.json qship.lock",
    "web build -o own --cdn": "index.html main.js",
    "train --steps 1 -o own": "config.toml curve.svg best.pth metrics.jsonl checkpoints/a.pth .lock",
    "train --steps 2 -o own": "tensorboard/events.out.tfevents.1",
    "train -o own --resume": "config.toml",
    "train play random -o own/{}": "game.txt",
    "train eval random --json own/{}": "package.json",
    "train match random greedy --csv own/{}": "table.csv",
    "train leaderboard random greedy --csv own/{}": "table.csv",
    "holdem simulate --hands 1 --bot fish --log own/{}": "log.txt",
    "holdem train --rounds 1 -o own": "nono.pth interrupted.pth inputs.npz",
}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLES / "project-v1" / "net.onnx", "mlp.onnx")
    Path("qship.toml").write_text(
        '[models.a]\nmodel = "mlp.onnx"\noutput = "own"\ntarget = "c"\nstandalone = true'
    )


def command(line):
    first, *words = line.split()
    if first == "holdem":
        return importlib.import_module("examples.holdem.__main__").main(words)
    return importlib.import_module(f"{PACKAGES[first]}.cli").main(words, f"qship {first}")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("line", CLASHES)
def test_the_users_files_keep_every_byte(line, capfd, micro):
    if line == "export c mlp.onnx -o own" and not micro:
        pytest.skip("tflite-micro has no build for this platform")
    names = CLASHES[line].split()
    for present in (THEIRS, *([name] for name in names)):  # All at once, then each clash alone.
        shutil.rmtree("own", ignore_errors=True)
        for name in present:
            Path("own", name).parent.mkdir(parents=True, exist_ok=True)
            Path("own", name).write_bytes(THEIRS[name])
        before, clash = everything(), names[0] if present is THEIRS else present[0]
        assert command(line.format(clash)) == 2, clash
        assert everything() == before
        said = capfd.readouterr().err
        assert "unexpected" not in said and (present is THEIRS or clash.split("/")[0] in said)


@pytest.mark.parametrize(
    "line",
    [
        "export onnx mlp.onnx -o out.onnx",
        "export tflite mlp.onnx",
        "export c mlp.onnx -o own --standalone",
        "export c mlp.onnx -o own",
        "export wasm mlp.onnx -o own",
        "export inspect mlp.onnx --json a",
        "verify mlp.onnx mlp.onnx --json a --junit b --html c",
        "check --json a --junit b --html c --markdown d",
        "train match random greedy --json a --csv b",
        "holdem simulate --hands 1 --bot fish --log a",
    ],
)
def test_our_own_output_is_replaced(line, capfd, micro):
    if line == "export c mlp.onnx -o own" and not micro:
        pytest.skip("tflite-micro has no build for this platform")
    assert [command(line), command(line)] == [int(line.startswith("check"))] * 2, capfd.readouterr().err


def test_released_outputs_count_as_ours():
    generated = [path for path in (SAMPLES / "compiled-v1").rglob("*") if path.is_file()]
    reports = ("verify-report-v1.json", "inspection-v1.json", "eval-v1.json", "leaderboard-v1.csv")
    assert generated and all(may_replace(path, GENERATED) for path in generated)
    assert all(may_replace(SAMPLES / name, REPORT) for name in (*reports, "project-v1/check-report.json"))
    assert not any(
        may_replace(SAMPLES / name, REPORT) for name in ("qship-site-v1.json", "project-v1/qship.lock")
    )


@pytest.mark.parametrize("output", ["net.onnx", "link.onnx", "net.onnx.data"])
def test_what_the_job_reads_is_kept(ship, output):
    torch.onnx.export(nn.Linear(2, 2), torch.zeros(1, 2), "net.onnx", dynamo=False)
    side = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load("net.onnx"), "net.onnx", **side)
    Path("link.onnx").hardlink_to("net.onnx")
    before = everything()
    with pytest.raises(BadInputError, match=f"would overwrite {output}"):
        ship(Path("net.onnx"), Path(output), "onnx")
    assert everything() == before


def test_a_model_that_the_users_code_opens_is_kept(ship):
    Path("data.py").write_text(
        "import numpy, onnx\ndef samples():\n    onnx.load('mlp.onnx')\n    return numpy.eye(2, dtype='f4')"
    )
    with pytest.raises(BadInputError, match=r"overwrite mlp\.onnx, which this command reads"):
        ship(nn.Linear(2, 2), Path("mlp.onnx"), "onnx", inputs="data.py:samples")


def test_saved_inputs_replace_only_their_like():
    np.savez("a.npz", x=[1], y=[2])
    with pytest.raises(BadInputError, match="not a file of inputs that qship saved"):
        write_output(Path("a.npz"), b"new", saved_inputs(["x"]))
    check_output(Path("a.npz"), saved_inputs(["y", "x"]))
