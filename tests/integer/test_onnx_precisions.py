"""The precisions of the ONNX target, on onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from qship import BadInputError
from qship.formats.model_file import ModelFile
from tests.integer.embeddings import WIDTH, WORDS, language_model, tokens
from tests.integer.networks import Net, pictures, settled

# These are the share of the float file's size, and the error.
BUDGETS = {
    "fp16": (0.56, 0.003),
    "int8-weights": (0.33, 0.02),
    "int8-dynamic": (0.33, 0.04),
    "int4-weights": (0.23, 0.2),
    "int8": (0.33, 0.08),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def error_of(path, network, x):
    session = onnxruntime.InferenceSession(path)
    (got,), want = session.run(None, {session.get_inputs()[0].name: x.numpy()}), network(x).detach().numpy()
    return np.sqrt(np.mean((got - want) ** 2) / np.mean(want**2))


def as_onnxruntime_runs_it(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
    onnxruntime.InferenceSession(path, options)
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


def line_reader():
    """It reads pictures of any width, with convs of each kind and linear layers."""

    def forward(x, first, depthwise, second, line, hidden, last):
        x = first(x).relu()
        x = line((x + second(depthwise(x).relu())).mean(dim=2)).relu()
        return last(hidden(x.transpose(1, 2)).relu())

    convs = (
        nn.Conv2d(3, 32, 3, 2, 1),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.Conv2d(32, 32, 3, padding=1),
    )
    layers = nn.Conv1d(32, 64, 3, padding=2, dilation=2), nn.Linear(64, 512), nn.Linear(512, 48, bias=False)
    return settled(Net(forward, *convs, *layers), pictures(8, 3, 8, 16))


@pytest.mark.parametrize(
    ("precision", "kernels"),
    [
        ("fp16", {"Cast": 0}),
        ("int8-weights", {"Cast": 0, "DequantizeLinear": 0}),
        ("int8-dynamic", {"DynamicQuantizeMatMul": 2}),
        ("int4-weights", {"MatMulNBits": 2, "Cast": 0}),
        ("int8", {"QLinearConv": 4, "MatMulIntegerToFloat": 2}),
    ],
)
def test_each_precision_keeps_the_open_axes(ship, precision, kernels):
    network, (share, error) = line_reader(), BUDGETS[precision]
    options = {"input_shapes": [(1, 3, 8, "w")], "dims": {"w": range(8, 41, 2)}, "batch": "dynamic"}
    written = ship(
        network, target="onnx", inputs={"x": pictures(128, 3, 8, 16)}, precision=precision, **options
    )
    assert ModelFile.read(written.path).precision == precision
    assert written.size < share * 4 * sum(x.numel() for x in network.parameters())
    assert error_of(written.path, network, pictures(5, 3, 8, 36)) < error
    ops = as_onnxruntime_runs_it(written.path)
    assert {name: ops.count(name) for name in kernels} == kernels


@pytest.mark.parametrize(
    ("precision", "exporter"),
    [("fp32", "torchscript"), ("int8-dynamic", "torchscript"), ("int4-weights", "dynamo")],
)
def test_a_tied_table_is_stored_once(ship, precision, exporter):
    network, (share, error) = language_model(), BUDGETS.get(precision, (1.05, 1e-5))
    written = ship(network, target="onnx", inputs={"ids": tokens(64)}, precision=precision, exporter=exporter)
    assert written.size < share * 4 * (WORDS + WIDTH) * WIDTH
    assert error_of(written.path, network, tokens(5)) < 1.5 * error


@pytest.mark.parametrize("precision", ["int8-weights", "int4-weights"])
def test_recurrent_weights_shrink(ship, precision):
    network = Net(lambda x, rnn: rnn(x)[0], nn.LSTM(128, 128, batch_first=True, bidirectional=True))
    written, (share, error) = (
        ship(network, target="onnx", input_shapes=[(1, 3, 128)], precision=precision),
        BUDGETS[precision],
    )
    assert written.size < share * 4 * sum(x.numel() for x in network.parameters())
    assert error_of(written.path, network, torch.randn(2, 3, 128)) < error


def test_linear_layers_with_a_bias_compute_in_integers(ship):
    network, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)), torch.randn(128, 64)
    written = ship(network, target="onnx", inputs={"x": x}, precision="int8")
    assert as_onnxruntime_runs_it(written.path) == ["QuantizeLinear", "QGemm", "QGemm"]
    assert error_of(written.path, network, torch.randn(16, 64)) < 0.03
    converted = ModelFile.read(ship(written.path, inputs={"x": x}).path)
    layers = [op for op in converted.tflite.ops if op.name in ("FULLY_CONNECTED", "CONV_2D")]
    assert [op.inputs[1].dtype for op in layers] == ["int8", "int8"]


def test_a_layer_may_read_as_many_rows_as_a_mask_picks(ship):
    def forward(x, first, second):
        x = x.clone()
        x[x > 3] = x[x > 3] / 2
        return second(first(x)[x[..., 0] > 0]).sum(0, keepdim=True)

    network = Net(forward, nn.Linear(128, 128), nn.Linear(128, 128))
    written = ship(network, target="onnx", inputs={"x": torch.randn(64, 12, 128)}, precision="int8")
    assert written.size < 0.4 * 4 * sum(x.numel() for x in network.parameters())
    assert error_of(written.path, network, torch.randn(1, 12, 128)) < 0.04
    assert as_onnxruntime_runs_it(written.path).count("QGemm") == 1


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_the_largest_products_do_not_saturate(ship, precision):
    network = nn.Linear(64, 64, bias=False)
    network.weight.data = torch.rand(64, 64) * 0.1 + 0.9
    written = ship(
        network, target="onnx", inputs={"x": torch.rand(256, 64) * torch.rand(256, 1)}, precision=precision
    )
    assert error_of(written.path, network, torch.full((2, 64), 0.95)) < 0.01


def test_an_onnx_file_is_rounded_once_and_converts_on(ship, tmp_path):
    network, x = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64)), torch.randn(128, 64)
    source = ship(network, target="onnx", input_shapes=[(1, 64)]).path.rename(tmp_path / "float.onnx")
    small = ship(source, target="onnx", inputs={"x": x}, precision="int4-weights").path.rename(
        tmp_path / "small.onnx"
    )
    assert error_of(small, network, torch.randn(16, 64)) < 0.2
    with pytest.raises(BadInputError, match="is int4-weights already"):
        ship(small, target="onnx", precision="fp16")
    assert ModelFile.read(ship(small).path).precision == "fp32"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_quantize_dynamic_stays_dynamic(ship):
    network = torch.ao.quantization.quantize_dynamic(
        nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64))
    )
    written = ship(network, target="onnx", inputs={"x": torch.randn(64, 64)})
    assert as_onnxruntime_runs_it(written.path).count("DynamicQuantizeMatMul") == 2
    assert error_of(written.path, network, torch.randn(1, 64)) < 0.04
