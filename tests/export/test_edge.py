"""Lower precisions, C output, inspect, and TinyNeuralNetwork behind the gate."""

import ctypes
import importlib.util
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import export
from export.inspect import show_file
from export.inspect.files import describe
from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from qship.runtimes.litert import LiteRt
from qship.settings.reading import ModelOptions
from tests.export.networks import CASES, Net, stacked_booleans, with_statistics

HAS_TINYNN = importlib.util.find_spec("tinynn") is not None
SAMPLES = Path(__file__).parents[1] / "samples"


def moves(path, positions):
    file = ModelFile.read(path)
    q = LiteRt(file.content, file.signature).run([positions.boards()[:, None]])[0][0][:, 0]
    return np.where(positions.legal(), q, -np.inf).argmax(axis=1)


@pytest.fixture(scope="module")
def scored():
    from model.scored_positions import read_scored_positions

    return read_scored_positions()


@pytest.mark.parametrize(
    ("precision", "stored", "least", "size"),
    [
        ("fp16", "float16", 0.998, 190_000),
        ("int8-weights", "int8", 0.95, 105_000),
        ("int8", "int8", 0.91, 105_000),
    ],
)
def test_the_original_plays_the_same(tmp_path, original_checkpoint, scored, precision, stored, least, size):
    onnx = export.to_onnx(original_checkpoint, tmp_path / "a.onnx", verify=False).path
    full, small = export.to_tflite(onnx), export.to_tflite(onnx, tmp_path / "b.tflite", precision=precision)
    positions, file = scored.positions[:3000], ModelFile.read(small.path)
    assert (moves(full.path, positions) == moves(small.path, positions)).mean() >= least
    assert small.size <= size
    assert file.precision == precision
    assert file.signature == ModelFile.read(full.path).signature
    assert {t.dtype for op in file.tflite.ops for t in op.inputs if t.stored_bytes > 1000} == {stored}
    assert re.search(r"costs most +l\d", small.summary)


def test_the_pretrained_network_keeps_its_strength_in_int8(tmp_path, scored):
    def sound(precision):
        path = export.to_tflite("pretrained", tmp_path / "a.tflite", precision=precision).path
        scores = scored.scores
        chosen = scores[np.arange(len(scores)), moves(path, scored.positions)]
        return (np.sign(chosen) == np.sign(scores.max(axis=1))).mean()

    assert sound("int8") >= sound("fp32") - 0.01


@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int8"])
@pytest.mark.parametrize(
    "name",
    [
        "two groups",
        "depthwise",
        "transposed",
        "1-D",
        "squeeze and excite",
        "flatten into a concatenation",
        "stride 2",
    ],
)
def test_other_layers_in_each_precision(convert, micro, name, precision):
    network, samples = CASES[name](), torch.randn(256, 4, 6, 7)
    network(samples)
    runtimes = ("litert", "litert-reference", *(micro if precision == "int8" else ()))
    converted = convert(
        with_statistics(network), samples, precision=precision, runtimes=runtimes, batch="dynamic"
    )
    assert converted.file.precision == precision


def test_int8_keeps_a_weak_branch_beside_a_strong_one(convert, monkeypatch):
    last = nn.Conv2d(8, 4, 1)
    last.weight.data[:, 4:] /= 100
    network = Net(
        lambda x, a, b, c: c(torch.cat([a(x).sigmoid(), 100 * b(x).sigmoid()], 1)),
        nn.Conv2d(4, 4, 1),
        nn.Conv2d(4, 4, 1),
        last,
    )
    samples = torch.randn(256, 4, 3, 5)
    balanced = convert(network, samples, precision="int8").verdict.results[1].outputs[0].mean_error
    monkeypatch.setattr("export.quantise.quantiser.equalise", lambda *_: [])
    plain = (
        convert(network, samples, precision="int8", atol=9, min_agreement=0)
        .verdict.results[1]
        .outputs[0]
        .mean_error
    )
    assert balanced < plain / 10


@pytest.mark.parametrize("weight", [1, 1 / 3])
def test_comparisons_of_counts_stay_exact_in_int8(convert, weight):
    count = nn.Conv2d(1, 1, (1, 3), bias=False)
    count.weight.data[:] = weight
    network = Net(lambda x, c, other: ((c(x) >= 2.99 * weight).float(), other(x)), count, nn.Conv2d(1, 2, 1))
    converted = convert(network, (torch.rand(64, 1, 4, 5) > 0.3).float(), precision="int8")
    assert converted.verdict.results[-1].outputs[0].max_error == 0


