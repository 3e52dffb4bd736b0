"""Weights and outputs that one grid would spoil, weights that are shared, and grids learned in training."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.ao import quantization

from qship import BadInputError
from qship.formats.model_file import ModelFile
from tests.integer.direct import answers, relative_error, types
from tests.integer.networks import Net, pictures
from tests.lowering.direct import captured, onnx_model, torch_outputs


def mlp(outputs=2):
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, outputs))


def column_errors(file, network, samples):
    """Each over the spread of its own column."""
    got, want = answers(file, samples)[0], torch_outputs(network, [samples])[0]
    return np.abs(got - want).mean(axis=0) / want.std(axis=0)


@pytest.mark.parametrize("layer", [0, 2])
def test_fp16_keeps_a_layer_of_faint_weights_in_fp32(quantise, layer):
    network, (samples, others) = mlp(), torch.randn(2, 64, 8) * 1e8
    network[layer].weight.data *= 1e-8
    result = quantise(network, samples, precision="fp16")
    assert result.notes["layer kept in fp32, to stay exact or finite"] == 1
    assert "float16" in types(result.file)
    assert relative_error(result.file, network, others) < 1e-3


@pytest.mark.parametrize(("scale", "shift"), [(500, 0), (1, 500), (100, 500), (1e-4, 0)])
@pytest.mark.parametrize("head", [nn.Identity(), nn.Softplus()], ids=["bare", "softplus"])
def test_int8_holds_output_columns_of_very_different_sizes(quantise, scale, shift, head):
    network, (samples, others) = mlp().append(head), torch.randn(2, 512, 8)
    network[2].weight.data[0] *= scale
    network[2].bias.data[0] = shift
    assert column_errors(quantise(network, samples, precision="int8").file, network, others).max() < 0.03


def test_int16x8_holds_them_too(quantise):
    network, (samples, others) = mlp(), torch.randn(2, 512, 8)
    network[2].weight.data[0] *= 300
    assert column_errors(quantise(network, samples, precision="int16x8").file, network, others).max() < 0.03


def test_int8_holds_input_columns_of_very_different_sizes(quantise):
    mean, std = torch.tensor([[1000.0, 0, 5, 0, 0, -40, 0, 0], [10, 1e3, 1, 1e-3, 1, 2, 1e5, 1]])
    network = Net(lambda x, layers: layers((x - mean) / std), mlp())
    samples, others = torch.randn(2, 512, 8) * std + mean
    assert column_errors(quantise(network, samples, precision="int8").file, network, others).max() < 0.04


def _unrolled(x, cell):
    state = torch.zeros(x.shape[0], 32)
    for step in range(8):
        state = cell(x[:, step], state)
    return state


RECURRENT = {
    "GRUCell": lambda: Net(_unrolled, nn.GRUCell(8, 32)),
    "GRU": lambda: Net(lambda x, layer: layer(x)[0], nn.GRU(8, 32, batch_first=True)),
    "LSTM": lambda: Net(lambda x, layer: layer(x)[0], nn.LSTM(8, 32, batch_first=True)),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_weights_are_stored_once_in_every_precision(quantise, micro, name):
    network, (samples, others) = RECURRENT[name](), torch.randn(2, 128, 8, 8)
    model, count = captured(network, [samples]), sum(x.numel() for x in network.parameters() if x.ndim > 1)
    limits = {"fp16": 1e-3, "int8-weights": 0.01, "int8": 0.03, "int8-full": 0.07, "int16x8": 0.01}
    sizes = {"fp32": len(quantise(model, samples).file.content)}
    for precision, most in limits.items():
        file = quantise(model, samples, precision=precision).file
        stored = {x for op in file.tflite.ops for x in op.inputs if x.stored_bytes > 200 and len(x.shape) > 1}
        assert sum(np.prod(x.shape) for x in stored) == count
        for runtime in ("litert", *(micro if precision in ("int8", "int8-full", "int16x8") else ())):
            assert relative_error(file, network, others[:32], runtime=runtime) < most, (precision, runtime)
        sizes[precision] = len(file.content)
    assert sizes["int8-weights"] < sizes["fp16"] < sizes["fp32"], sizes
    assert sizes["int8"] < sizes["fp32"], sizes


@pytest.mark.parametrize("precision", ["int8", "int8-full", "int16x8"])
def test_a_stateful_network_passes_the_gate(ship, precision):
    def forward(x, state, cell, head):
        return head(state := cell(x, state)), state

    network = Net(forward, nn.GRUCell(8, 16), nn.Linear(16, 3))
    shipped = ship(network, inputs=[(torch.rand(400, 8) * 2 - 1, torch.zeros(400, 16))], precision=precision)
    assert "steps" in shipped.summary


@pytest.fixture(params=["qnnpack", "x86"])
def trained(request):
    """x86's activations have 7 bits and its weights a scale for each channel."""
    network = nn.Sequential(
        quantization.QuantStub(),
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)),
        quantization.DeQuantStub(),
    )
    with warnings.catch_warnings(action="ignore"):
        network.qconfig = quantization.get_default_qat_qconfig(request.param)
        quantization.fuse_modules_qat(network.train(), [["1", "2", "3"], ["5", "6"]], inplace=True)
        quantization.prepare_qat(network, inplace=True)
    for _ in range(5):
        network(pictures(32, 3, 8, 8))
    return network.eval()


