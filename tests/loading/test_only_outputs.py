"""--only-outputs, and `inspect` of what has no flat list of layers."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from export.inspect import show_file
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.runtimes.in_process import LoadedFile
from qship.settings.reading import ModelOptions


class Heads(nn.Module):
    def __init__(self, as_dict=True):
        super().__init__()
        self.trunk, self.small, self.large = nn.Linear(4, 8), nn.Linear(8, 3), nn.Linear(8, 5000)
        self.as_dict = as_dict

    def forward(self, x, gain):
        h = self.trunk(x * gain).relu()
        if self.as_dict:
            return {"aux": self.large(h), "hidden": h, "scores": self.small(h)}
        return self.large(h), h, self.small(h)


class Untidy(Heads):
    def forward(self, x, gain):
        outputs = super().forward(x, gain)
        return outputs | {"note": "text", "rare": torch.digamma(outputs["aux"])}


SHAPES = [(1, 4), (1, 1)]


def assert_keeps(path, network, names):
    file, inputs = ModelFile.read(path), [np.float32([[3, -1, 2, 0.5]]), np.float32([[1.5]])]
    assert [spec.name for spec in file.signature.inputs] == ["x", "gain"]
    assert [spec.name for spec in file.signature.outputs] == names
    assert file.size < 10_000  # The large head has 180,000 bytes.
    hidden = network.trunk(torch.tensor(inputs[0] * inputs[1])).relu()
    for actual, expected in zip(LoadedFile(file).run(inputs), (network.small(hidden), hidden), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
@pytest.mark.parametrize(
    ("kind", "as_dict", "names"),
    [(Untidy, True, ["scores", "hidden"]), (Heads, False, ["output_2", "output_1"])],
)
def test_the_work_for_other_outputs_is_dropped(ship, target, kind, as_dict, names):
    network = kind(as_dict)
    assert_keeps(ship(network, target=target, input_shapes=SHAPES, only_outputs=names).path, network, names)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_an_onnx_file_is_pruned(ship, check, tmp_path, target):
    whole = ship(network := Heads(), tmp_path / "whole.onnx", "onnx", input_shapes=SHAPES).path
    part = ship(whole, target=target, only_outputs="scores,hidden").path
    assert_keeps(part, network, ["scores", "hidden"])
    assert check(whole, part, only_outputs="scores,hidden", boards=16).passed
    with pytest.raises(BadInputError, match="some of: aux, hidden, scores"):
        ship(whole, only_outputs=["logits"])


def test_a_wrong_name_lists_the_right_ones(ship):
    with pytest.raises(BadInputError, match="some of: aux, hidden, scores"):
        ship(Heads(), input_shapes=SHAPES, only_outputs=["logits"])


def inspected(path, capsys):
    show_file(path, ModelOptions(), "-", netron=False)
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("kind", ["c", "wasm"])
def test_inspect_reads_a_compiled_folder(kind, capsys):
    folder = Path(__file__).parent.parent / "samples" / "compiled-v1" / kind
    report, signature = inspected(folder, capsys), ModelFile.read(folder).signature
    assert (report["kind"], report["inputs"][0]["name"]) == (kind, signature.inputs[0].name)
    assert 0 < report["weight_bytes"] < report["bytes"]
    show_file(folder, ModelOptions(), None, netron=False)
    assert f"{report['weight_bytes']:,} bytes of weights" in capsys.readouterr().out


def test_inspect_counts_the_layers_inside_a_branch(tmp_path, capsys):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        net (float[1,2] x, bool flag) => (float[1,2] y) {
            y = If(flag) <
                then_branch = a () => (float[1,2] t) <float[2,2] w = {1, 2, 3, 4}> { t = MatMul(x, w) },
                else_branch = b () => (float[1,2] e) <float[2] v = {1, 2}> { e = Add(x, v) }
            >
        }""")
    onnx.save(model, tmp_path / "branch.onnx")
    report = inspected(tmp_path / "branch.onnx", capsys)
    assert (report["parameters"], report["multiply_adds"]) == (6, 4)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_inspect_names_the_sizes_that_vary(ship, capsys, target):
    path = ship(nn.Linear(4, 2), target=target, input_shapes=[(1, "n", 4)], dims={"n": range(1, 9)}).path
    capsys.readouterr()
    report = inspected(path, capsys)
    assert (report["inputs"][0]["shape"][1:], report["dims"]) == (["n", 4], {"n": "1..8"})
