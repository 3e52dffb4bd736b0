"""A report flag that swallows the next word must not cost the user a file."""

import shutil

import pytest

from qship import BadInputError
from qship.files import check_report_path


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


@pytest.mark.parametrize(
    ("name", "content"), [("model.py", b"import torch"), ("weights", b"PK\3\4\0\0"), ("in.csv", b"moves")]
)
def test_code_binary_files_and_inputs_are_kept(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInputError, match="would overwrite"):
        check_report_path("--json", tmp_path / name, [tmp_path / "in.csv"])


def test_an_earlier_report_is_replaced(run, tmp_path, exported):
    (tmp_path / "report.out").write_text("{}")
    assert run("export", "inspect", exported["onnx"], "--json", "report.out").returncode == 0
    assert "qship-inspection" in (tmp_path / "report.out").read_text()
