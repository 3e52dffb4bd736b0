"""`python -m verify`, as a user runs it."""

import hashlib
import json
import os
import platform
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from torch import nn

import export
import verify
from qship.runtimes import RUNTIMES
from qship.settings.judging import CheckSettings
from tests.verify.faults import change_weight, planted
from verify.checking import check_files

SAMPLE = Path(__file__).parents[1] / "samples" / "verify-report-v1.json"


@pytest.mark.parametrize("model", ["pretrained", "original"])
def test_every_runtime_of_onnx_and_tflite(request, tmp_path, micro, model):
    model = model if model == "pretrained" else request.getfixturevalue("original_checkpoint")
    files = [
        export.to_onnx(model, tmp_path / "a.onnx").path,
        export.to_tflite(model, tmp_path / "a.tflite").path,
    ]
    no_build = ({"micro"} - set(micro)) | (
        set() if platform.machine() in ("x86_64", "AMD64") else {"tensorflow"}
    )
    names = [x.name for x in RUNTIMES.values() if x.kind in ("onnx", "tflite") and x.name not in no_build]
    report = verify.check(model, *files, runtimes=names, boards=64)
    assert {r.runtime: (r.status, r.reason) for r in report.results} == dict.fromkeys(names, ("pass", ""))


def keys_of(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, prefix)}
    if isinstance(value, dict):
        return {
            key for name, item in value.items() for key in {prefix + name} | keys_of(item, f"{prefix}{name}.")
        }
    return set()


def test_a_failure_is_reported_everywhere_and_replays(run, tmp_path, exported):
    name = "<b>&[red] a.tflite"
    (tmp_path / name).write_bytes(planted(exported["tflite"], change_weight))
    reports = ["--json", "r.json", "--junit", "out/r.xml", "--html", "r.html"]
    done = run("verify", exported["onnx"], name, exported["tflite"], "--runtimes", "litert", *reports)
    assert done.returncode == 1
    for text in (name, "module l2", "1 2 3 4 5 6 7", "1 pass, 1 fail"):
        assert text in done.stdout

    report = json.loads((tmp_path / "r.json").read_text())
    assert keys_of(report) >= keys_of(json.loads(SAMPLE.read_text()))
    assert (report["version"], report["passed"]) == (1, False)
    assert report["files"][0]["sha256"] == hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
    cases = ElementTree.parse(tmp_path / "out/r.xml").findall(".//testcase")
    assert [(case.get("classname"), case.find("failure") is not None) for case in cases] == [
        (name, True),
        (str(exported["tflite"]), False),
    ]
    assert "grounds" not in report["results"][0]
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;&amp;[red]" in page
    assert not any(text in page for text in ("<b>&", "<script", "://"))

    failed = report["results"][0]
    assert failed["diagnosis"]["replay"].startswith("python -m verify ")
    replay = shlex.split(failed["diagnosis"]["replay"])[2:]
    assert run(*replay, "--json", "again.json").returncode == 1
    again = json.loads((tmp_path / "again.json").read_text())["results"][0]
    assert again["diagnosis"]["module"] == failed["diagnosis"]["module"]
    assert again["outputs"][0]["passing_atol"] <= 1.001 * failed["outputs"][0]["passing_atol"]
    assert run(*replay, "--atol", 1.01 * failed["outputs"][0]["passing_atol"]).returncode == 0


@pytest.mark.parametrize("target", ["c", "wasm"])
def test_a_lone_worst_sample_is_saved_outside_the_folder_and_replays(ship, check, workers, tmp_path, target):
    model, folder = ship(nn.Linear(8, 4), target="onnx").path, tmp_path / "site"
    ship(nn.Linear(8, 4), folder, target=target, verify=False)
    check_files(model, [folder], CheckSettings(boards=1), workers, save_worst=True)
    [saved] = tmp_path.rglob("*.npz")
    assert saved.parent == tmp_path
    assert "is off by" in check(model, folder, inputs=saved).results[0].reason


def test_files_beside_the_model_are_found(run, tmp_path, exported):
    shutil.copy(exported["onnx"], tmp_path)
    assert "There is no net.tflite" in run("verify", "net.onnx").stderr
    shutil.copy(exported["tflite"], tmp_path)
    assert run("verify", "net.onnx", "--boards", "16", "net.tflite").returncode == 0
    done = run("verify", "net.onnx", "--boards", "16")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "2 pass, 0 fail, 0 unavailable")


@pytest.mark.parametrize(
    ("stand_in", "status", "message"),
    [
        ("import os; os.abort()", 1, "crashed"),
        ("import time; time.sleep(500)", 1, "hung"),
        ("raise ImportError", 3, "[micro]"),
    ],
)
def test_a_runtime_that_crashes_hangs_or_is_missing(run, tmp_path, exported, stand_in, status, message):
    (tmp_path / "stand_in").mkdir()
    (tmp_path / "stand_in" / "tflite_micro.py").write_text(stand_in)
    words = ["--runtimes", "micro,litert", "--boards", "16", "--timeout", "15"]
    done = run(
        "verify", *exported.values(), *words, env=os.environ | {"PYTHONPATH": str(tmp_path / "stand_in")}
    )
    assert done.returncode == status
    assert message in done.stdout
    assert "1 pass" in done.stdout


def test_a_precision_that_micro_lacks_is_named(tmp_path, exported):
    path = export.to_tflite(
        exported["onnx"], tmp_path / "a.tflite", precision="int8-weights", min_agreement=0
    ).path
    report = verify.check(exported["onnx"], path, runtimes=["micro"], boards=16)
    assert (report.status, report.results[0].status) == (3, "unavailable")
    assert "Micro lacks int8-weights" in report.results[0].reason


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--runtimes tpu", "no runtime 'tpu'"),
        ("--runtimes onnxruntime", "runs .onnx files"),
        ("--boards 0", "1 or more"),
        ("--json .", "a folder"),
    ],
)
def test_bad_usage(run, exported, words, message):
    done = run("verify", *exported.values(), *words.split())
    assert done.returncode == 2
    assert message in done.stderr
