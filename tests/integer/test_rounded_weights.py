"""fp16 and int8-weights: which layers stay in float32, with real samples and without."""

import numpy as np
import pytest
import torch
from torch import nn

from qship.runtimes import RUNTIMES
from tests.integer.direct import answers
from tests.integer.networks import Net
from tests.lowering.direct import captured, torch_outputs

KEPT = "layer kept in fp32, to stay exact or finite"
LIMITS = {"fp16": 0.005, "int8-weights": 0.04}
LATITUDE = 48.85


def mlp(inputs=8, hidden=32):
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, 32), nn.ReLU(), nn.Linear(32, 4)
    )


def latitudes(*shape):
    return LATITUDE + 0.01 * torch.randn(256, *shape)


@torch.no_grad()
def standardising(layer, inputs, gain=1):
    """Folds the mean and deviation of these inputs into the layer."""
    layer.weight *= gain / inputs.std(0).clamp(min=1e-4)
    layer.bias.copy_(gain * layer.bias - layer.weight @ inputs.mean(0))


def with_batch_statistics(network, x):
    for module in network.modules():
        module.momentum = 1
    network.train()(x)
    return network.eval(), x


def folded(x, hidden=32):
    network = mlp(x.shape[1], hidden)
    standardising(network[0], x)
    return network, x


def deeper(index):
    network, x = mlp(), latitudes(8)
    standardising(network[index], network[:index](x).detach())
    return network, x


def normalised_after():
    network, x = mlp(32, 16).insert(1, nn.LayerNorm(16)), latitudes(32)
    standardising(network[0], x, gain=0.01)
    return network, x


def enlarged_by_the_next_layer():
    network, x = mlp(), latitudes(8)
    standardising(network[0], x, gain=1e-4)
    network[2].weight.data *= 1e4
    return network, x


def subtracted_later():
    first, x = nn.Linear(8, 8), latitudes(8)
    mean = first(x).abs().mean(0).detach()
    return Net(lambda x, first, rest: rest((first(x).abs() - mean) / 0.005), first, mlp()), x


def differences(inputs, hidden, offsets):
    """No bias shows the offsets, since the weights of each row cancel them."""
    network = mlp(inputs, hidden)
    weights = network[0].weight.data
    weights -= torch.outer(weights @ offsets, offsets) / offsets.square().sum()
    return network, offsets + torch.randn(256, inputs)


def uneven_features(hidden):
    network, scales = mlp(8, hidden), torch.logspace(-4, 9, 8)
    network[0].weight.data /= scales
    return network, torch.randn(256, 8) * scales


def uneven_hidden_units():
    network, scales = mlp(), torch.logspace(0, 4, 32)
    network[0].weight.data /= scales[:, None]
    network[0].bias.data /= scales
    network[2].weight.data *= scales
    return network, torch.randn(256, 8)


def twin_units():
    network = mlp()
    for part in (network[0].weight.data, network[0].bias.data):
        part[16:] = part[:16] + 1e-3 * part[16:]
    network[2].weight.data[:, :16] *= 1000
    network[2].weight.data[:, 16:] = -network[2].weight.data[:, :16]
    return network, torch.randn(256, 8)


def conv(*between):
    layers = nn.Conv2d(3, 8, 3), *between, nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1)
    return with_batch_statistics(nn.Sequential(*layers), latitudes(3, 6, 6))


def longitude():
    layer, x = nn.Linear(2, 1), latitudes(2) - 171
    layer.weight.data[:] = torch.tensor([0.7, 0.4])
    layer.bias.data[:] = -layer.weight.data @ x.mean(0)
    return layer, x


FRAGILE = {
    "longitude": longitude,
    "latitude": lambda: folded(latitudes(2)),
    "many latitudes": lambda: folded(latitudes(64), hidden=16),
    "pressure": lambda: folded(1013 + 5 * torch.randn(256, 16), hidden=16),
    "one year among others": lambda: folded(torch.randn(256, 24) + 2020 * torch.eye(24)[0]),
    "conv and batch norm": conv,
    "batch norm after a pool": lambda: conv(nn.MaxPool2d(2)),
    "layer norm after": normalised_after,
    "enlarged by the next layer": enlarged_by_the_next_layer,
    "subtracted later": subtracted_later,
    "second layer": lambda: deeper(2),
    "last layer": lambda: deeper(4),
    "differences": lambda: differences(32, 16, torch.full((32,), 1000.0)),
    "uneven differences": lambda: differences(4, 32, torch.tensor([900.0, -300, 2000, 50])),
    "uneven features": lambda: uneven_features(32),
    "uneven features, narrow": lambda: uneven_features(8),
    "uneven hidden units": uneven_hidden_units,
    "twin units": twin_units,
}


