"""What the converter promises beyond right values: forms, names, refusals and large networks."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import export
from benchmarks.networks import mobilenet_v2
from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from tests.export.conftest import assert_same_as_torch
from tests.export.networks import CASES, Net, resnet18, shufflenet_v2


def op_names(converted):
    return [op.name for op in converted.file.tflite.ops if op.name != "TRANSPOSE"]


def test_forms_of_grouped_convs(convert):
    x = torch.randn(4, 32, 5, 6)
    assert op_names(convert(nn.Conv2d(32, 32, 3, groups=32), x)) == ["DEPTHWISE_CONV_2D"]
    assert op_names(convert(nn.Conv2d(32, 96, 3, groups=32), x)) == ["DEPTHWISE_CONV_2D"]
    grouped = Net(nn.Conv2d(32, 8, 3, groups=2), nn.BatchNorm2d(8), nn.ReLU())
    assert op_names(convert(grouped, x)) == ["SPLIT", "CONV_2D", "CONV_2D", "CONCATENATION"]
    native = convert(grouped, x, group_conv="native")
    assert [(op.name, op.version) for op in native.file.tflite.ops[1:-1]] == [("CONV_2D", 6)]


class ManyEnds(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.table = nn.Conv2d(2, 3, 3), nn.Embedding(5, 3)

    def forward(self, image, player, legal, unused, scale=2.0):
        scores = self.conv(image).mean((2, 3)) * scale + self.table(player)
        masked = scores.masked_fill(~legal, -1e9)
        return {"z_scores": masked, "best": masked.argmax(1), "any": legal.any(1), "image": image}


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_several_inputs_and_outputs_keep_their_order_names_and_shapes(convert, exporter):
    samples = torch.randn(9, 2, 4, 5), torch.randint(5, (9,)), torch.rand(9, 3) > 0.3, torch.randn(9, 1)
    converted = convert(network := ManyEnds(), *samples, batch="dynamic", exporter=exporter)
    assert str(converted.file.signature) == (
        "image float32 (N,2,4,5), player int32 (N), legal bool (N,3), unused float32 (N,1) -> "
        "z_scores float32 (N,3), best int32 (N), any bool (N), image_out float32 (N,2,4,5)"
    )
    assert_same_as_torch(converted.content, network, samples)


def test_generated_inputs_suit_types_tables_and_logarithms(tmp_path):
    shapes, types = [(1, 2, 4, 5), (1,), (1, 3), (1, 1)], ["float32", "int64", "bool", "float32"]
    assert (
        export.to_tflite(ManyEnds(), tmp_path / "a.tflite", input_shapes=shapes, input_types=types).agreement
        == 1
    )
    assert export.to_tflite(Net(torch.log), tmp_path / "b.tflite", input_shapes=[(1, 3)]).max_error < 1e-5


class Bessel(nn.Module):
    def forward(self, x):
        return x.i0()


class Gammas(nn.Module):
    def forward(self, x):
        return x.lgamma().digamma()


def test_unsupported_ops_are_listed_at_once_with_their_modules(convert, capsys):
    network = nn.Sequential(nn.Sequential(nn.Tanh(), Gammas()), nn.ReLU(), Bessel())
    with pytest.raises(
        BadInputError, match=r"(?s)lgamma.*module 0\.1\n.*digamma.*module 0\.1\n.*i0.*module 2\n.*outside"
    ):
        convert(network, torch.randn(4, 4))
    assert "dynamo" not in capsys.readouterr().err


def test_the_gate_tries_a_side_that_no_sample_takes(convert):
    converted = convert(Net(lambda x: x * 2 if x.sum() > 500 else x - 1), torch.randn(16, 5))
    assert not converted.warnings
    assert converted.verdict.coverage.ranges["x"][1] > 100


def test_a_side_that_nothing_takes_is_warned_of(convert):
    network = Net(lambda x: -x if (x[0, 0] * 7 - x[0, 1]).sin() == 0.123 else x)
    (warning,) = convert(network, torch.randn(16, 5)).warnings
    assert "test_conversion.py, line" in warning


def test_a_branch_fixes_the_batch(ship):
    network = Net(lambda x: x / 255 if x.max() > 10 else x)
    path = ship(network, target="onnx", input_shapes=[(1, 5)]).path
    assert ModelFile.read(path).signature.inputs[0].shape == (1, 5)
    with pytest.raises(BadInputError, match="all its samples go one way"):
        ship(network, input_shapes=[(1, 5)], batch=4)


def test_dropout_that_ignores_eval_is_refused(convert):
    with pytest.raises(BadInputError, match="Dropout with training mode, which is random"):
        convert(Net(F.dropout), torch.randn(16, 5))


def test_the_dynamo_exporter_takes_over(convert, capsys):
    network = Net(lambda x: torch.exp2(x) + 1)
    assert_same_as_torch(convert(network, torch.randn(4, 5)).content, network, [torch.randn(1, 5)])
    assert "dynamo" in capsys.readouterr().err


def test_a_baked_in_batch(convert, tmp_path):
    network = Net(lambda x, fc: fc(x.view(1, -1)), nn.Linear(6, 2))
    assert_same_as_torch(convert(network, torch.randn(4, 2, 3)).content, network, [torch.randn(1, 2, 3)])
    with pytest.raises(BadInputError, match="baked in"):
        convert(network, torch.randn(4, 2, 3), batch=8)
    assert "(1,2,3)" in export.to_onnx(network, tmp_path / "a.onnx", input_shapes=[(1, 2, 3)]).summary


def test_inputs_that_say_nothing_fail_the_gate(tmp_path, checkpoint):
    boards = np.random.default_rng(0).uniform(0.1, 1, (20, 6, 7))
    with pytest.raises(CheckFailedError, match="never move"):
        export.to_tflite(checkpoint, tmp_path / "a.tflite", inputs={"board": boards})
    assert not list(tmp_path.iterdir())


def test_an_output_that_barely_moves_is_marked(tmp_path):
    faint = Net(lambda x: 1 + 1e-6 * x.tanh())
    assert "WEAK CHECK" in export.to_tflite(faint, tmp_path / "a.tflite", input_shapes=[(1, 3)]).summary


@pytest.mark.parametrize("opset", [11, 13, 20])
@pytest.mark.parametrize(
    "name", ["uneven pads", "softmax on every axis", "slices", "resize", "reductions", "masks like the input"]
)
def test_foreign_onnx_of_other_opsets(tmp_path, opset, name):
    network, x = CASES[name]().eval(), torch.randn(2, 4, 5, 6)
    torch.onnx.export(network, (x,), tmp_path / "a.onnx", dynamo=False, opset_version=opset)
    assert_same_as_torch(export.to_tflite(tmp_path / "a.onnx").path.read_bytes(), network, [x])


def test_foreign_onnx_with_a_second_weights_file(tmp_path):
    network, x = CASES["depthwise"]().eval(), torch.randn(1, 4, 5, 6)
    torch.onnx.export(network, (x,), tmp_path / "a.onnx", dynamo=True, external_data=True, verbose=False)
    assert (tmp_path / "a.onnx.data").stat().st_size
    assert_same_as_torch(export.to_tflite(tmp_path / "a.onnx").path.read_bytes(), network, [x])


@pytest.mark.parametrize("kind", ["torchscript", "pt2"])
def test_archives_with_code(tmp_path, kind):
    network, x = CASES["group and instance norm"]().eval(), torch.randn(1, 4, 5, 6)
    if kind == "pt2":
        torch.export.save(torch.export.export(network, (x,)), tmp_path / "a.pt2")
    else:
        torch.jit.trace(network, x).save(str(tmp_path / "a.pt2"))
    shapes = [] if kind == "pt2" else [x.shape]
    assert_same_as_torch(
        export.to_tflite(tmp_path / "a.pt2", trust_pickle=True, input_shapes=shapes).path.read_bytes(),
        network,
        [x],
    )


@pytest.mark.parametrize("build", [resnet18, mobilenet_v2, shufflenet_v2])
def test_well_known_networks(convert, build):
    converted = convert(network := build(), torch.randn(2, 3, 64, 64))
    assert_same_as_torch(converted.content, network, [torch.randn(1, 3, 64, 64)])