def test_the_gate_judges_decisions(tmp_path, exported):
    with pytest.raises(CheckFailedError, match=r"(?s)under --min-agreement 1.*changed.*losing"):
        export.to_tflite(
            exported["onnx"], tmp_path / "a.tflite", precision="int8", min_agreement=1, domain="connect4"
        )


def test_c_compiles_to_the_checked_bytes(tmp_path, exported, micro):
    if not micro:
        pytest.skip("tflite-micro has no build for this platform")
    from qship.runtimes.micro import Micro

    shutil.copy(exported["onnx"], tmp_path / "9 é*.onnx")
    folder = export.to_c(tmp_path / "9 é*.onnx", tmp_path / "c").path
    for compiler in (["cc", "-std=c99"], ["c++", "-x", "c++"]):
        strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-shared", "-fPIC"]
        subprocess.run([*compiler, *strict, "model_9_e.c", "-o", f"{compiler[0]}.so"], cwd=folder, check=True)
    file = ModelFile.read(exported["tflite"])
    array = (ctypes.c_char * len(file.content)).in_dll(ctypes.CDLL(folder / "cc.so"), "model_9_e_tflite")
    assert array.raw == export.to_tflite(exported["onnx"], tmp_path / "a.tflite").path.read_bytes()
    assert ctypes.addressof(array) % 16 == 0
    added = re.findall(r"resolver\.Add(\w+)", (folder / "model_9_e_ops.h").read_text())
    assert sorted(name.upper() for name in added) == sorted(
        {op.name.replace("_", "") for op in file.tflite.ops}
    )
    arena = int(re.search(r"ARENA_SIZE (\d+)", (folder / "model_9_e.h").read_text())[1])
    assert 4 * 42 * 180 < arena < 40_000  # The second conv's input and output are alive at once.
    Micro(file.content, file.signature, arena).run([np.zeros((1, 1, 6, 7), np.float32)])


def inspected(capsys, path):
    show_file(path, ModelOptions(), "-", netron=False)
    return json.loads(capsys.readouterr().out)


def test_inspect_counts_alike_in_all_three_formats(capsys, checkpoint, exported):
    sample = json.loads((SAMPLES / "inspection-v1.json").read_text())
    for path in (checkpoint, *exported.values()):
        report = inspected(capsys, path)
        assert (report["parameters"], report["multiply_adds"]) == (91_387, 3_104_640)
        assert report.keys() >= sample.keys()
        assert report["layers"][0].keys() >= sample["layers"][0].keys()


def test_inspect_lists_the_tensors_of_an_unknown_checkpoint(capsys, tmp_path):
    torch.save({"net": nn.Linear(3, 2).state_dict()}, tmp_path / "a.pth")
    report = inspected(capsys, tmp_path / "a.pth")
    assert [(layer["name"], layer["shapes"]) for layer in report["layers"]] == [
        ("net.weight", [[2, 3]]),
        ("net.bias", [[2]]),
    ]


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_inspect_explains_damaged_files(run, tmp_path, exported, kind):
    content, path = exported[kind].read_bytes(), tmp_path / f"a.{kind}"
    for length in (9, 300, len(content) // 2, len(content) - 40):
        path.write_bytes(content[:length])
        with pytest.raises(BadInputError, match="cut short"):
            describe(path, ModelOptions())
    done = run("export", "inspect", "--json", path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 2)


@pytest.mark.skipif(HAS_TINYNN, reason="TinyNeuralNetwork is installed")
def test_tinynn_missing(run, checkpoint):
    done = run("export", "tflite", checkpoint, "-o", "a.tflite", "--converter", "tinynn")
    assert done.returncode == 3
    assert "github.com/alibaba/TinyNeuralNetwork" in done.stderr


@pytest.mark.skipif(not HAS_TINYNN, reason="TinyNeuralNetwork is not on PyPI: put a copy on PYTHONPATH")
def test_tinynn_behind_the_gate(tmp_path, checkpoint):
    assert export.to_tflite(checkpoint, tmp_path / "good.tflite", converter="tinynn").max_error < 1e-5
    booleans = Net(stacked_booleans, nn.Conv2d(3, 6, 3, groups=3))
    with pytest.raises(CheckFailedError, match="PACK"):
        export.to_tflite(booleans, tmp_path / "bad.tflite", converter="tinynn", input_shapes=[(1, 1, 6, 7)])
    assert not (tmp_path / "bad.tflite").exists()
