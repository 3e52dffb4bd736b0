"""A large file lives on disk between the stages, and comes out the same as a small one."""

import gc
import tempfile

import pytest
import torch
from torch import nn

from qship import BadInputError
from qship.formats import model_file
from qship.formats.scratch import Scratch


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_the_bytes_are_the_same_and_nothing_is_left(target, ship, check, tmp_path, monkeypatch):
    module = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
    usual = ship(module, target=target).path.read_bytes()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(model_file, "LARGE", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    path = ship(module, target=target).path
    assert path.read_bytes() == usual
    assert isinstance(model_file.ModelFile.read(path).stored, Scratch)
    assert check(module, path).status == 0
    if target == "onnx":
        assert check(path, ship(path, tmp_path / "from_onnx.tflite").path).status == 0
    with torch.no_grad():
        module[0].weight[5] += 1
    (failed, *_) = check(module, path).results
    assert failed.status == "fail"
    assert "module 0" in str(failed.diagnosis) or "'0'" in str(failed.diagnosis)
    gc.collect()
    assert not list(scratch.glob("qship-*"))


@pytest.mark.parametrize("target", ["wasm", "c"])
def test_compiled_files_too(target, ship, check, tmp_path, monkeypatch):
    def exported():
        done = ship(module, tmp_path / "net", target, **({"standalone": True} if target == "c" else {}))
        files = {path: path.read_bytes() for path in done.path.rglob("*.*")}
        return files, done.summary

    module = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
    usual = exported()
    monkeypatch.setattr(model_file, "LARGE", 1000)
    assert exported() == usual
    assert isinstance(model_file.ModelFile.read(tmp_path / "net").stored, Scratch)
    assert check(module, tmp_path / "net").status == 0
    with torch.no_grad():
        module[0].weight[5] += 1
    assert check(module, tmp_path / "net").status == 1


def test_no_room_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(BadInputError, match=r"(?s)Cannot write 3 bytes.*TMPDIR"):
        Scratch(b"abc")
