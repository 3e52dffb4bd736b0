"""What a module keeps between calls becomes an input and an output, and the file records the pair."""

import collections
import copy

import numpy as np
import pytest
import torch
from torch import nn

from qship import CheckFailedError
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES

SHAPES = {"input_shapes": [(1, 2, 4)]}


class Streaming(nn.Module):
    def __init__(self, step):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.conv, self.rnn = step, nn.Conv1d(2, 3, 3), nn.LSTM(4, 5, batch_first=True)
        self.register_buffer("cache", torch.randn(1, 2, 2))
        self.register_buffer("count", torch.tensor(0), persistent=False)
        self.peak, self.hidden, self.shown = torch.full((2, 4), -torch.inf), None, None
        self.frames = collections.deque([torch.zeros(1, 2, 4)] * 2, 2)

    def forward(self, x):
        return self.step(self, x)


def assigns(self, x):
    self.shown = x = torch.cat([self.cache, x], 2)
    self.cache = x[..., -2:]
    return self.conv(x)


def writes(self, x):
    y = self.conv(torch.cat([self.cache, x], 2))
    self.cache.copy_(x[..., -2:])
    return y


def starts_as_none(self, x):
    y, self.hidden = self.rnn(x, self.hidden)
    return y


def starts_as_its_input(self, x):
    self.hidden = x if self.hidden is None else 0.8 * self.hidden + 0.2 * x
    return self.hidden


def delays(self, x):
    oldest = self.frames[0]
    self.frames.append(x)
    return x - oldest


def holds_the_peak(self, x):
    self.peak = torch.maximum(self.peak - 0.1, x[0])
    return x - self.peak


def counts(self, x):
    self.count += 1
    if self.count >= 5:
        self.count.zero_()
        return -x
    return x + self.count


STATES = {
    assigns: ["cache"],
    writes: ["cache"],
    starts_as_none: ["hidden_0", "hidden_1"],
    starts_as_its_input: ["hidden", "started"],
    delays: ["frames_0", "frames_1"],
    holds_the_peak: ["peak"],
    counts: ["count"],
}


def assert_streams(path, module, tolerance):
    """Only the file's own record says how to begin, and what to feed back."""
    file, module = ModelFile.read(path), copy.deepcopy(module)
    contract = file.contract
    runtime = next(runtime for runtime in RUNTIMES.values() if runtime.kind == file.kind)
    runner = runtime.load(file.content, file.signature)
    fed = {pair.input: contract.initial_state(pair) for pair in contract.states}
    for x in torch.rand(20, 1, 2, 4, generator=torch.Generator().manual_seed(1)) * 2 - 1:
        fed[0] = contract.inputs[0].to_stored(x.numpy())
        stored = runner.run([fed[place][None] for place in sorted(fed)])[0]
        outputs = contract.real_outputs([y[0] for y in stored])
        np.testing.assert_allclose(outputs[0], module(x).detach(), atol=tolerance)
        fed |= {
            pair.input: contract.inputs[pair.input].to_stored(outputs[pair.output])
            for pair in contract.states
        }
    runner.close()
    return [contract.inputs[pair.input].stored.name for pair in contract.states]


@pytest.mark.parametrize("step", STATES)
def test_a_file_streams_as_the_module_does(step, ship):
    module = Streaming(step)
    assert assert_streams(ship(module, **SHAPES).path, module, 1e-5) == STATES[step]


def test_onnx_records_it_and_verify_reads_it(ship, check):
    module = Streaming(writes)
    path = ship(module, target="onnx", input_ranges=[(-1, 1)], **SHAPES).path
    assert assert_streams(path, module, 1e-5) == ["cache"]
    report = check(module, path)
    assert report.passed and "rollouts" in report.inputs


def test_samples_need_not_hold_the_state(ship):
    module, samples = Streaming(assigns), torch.rand(200, 2, 4) * 2 - 1
    path = ship(module, precision="int16x8", inputs={"x": samples.numpy()}).path
    assert assert_streams(path, module, 0.02) == ["cache"]


class Explicit(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.kept = kept

    def forward(self, x, other):
        return x.tanh(), self.kept * other + x.sigmoid()


def test_a_stated_pair_is_recorded(ship, check):
    shapes = {"input_shapes": [(1, 4), (1, 4)]}
    path = ship(Explicit(0.5), states=["other=output_1"], **shapes).path
    assert [(pair.input, pair.output) for pair in ModelFile.read(path).contract.states] == [(1, 1)]
    assert "rollouts" in check(Explicit(0.5), path, runtimes=["litert"], **shapes).inputs
    assert not ModelFile.read(ship(Explicit(0.5), **shapes).path).contract.states


def grows(self, x):
    self.cache = torch.cat([self.cache, x], 2)
    return self.cache.mean(2)


def test_a_cache_that_grows_is_refused(ship):
    with pytest.raises(CheckFailedError, match=r"(?s)keeps state .*in cache.*fixed shape"):
        ship(Streaming(grows), **SHAPES)