def error_over_variation(file, network, x):
    got, want = answers(file, x)[0], torch_outputs(network, [x])[0]
    return np.abs(got - want).mean() / np.abs(want - want.mean(axis=0)).mean()


@pytest.mark.parametrize("name", FRAGILE)
def test_rounding_never_drowns_the_signal(quantise, name):
    network, x = FRAGILE[name]()
    model, (real, others) = captured(network, [x]), x.chunk(2)
    for precision, limit in LIMITS.items():
        for guessed, samples in ((False, real), (True, torch.randn_like(real))):
            file = quantise(model, samples, precision=precision, guessed=guessed).file
            assert error_over_variation(file, network, others) < limit, (precision, guessed)


@pytest.mark.parametrize("guessed", [False, True])
def test_only_the_layer_with_the_offset_stays_in_fp32(quantise, guessed):
    network, x = folded(latitudes(2))
    result = quantise(network, torch.randn_like(x) if guessed else x, precision="fp16", guessed=guessed)
    layers = [op for op in result.file.tflite.ops if op.name == "FULLY_CONNECTED"]
    assert [bool(op.inputs[1].stored_bytes) for op in layers] == [True, False, False]


def test_a_small_column_is_judged_apart_from_a_large_one(quantise):
    near, x = folded(latitudes(2))
    network = Net(lambda x, a, b: torch.cat([a(x), 1e4 * b((x - LATITUDE) * 100)], 1), near, mlp(2))
    got, want = answers(quantise(network, x, precision="fp16").file, x)[0], torch_outputs(network, [x])[0]
    assert (np.abs(got - want).mean(axis=0) / want.std(axis=0)).max() < 0.01


def with_level(level):
    network = mlp()
    network[4].bias.data += level
    return network, torch.randn(256, 8)


def small_cnn():
    layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3, groups=64)
    head = nn.BatchNorm2d(64), nn.SiLU(), nn.Flatten(), nn.Linear(256, 10), nn.Softmax(1)
    return with_batch_statistics(nn.Sequential(*layers, *head), torch.rand(256, 3, 6, 6))


def causal_encoder():
    layer, mask = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.full((6, 6), -1e4).triu(1)
    return Net(lambda x, layer: layer(x, mask), layer).eval(), torch.randn(256, 6, 16)


ORDINARY = {
    "mlp": lambda: with_level(0),
    "anchors": lambda: (Net(lambda x, layers: layers(x).tanh() + 500, mlp()), torch.randn(256, 8)),
    "rare events": lambda: (with_level(-12)[0].append(nn.Sigmoid()), torch.randn(256, 8)),
    "dead outputs": lambda: (mlp()[:4], torch.randn(256, 8)),
    "argmax": lambda: (Net(lambda x, layers: layers(x).argmax(1), mlp()), torch.randn(256, 8)),
    "pixels": lambda: folded(255 * torch.rand(256, 8)),
    "cnn": small_cnn,
    "encoder": causal_encoder,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_networks_are_rounded_whole(quantise, name):
    network, x = ORDINARY[name]()
    model = captured(network, [x])
    for precision in LIMITS:
        for guessed, samples in ((False, x), (True, torch.randn_like(x))):
            result = quantise(model, samples, precision=precision, guessed=guessed)
            assert not result.notes[KEPT], (precision, guessed)
            assert not result.calibrated


def test_int8_weights_are_not_fitted_to_guessed_inputs(quantise):
    network, x = small_cnn()
    model = captured(network, [x])
    guesses = (torch.randn_like(x), 0.1 * torch.rand_like(x))
    first, second = (quantise(model, each, precision="int8-weights", guessed=True).file for each in guesses)
    stored = [
        [x.data.tobytes() for op in file.tflite.ops for x in op.inputs if x.stored_bytes]
        for file in (first, second)
    ]
    assert stored[0] == stored[1]
    assert error_over_variation(first, network, x) < 0.02


def test_micro_refuses_weights_with_a_scale_for_each_row(quantise, micro):
    x = torch.randn(64, 8)
    rows, one_row = mlp(), nn.Linear(8, 1)
    refused, taken = (quantise(each, x, precision="int8-weights").file for each in (rows, one_row))
    assert error_over_variation(refused, rows, x) < 0.02
    for runtime in micro:
        with pytest.raises(RuntimeError, match="allocate"):
            RUNTIMES[runtime].load(refused.content, refused.signature)
        np.testing.assert_allclose(answers(taken, x, runtime=runtime)[0], answers(taken, x)[0], atol=1e-5)
