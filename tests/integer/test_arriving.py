"""Models that arrive quantised keep their scales."""

import importlib

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn
from torch.nn import functional as F

from qship import BadInputError
from qship.formats.model_file import ModelFile
from tests.integer.direct import answers, relative_error
from tests.integer.embeddings import WIDTH, WORDS, tagger, tokens
from tests.integer.networks import Net, pictures, settled
from tests.lowering.direct import captured

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
LAYERS = ("CONV_2D", "FULLY_CONNECTED")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def classifier():
    def forward(x, first, second, gate, hidden, last):
        x = F.max_pool2d(first(x).relu(), 2)
        x = torch.cat([x + F.leaky_relu(second(x), 0.1), x * gate(x).sigmoid()], dim=1)
        x = F.adaptive_avg_pool2d(F.avg_pool2d(x, 2), 1).flatten(1)
        return last(hidden(x).relu())

    convs = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 1)
    return settled(
        Net(forward, *convs, nn.Linear(32, 32, bias=False), nn.Linear(32, 8)), pictures(8, 3, 8, 8)
    )


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name, samples):
        self._feeds = ({name: x[None].numpy()} for x in samples)

    def get_next(self):
        return next(self._feeds, None)


def by_onnxruntime(folder, network, samples, static, **options):
    model, path = captured(network, [samples]), folder / "rounded.onnx"
    onnx.save(model, folder / "float.onnx")
    if static:
        reader = Reader(model.graph.input[0].name, samples)
        options["quant_format"] = quantization.QuantFormat.QOperator
        quantization.quantize_static(folder / "float.onnx", path, reader, **options)
    else:
        quantization.quantize_dynamic(folder / "float.onnx", path, **options)
    return path


def stored_scales(path):
    tensors = [onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer if "scale" in x.name]
    return np.concatenate([x.ravel() for x in tensors])


def layers_of(file):
    return [op for op in file.tflite.ops if op.name in LAYERS]


def is_among(scales, known):
    return np.isclose(np.array(scales)[:, None], known, rtol=1e-5, atol=0).any(axis=1).all()


@pytest.mark.parametrize(("activations", "per_channel"), [("QUInt8", True), ("QInt8", False)])
def test_onnx_operators_on_integers_keep_their_scales(ship, tmp_path, activations, per_channel):
    network, samples = classifier(), pictures(64, 3, 8, 8)
    options = {"activation_type": quantization.QuantType[activations], "per_channel": per_channel}
    # With 7 bits, the reference's own kernels cannot saturate.
    source = by_onnxruntime(tmp_path, network, samples, True, reduce_range=True, **options)
    assert {"QLinearConv", "QLinearMatMul", "QGemm"} <= {x.op_type for x in onnx.load(source).graph.node}
    file = ModelFile.read(ship(source, input_ranges=[(-1, 1)]).path)
    assert [op.inputs[0].dtype for op in layers_of(file)] == ["int8"] * 5
    ends = [x.scale[0] for op in layers_of(file) for x in (op.inputs[0], *op.outputs)]
    assert is_among(ends, stored_scales(source))
    assert relative_error(file, network, pictures(16, 3, 8, 8)) < 0.06


@pytest.mark.parametrize(("weights", "per_channel"), [("QInt8", True), ("QUInt8", False)])
def test_dynamic_onnx_stays_dynamic(ship, tmp_path, weights, per_channel):
    network, samples = classifier(), pictures(64, 3, 8, 8)
    options = {"weight_type": quantization.QuantType[weights], "per_channel": per_channel}
    source = by_onnxruntime(tmp_path, network, samples, False, **options)
    file = ModelFile.read(ship(source, inputs={"x": samples}).path)
    assert file.precision == "int8-dynamic"
    assert [(op.inputs[0].dtype, op.inputs[1].dtype) for op in layers_of(file)] == [("float32", "int8")] * 5
    assert weights == "QUInt8" or all(
        is_among(x.inputs[1].scale, stored_scales(source)) for x in layers_of(file)
    )
    assert relative_error(file, network, pictures(16, 3, 8, 8)) < 0.04


def test_the_reference_does_not_saturate(ship, tmp_path):
    network, samples = nn.Linear(64, 16, bias=False), torch.rand(64, 64) * torch.rand(64, 1)
    network.weight.data = torch.rand(16, 64) * 0.1 + 0.9
    source = by_onnxruntime(tmp_path, network, samples, False, weight_type=quantization.QuantType.QInt8)
    for target, runtime in (("tflite", "litert"), ("onnx", "onnxruntime")):
        file = ModelFile.read(ship(source, target=target, inputs={"x": samples}).path)
        assert relative_error(file, network, torch.rand(8, 64), runtime=runtime) < 0.01


def test_a_table_in_dynamic_onnx_stays_small(ship, tmp_path):
    network = tagger()
    written = ship(by_onnxruntime(tmp_path, network, tokens(8), False, reduce_range=True))
    assert written.size < 1.05 * WORDS * WIDTH
    assert relative_error(ModelFile.read(written.path), network, tokens(16)) < 0.03


def recurrent(kind):
    return Net(lambda x, rnn, head: head(rnn(x)[0][:, -1]), kind(16, 32, batch_first=True), nn.Linear(32, 16))


