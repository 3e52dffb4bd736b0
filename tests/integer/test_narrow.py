"""Tables, int8-dynamic and int4-weights, as TFLite files."""

import numpy as np
import pytest
import torch
from torch import nn

from qship.runtimes.portability import missing_precision, refusals
from tests.integer.direct import answers, relative_error
from tests.integer.embeddings import WIDTH, WORDS, holding, language_model, tagger, tokens
from tests.integer.networks import Net, pictures, settled

# These are the bytes that a weight may take, and the error that it may cause.
BUDGETS = {
    "fp16": (2.1, 0.002),
    "int8-weights": (1.15, 0.02),
    "int8-dynamic": (1.15, 0.03),
    "int4-weights": (0.63, 0.2),
    "int8": (1.15, 0.04),
    "int8-full": (1.15, 0.04),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def willing(file, runtimes):
    return [name for name in runtimes if not missing_precision(file, name)]


@pytest.mark.parametrize("precision", BUDGETS)
def test_a_table_shrinks_in_every_precision(quantise, runtimes, precision):
    network, (size, error) = tagger(), BUDGETS[precision]
    file = quantise(network, tokens(200), precision=precision).file
    assert file.size < size * WORDS * WIDTH + 4000
    assert precision not in ("int8", "int8-full") or "micro" not in refusals(file)
    for runtime in willing(file, runtimes):
        assert relative_error(file, network, tokens(32), runtime=runtime) < error


@pytest.mark.parametrize("precision", ["fp32", *BUDGETS])
def test_a_table_that_is_tied_to_a_head_is_stored_once(quantise, precision):
    network, (size, error) = language_model(), BUDGETS.get(precision, (4, 1e-5))
    file = quantise(network, tokens(200), precision=precision).file
    assert file.size < size * (WORDS + WIDTH) * WIDTH + 20 * WORDS
    assert relative_error(file, network, tokens(8)) < 1.5 * error


@pytest.mark.parametrize("precision", ["int8-weights", "int4-weights"])
def test_litert_widens_only_the_rows_that_are_picked(quantise, precision):
    file = quantise(tagger(), tokens(64), precision=precision).file
    assert max(np.prod(x.shape) for op in file.tflite.ops for x in op.outputs) == 6 * WIDTH


@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int8"])
def test_any_large_constant_shrinks(quantise, runtimes, precision):
    angles = torch.arange(200)[None, :, None] * 1e-4 ** (torch.arange(32) / 32)  # Some columns hardly vary.
    network = holding(torch.cat([angles.sin(), angles.cos()], 2), lambda x, places: (x + places).tanh())
    file = quantise(network, torch.randn(16, 200, 64), precision=precision).file
    assert file.size < 1.3 * BUDGETS[precision][0] * 200 * 64
    for runtime in willing(file, runtimes):
        assert relative_error(file, network, torch.randn(4, 200, 64), runtime=runtime) < 0.02


def test_a_table_keeps_its_faint_rows_and_columns(quantise):
    faint_rows, faint_columns = torch.randn(2, WORDS, 16)
    faint_rows[::2] *= 1e-4
    faint_columns[:, :3] *= 1e-3
    for values, faint in ((faint_rows, np.s_[::2]), (faint_columns, np.s_[:, :3])):
        network = holding(values, lambda ids, table: table[ids])
        file = quantise(network, tokens(64, 1), guessed=True, precision="int8-weights").file
        got = answers(file, torch.arange(WORDS)[:, None])[0][:, 0]
        assert np.abs(got - values.numpy())[faint].mean() < 0.02 * values[faint].abs().mean()
        assert file.size < 0.6 * 4 * values.numel()


@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int4-weights"])
@pytest.mark.parametrize("top", [200, 1500, 100_000])
def test_whole_numbers_in_a_table_stay_exact(quantise, precision, top):
    values = torch.randint(top, (WORDS, 32)).float()
    network = holding(values, lambda ids, table: table[ids])
    file = quantise(network, tokens(64, 1), guessed=True, precision=precision).file
    assert np.array_equal(answers(file, torch.arange(WORDS)[:, None])[0][:, 0], values)


def test_a_table_of_features_keeps_what_a_layer_magnifies(quantise):
    values, layer = torch.randn(WORDS, 16), nn.Linear(16, 4)
    values[:, 0] = 48.85 + 0.01 * values[:, 0]
    layer.weight.data[:, 0] = 100
    layer.bias.data -= 4885
    network = Net(lambda ids, table, layer: layer(table(ids)), nn.Embedding.from_pretrained(values), layer)
    for precision in ("fp16", "int8-weights"):
        file = quantise(network, tokens(64), guessed=True, precision=precision).file
        assert relative_error(file, network, tokens(64)) < 0.02


def test_a_table_whose_error_is_magnified_stays_wide(quantise):
    network = holding(1000 * torch.rand(WORDS, 16), lambda ids, angles: angles[ids].sin())
    result = quantise(network, tokens(64), guessed=True, precision="int8-weights")
    assert relative_error(result.file, network, tokens(64)) < 1e-4
    assert result.notes["table kept in fp32, to stay exact or finite"] == 1


@pytest.mark.parametrize("precision", ["int8-weights", "int8-dynamic"])
def test_the_layers_of_a_residual_stream_from_a_table_need_no_samples(quantise, precision):
    def forward(ids, table, mix, head):
        x = table(ids)
        return head(x + mix(x).tanh())

    network = Net(forward, *language_model().layers)
    result = quantise(network, tokens(64), guessed=True, precision=precision)
    assert not +result.notes
    assert relative_error(result.file, network, tokens(8)) < 0.02


def convolutions():
    """It has a shallow, a dilated, a pointwise, a depthwise and a strided one, and a linear layer."""
    layers = [
        *(nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, 48, 3, padding=2, dilation=2), nn.ReLU()),
        *(nn.Conv2d(48, 64, 1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Conv2d(64, 64, 1)),
        *(nn.Conv2d(64, 32, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 16, 40)),
    ]
    return settled(nn.Sequential(*layers), pictures(16, 3, 8, 8))


@pytest.mark.parametrize("guessed", [False, True])
def test_dynamic_layers_multiply_in_int8(quantise, runtimes, guessed):
    network = convolutions()
    file = quantise(network, pictures(64, 3, 8, 8), guessed=guessed, precision="int8-dynamic").file
    layers = [op for op in file.tflite.ops if op.name in ("CONV_2D", "FULLY_CONNECTED")]
    assert [op.inputs[1].dtype for op in layers] == ["float32", *["int8"] * 5]
    for runtime in willing(file, runtimes):
        for loudness in (1, 100):  # No range was fitted.
            assert relative_error(file, network, loudness * pictures(8, 3, 8, 8), runtime=runtime) < 0.04


@pytest.mark.parametrize(("guessed", "share", "error"), [(False, 0.66, 0.1), (True, 0.8, 0.25)])
def test_int4_halves_the_weights_of_convs_and_linear_layers(quantise, guessed, share, error):
    network, samples = convolutions(), pictures(256, 3, 8, 8)
    file = quantise(network, samples, guessed=guessed, precision="int4-weights").file
    assert file.size < share * quantise(network, samples, precision="int8-weights").file.size
    assert relative_error(file, network, pictures(16, 3, 8, 8)) < error


@pytest.mark.parametrize("precision", ["int8-dynamic", "int4-weights"])
@pytest.mark.parametrize("guessed", [False, True])
def test_a_layer_whose_inputs_differ_in_scale_does_not_round_them(quantise, precision, guessed):
    scales = torch.tensor([1000.0] + [1.0] * 31)
    first = nn.Linear(32, 64)
    first.weight.data[:, 0] = 0
    network = Net(lambda x, first, last: last(first(x).tanh()), first, nn.Linear(64, 64))
    samples = torch.randn(256, 32) * (1 if guessed else scales)
    file = quantise(network, samples, guessed=guessed, precision=precision).file
    assert relative_error(file, network, torch.randn(64, 32) * scales) < BUDGETS[precision][1]


@pytest.mark.parametrize("size", [1e-9, 1e7])
def test_weights_beyond_the_scales_of_float16_get_int8(quantise, size):
    network = nn.Linear(64, 64, bias=False)
    network.weight.data *= size
    result = quantise(network, torch.randn(64, 64), precision="int4-weights")
    assert result.notes["layer kept in int8"] == 1
    assert relative_error(result.file, network, torch.randn(16, 64)) < 0.02
