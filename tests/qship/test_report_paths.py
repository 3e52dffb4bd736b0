"""A report flag that swallows the next word must not cost the user a file."""

import shutil

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize(
    "words",
    [
        "verify net.onnx --json net.tflite",
        "verify net.onnx --html net.tflite",
        "export inspect --json net.tflite net.onnx",
        "train leaderboard --csv net.tflite net.onnx greedy",
    ],
)
def test_a_report_never_replaces_a_model(run, tmp_path, exported, words):
    for path in exported.values():
        shutil.copy(path, tmp_path)
    done = run(*words.split())
    assert done.returncode == 2
    assert "would overwrite net.tflite" in done.stderr
    assert (tmp_path / "net.tflite").read_bytes() == exported["tflite"].read_bytes()


def test_an_earlier_report_is_replaced(run, tmp_path, exported):
    shutil.copy(ROOT / "tests" / "samples" / "verify-report-v1.json", tmp_path / "report.out")
    assert run("export", "inspect", exported["onnx"], "--json", "report.out").returncode == 0
    assert "qship-inspection" in (tmp_path / "report.out").read_text()