@pytest.mark.parametrize("precision", ["fp32", "int8-full"])
def test_a_network_trained_quantised_keeps_its_grids(ship, trained, runtimes, precision):
    shipped = ship(trained, input_shapes=[(1, 3, 8, 8)], precision=precision)
    assert not any("GUESSED" in warning for warning in shipped.warnings)
    file, others = ModelFile.read(shipped.path), pictures(64, 3, 8, 8)
    trained.apply(quantization.disable_observer)
    layers = [op for op in file.tflite.ops if op.name in ("CONV_2D", "FULLY_CONNECTED")]
    steps = [float(trained[index].activation_post_process.scale) for index in (0, 1, 5, 8)]
    kept = [layers[0].inputs[0].scale[0], *(op.outputs[0].scale[0] for op in layers)]
    np.testing.assert_allclose(kept, steps, rtol=1e-6)
    for runtime in runtimes:
        apart = np.abs(answers(file, others, runtime=runtime)[0] - torch_outputs(trained, [others])[0])
        assert (apart / steps[-1]).round().max() <= 2
        assert (apart < steps[-1] / 2).mean() > 0.7


def test_what_has_no_learned_grid_is_not_fitted_to_noise(ship):
    layers = nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(quantization.QuantStub(), *layers, nn.Linear(8, 4))
    with warnings.catch_warnings(action="ignore"):
        network.qconfig = quantization.get_default_qat_qconfig("qnnpack")
        quantization.prepare_qat(network.train(), inplace=True)(pictures(256, 3, 16, 16))
    shipped = ship(network.eval().apply(quantization.disable_observer), input_shapes=[(1, 3, 16, 16)])
    assert not any("GUESSED" in warning for warning in shipped.warnings)
    assert relative_error(ModelFile.read(shipped.path), network, pictures(32, 3, 16, 16)) < 0.04


@pytest.fixture
def with_grids():
    body = """
        xq = QuantizeLinear(x, sx, zx)  xd = DequantizeLinear(xq, sx, zx)
        wd = DequantizeLinear<axis = 0>(w, sw)  bd = DequantizeLinear<axis = 0>(b, sb)
        z = Gemm<transB = 1>(xd, wd, bd)
        zq = QuantizeLinear(z, sy, zy)  y = DequantizeLinear(zq, sy, zy)
    """
    rng, steps = np.random.default_rng(0), np.float32([0.01, 0.003, 0.02])
    constants = {"sx": np.float32(0.05), "zx": np.uint8(100), "sy": np.float32(0.11), "zy": np.int8(-7)}
    constants |= {"w": rng.integers(-127, 128, (3, 16), np.int8), "sw": steps}
    constants |= {"b": np.int32([500, -70, 0]), "sb": steps * constants["sx"]}
    model = onnx_model(body, np.zeros((1, 16), np.float32), **constants)
    return onnx.shape_inference.infer_shapes(model), constants


def test_onnx_grids_are_kept(quantise, runtimes, with_grids):
    (model, constants), (samples, others) = with_grids, torch.randn(2, 200, 16).numpy()
    result = quantise(model, samples / 100, precision="int8-full")
    (x,), (y,) = result.file.contract.inputs, result.file.contract.outputs
    assert (x.scale, x.zero_point, y.scale, y.zero_point) == (constants["sx"], -28, constants["sy"], -7)
    assert not result.calibrated
    (layer,) = (op for op in result.file.tflite.ops if op.name in ("CONV_2D", "FULLY_CONNECTED"))
    assert layer.inputs[1].data.tobytes() == constants["w"].tobytes()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = np.concatenate([session.run(None, {"x": row[None]})[0] for row in others])
    for runtime in runtimes:
        assert np.isclose(answers(result.file, others, runtime=runtime)[0], expected, atol=1e-5).mean() > 0.99
    with pytest.raises(BadInputError, match="trained with 8-bit"):
        quantise(model, samples, precision="int16x8")


@pytest.mark.parametrize("activation", [nn.SiLU(), nn.Hardswish()])
def test_faint_channels_survive_an_activation_that_scaling_cannot_pass(quantise, activation):
    widen, each = nn.Conv2d(8, 16, 1), nn.Conv2d(16, 16, 3, groups=16)
    gains = torch.tensor([20.0, 0.1] * 8)
    widen.weight.data *= gains[:, None, None, None]
    widen.bias.data *= gains
    each.weight.data /= gains[:, None, None, None]
    network = nn.Sequential(widen, activation, each, nn.ReLU(), nn.Conv2d(16, 4, 1, bias=False))
    samples, others = torch.randn(2, 64, 8, 8, 8)
    assert relative_error(quantise(network, samples, precision="int8").file, network, others) < 0.05


def test_what_a_gate_lets_through_is_not_rounded_with_what_it_shuts_out(quantise):
    def forward(x, first, gate, last):
        x = first(x)
        return last(x * (gate(x.mean((2, 3), keepdim=True)) / 100 + shut).sigmoid())

    shut, first = torch.tensor([-12.0, 6] * 8)[:, None, None], nn.Conv2d(8, 16, 1)
    first.weight.data[::2] *= 200
    network = Net(forward, first, nn.Conv2d(16, 16, 1), nn.Conv2d(16, 4, 1, bias=False))
    samples, others = torch.randn(2, 64, 8, 8, 8)
    assert relative_error(quantise(network, samples, precision="int8").file, network, others) < 0.05