def test_a_dynamic_lstm_in_onnx_converts(ship, tmp_path):
    network, samples = recurrent(nn.LSTM).eval(), torch.randn(64, 4, 16)
    source = by_onnxruntime(tmp_path, network, samples, False, per_channel=True, reduce_range=True)
    assert "DynamicQuantizeLSTM" in {x.op_type for x in onnx.load(source).graph.node}
    file = ModelFile.read(ship(source, inputs={"x": samples}).path)
    assert relative_error(file, network, torch.randn(16, 4, 16)) < 0.04


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_quantize_dynamic_stays_dynamic(ship, kind):
    network = torch.ao.quantization.quantize_dynamic(recurrent(kind).eval())
    file = ModelFile.read(ship(network, inputs={"x": torch.randn(64, 4, 16)}).path)
    assert file.precision == "int8-dynamic"
    assert {op.inputs[1].dtype for op in layers_of(file)} == {"int8"}
    assert is_among(layers_of(file)[-1].inputs[1].scale, network.layers[1].weight().q_scale())
    assert relative_error(file, network, torch.randn(16, 4, 16)) < 0.04


def test_quantize_dynamic_stays_dynamic_around_a_branch(ship):
    network = Net(lambda x, a, b: a(x) if x.sum() > 0 else b(x), nn.Linear(64, 32), nn.Linear(64, 32))
    network = torch.ao.quantization.quantize_dynamic(network)
    file, samples = ModelFile.read(ship(network, inputs={"x": torch.randn(64, 64)}).path), torch.randn(16, 64)
    assert file.precision == "int8-dynamic"
    np.testing.assert_allclose(
        answers(file, samples)[0], torch.cat([network(x[None]) for x in samples]), atol=0.03
    )


@pytest.mark.parametrize("maker", ["torch", "onnxruntime"])
def test_a_model_whose_own_rounding_is_coarse_is_matched(ship, tmp_path, maker):
    """One loud token sets the step for all the others."""
    network, samples = nn.Sequential(nn.Linear(32, 32)), torch.randn(72, 4, 32)
    samples[:, 0] *= 200
    if maker == "torch":
        source = torch.ao.quantization.quantize_dynamic(network)
        expected = torch.cat([source(x[None]) for x in samples[:8]])
    else:
        network[0].weight.data += 0.1  # It then has a zero point far from the middle.
        source = by_onnxruntime(tmp_path, network, samples, False, weight_type=quantization.QuantType.QUInt8)
        expected = answers(ModelFile.read(source), samples[:8], runtime="onnxruntime")[0]
    file = ModelFile.read(ship(source, inputs={"x": samples[8:]}).path)
    np.testing.assert_allclose(answers(file, samples[:8])[0], expected, atol=1e-3)


def test_micro_says_that_it_lacks_dynamic_layers(ship):
    network = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(32, 32)))
    with pytest.raises(BadInputError, match="--standalone"):
        ship(network, target="c", input_shapes=[(1, 32)])


class Converted(nn.Module):
    """A linear layer as `convert_pt2e` leaves it."""

    def __init__(self):
        super().__init__()
        importlib.import_module("torch.ao.quantization.fx._decomposed")
        self.register_buffer("weights", torch.randint(-127, 128, (8, 32), dtype=torch.int8))
        self.register_buffer("scales", (torch.rand(8) + 1) / 1000)
        self.register_buffer("zeros", torch.zeros(8, dtype=torch.int64))

    def forward(self, x):
        ops = torch.ops.quantized_decomposed

        def rounded(x, *params):
            whole = ops.quantize_per_tensor.default(x, *params, -128, 127, torch.int8)
            return ops.dequantize_per_tensor.default(whole, *params, -128, 127, torch.int8)

        weights = ops.dequantize_per_channel.default(
            self.weights, self.scales, self.zeros, 0, -127, 127, torch.int8
        )
        return rounded(F.linear(rounded(x, 0.03, 5), weights), 0.02, -3)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_a_converted_pt2e_network_has_integer_weights_in_onnx(ship, exporter):
    network, samples = Converted(), torch.randn(16, 32)
    file = ModelFile.read(ship(network, target="onnx", input_shapes=[(1, 32)], exporter=exporter).path)
    assert [x.data_type for x in file.onnx.graph.initializer if len(x.dims) == 2 and min(x.dims) > 1] == [
        onnx.TensorProto.UINT8
    ]
    np.testing.assert_allclose(
        answers(file, samples, runtime="onnxruntime")[0], network(samples), atol=0.0201
    )


def test_a_converted_pt2e_archive_keeps_its_scales(ship, tmp_path):
    network, samples = Converted(), torch.randn(16, 32)
    torch.export.save(torch.export.export(network, (samples[:1],)), tmp_path / "net.pt2")
    file = ModelFile.read(ship(tmp_path / "net.pt2", trust_pickle=True).path)
    (layer,) = layers_of(file)
    ends = [(x.scale[0], x.zero_point) for x in (layer.inputs[0], layer.outputs[0])]
    np.testing.assert_allclose(ends, [(0.03, 5), (0.02, -3)], rtol=1e-6)
    np.testing.assert_allclose(answers(file, samples)[0], network(samples), atol=0.0201)


def test_integer_products_that_are_not_simply_scaled_stay_exact(ship, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        sums (float[1, 3] x) => (int32[1, 2] y)
        <uint8[3, 2] w = {9, 200, 0, 31, 255, 4}, uint8[2] z = {7, 90}> {
            whole, scale, zero = DynamicQuantizeLinear(x)
            y = MatMulInteger(whole, w, zero, z)
        }""")
    onnx.save(model, source := tmp_path / "sums.onnx")
    file, samples = ModelFile.read(ship(source, inputs={"x": torch.randn(64, 3)}).path), torch.randn(16, 3)
    expected = answers(ModelFile.read(source), samples, runtime="onnxruntime")
    np.testing.assert_array_equal(answers(file, samples), expected)
