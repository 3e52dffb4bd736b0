"""Every op in whole numbers, on every interpreter, judged on inputs that did not calibrate it."""

import numpy as np
import pytest
import torch
from torch import nn

from qship import BadInputError
from tests.integer.direct import answers, codes, relative_error, types
from tests.integer.networks import SINGLE_OPS, Net
from tests.lowering.direct import captured, torch_outputs

LEVELS = {"int8-full": ("int8", 0.02), "int16x8": ("int16", 0.002)}


def values(count):
    return torch.rand(count, 4, 6, 6) * 4 - 2


@pytest.mark.parametrize("name", SINGLE_OPS)
def test_an_op(quantise, runtimes, name):
    network, samples, others = Net(SINGLE_OPS[name]), values(128), values(16)
    model = captured(network, [samples])
    for precision, (dtype, most) in LEVELS.items():
        file = quantise(model, samples, precision=precision).file
        assert not types(file) & {"float32", "bool"}
        assert {spec.dtype for spec in (*file.signature.inputs, *file.signature.outputs)} == {dtype}
        for runtime in runtimes:
            assert relative_error(file, network, others, runtime=runtime) < most, (precision, runtime)


@pytest.mark.parametrize("precision", LEVELS)
def test_comparisons_of_whole_numbers_are_exact(quantise, runtimes, precision):
    def planes(x):
        tests = [x > 0, x >= 1, x < -1, x <= 2, x == 0, x != 3, x > 0.5, x > x.flip(1), (x > 0) & (x < 3)]
        return torch.stack([each.float() for each in (*tests, (x < 0) | ~(x < 2))], 1)

    network, (samples, others) = Net(planes), torch.randint(-4, 5, (2, 64, 9)).float()
    file = quantise(network, samples, precision=precision).file
    assert not types(file) & {"float32", "bool"}
    for runtime in runtimes:
        np.testing.assert_allclose(answers(file, others, runtime=runtime)[0], planes(others), atol=1e-6)


@pytest.mark.parametrize("precision", LEVELS)
def test_jumps_stay_sharp(quantise, runtimes, precision):
    def steps(x):
        return x.floor(), x.ceil(), x.round(), x.sign(), x.int().float(), torch.where(x > 1, x, -x)

    samples = torch.rand(64, 50) * 8 - 4
    near = 0.05 if precision == "int8-full" else 0.002
    others = (torch.arange(50) % 13 - 6) / 2 + torch.tensor([[-near], [near]])
    file = quantise(Net(steps), samples, precision=precision).file
    for runtime in runtimes:
        np.testing.assert_allclose(answers(file, others, runtime=runtime), np.stack(steps(others)), atol=near)


@pytest.mark.parametrize("precision", LEVELS)
def test_tokens_in_and_a_choice_out(quantise, runtimes, precision):
    block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)

    def forward(tokens, table, block, head):
        scores = head(block(table(tokens.long())).mean(1))
        return scores, scores.argmax(1)

    network = Net(forward, nn.Embedding(50, 16), block, nn.Linear(16, 4))
    samples, others = torch.randint(50, (2, 256, 6)).int()
    file = quantise(network, samples, precision=precision).file
    scores, choices = torch_outputs(network, [others])
    assert "float32" not in types(file)
    for runtime in runtimes:
        got = answers(file, others, runtime=runtime)
        assert np.abs(got[0] - scores).mean() < 0.05 * scores.std()
        assert (got[1] == choices).mean() > 0.93


@pytest.mark.parametrize("precision", LEVELS)
def test_a_count_beyond_the_samples_saturates(quantise, runtimes, precision):
    network, counts = Net(lambda n: n.float() / 10), torch.arange(-100, 100).reshape(-1, 4).int()
    file = quantise(network, counts, precision=precision).file
    for runtime in runtimes:
        (got,) = answers(file, np.int32([[50, 130, 40_000, -40_000]]), runtime=runtime)[0]
        np.testing.assert_allclose(got.clip(-9, 9), [5, 9, 9, -9], atol=0.1)


@pytest.mark.parametrize("reduce", [torch.mean, torch.sum])
def test_a_long_sum_in_int16_does_not_overflow(quantise, reduce):
    network, pictures = Net(lambda x: reduce(x, (1, 2))), torch.rand(4, 512, 512)
    pictures[0] = 1
    file = quantise(network, pictures, precision="int16x8").file
    assert relative_error(file, network, pictures) < 0.002


def test_what_cannot_be_integer_is_listed_at_once(quantise):
    def forward(x, first, second):
        a, b = first(x), second(x)
        return a.abs() ** b, a + torch.where(x > 0, 0, -1e9), x.relu().log()

    network = Net(forward, nn.Linear(4, 4), nn.Linear(4, 4))
    with pytest.raises(BadInputError, match="nothing was written") as raised:
        quantise(network, torch.randn(64, 4), precision="int8-full")
    assert all(
        word in str(raised.value) for word in ("POW", "A mask of -1e+09", "NaN or infinity", "int8 leaves")
    )


@pytest.mark.parametrize("name", ["gate", "bilinear", "average pool", "max pool", "hardswish", "concatenate"])
def test_int8_has_no_float_island_between_convs(quantise, name):
    between = SINGLE_OPS[name]
    last = nn.Conv2d(between(values(1)).shape[1], 4, 1)
    network = Net(lambda x, a, b: b(between(a(x))), nn.Conv2d(4, 4, 1), last)
    file = quantise(network, values(128), precision="int8").file
    floats = [op.name for op in file.tflite.ops if "float32" in (op.inputs[0].dtype, op.outputs[0].dtype)]
    assert [name for name in floats if name != "TRANSPOSE"] == ["QUANTIZE", "DEQUANTIZE"], codes(file)
    assert relative_error(file, network, values(32)) < 0.03
