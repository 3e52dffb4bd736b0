"""Both sides of a branch on a tensor's values are captured, and what they share is there once."""

import math

import numpy as np
import onnx
import pytest
import torch
from torch import cond, nn

from model.loading import adopt_network
from qship import CheckFailedError
from qship.formats.model_file import ModelFile
from qship.formats.onnx_subgraphs import nodes_in
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from tests.capture.direct import assert_right, capture, run_onnx
from tests.export.networks import Net
from tests.lowering.direct import check, torch_outputs

X = torch.zeros(1, 8)
NOISE = torch.randn(12, 1, 8, generator=torch.Generator().manual_seed(0))
INPUTS = [*NOISE, *(NOISE[:4] * 40), *NOISE[:2].abs(), X]
FIRST, LAST = torch.eye(8)[0], torch.eye(8)[7]


def nested(x, a, b):
    if x.sum() > 0:
        x = a(x) if x[0, 0] > 0 else x.sin()
    elif x.min() < -10 and x[0, 1] < 0:
        x = x / 40
    return b(x).relu()


def in_a_row(x, a, b):
    for layer in (a, b):
        x = layer(x)
        if x[0, 0] > 0:
            x = x * 2
    return x if x.mean() > 0 else x.tanh()


def returns_early(x, a, b):
    y = a(x)
    if y.softmax(1).max() > 0.3:
        return y, torch.zeros(1, 1)
    return b(y), y[:, :1]


def compares_items(x, a, b):
    peak = x.abs().max().item()
    if 1.5 < peak <= 70:
        x = x / max(peak, 3.0)
    return b(a(x)) if x.argmax().item() in (0, 3) else b(x)


def sets_a_flag(x, a, b):
    is_marked = bool((x * FIRST).sum() > 0)
    y = a(x)
    assert not y.isnan().any()
    if (x * LAST).sum() > 0 and is_marked:
        y[:, :2] = 0
    return b(y)


def conds(x, a, b):
    def inner(y):
        return torch.cond(y[0, 0] > 0, torch.sin, torch.cos, (a(y),))

    return b(cond(x.sum() > 0, inner, lambda y: y * 3, (x,)))


def looks_up(x, a, b):
    place = x[0, 0].long()
    if place >= 10 and place < 18:
        return b(a.weight[None, place - 10])
    return b(x.sqrt() if x.min() >= 0 else x)


def stops_early(x, a, b):
    x = a(x)
    for _ in range(4):
        if x.abs().max() < 1:
            break
        x = x / 3
    return b(x)


FORWARDS = [nested, in_a_row, returns_early, compares_items, sets_a_flag, conds, looks_up, stops_early]


def network(forward):
    torch.manual_seed(0)
    return Net(forward, nn.Linear(8, 8), nn.Linear(8, 8))


@pytest.mark.parametrize("forward", FORWARDS)
def test_every_side_is_right(forward):
    module = network(forward)
    captured = capture(module, X)
    onnx.checker.check_model(captured.onnx, full_check=True)
    for x in (*INPUTS, X + 12.5):
        assert_right(captured, module, x)
        check(captured.onnx, [x], torch_outputs(module, [x]), ["litert"], 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: x.clamp(min=0), lambda x: x.clamp(max=0)),
        (lambda x: torch.pow(x.abs(), 2), lambda x: torch.pow(2, x.abs())),
        (lambda x: x.view(1, 2, 2, 2)[:, ..., 0], lambda x: x.view(1, 2, 2, 2)[:, 0]),
    ],
)
def test_sides_that_differ_only_in_where_an_argument_stands(one, other):
    module = Net(lambda x: one(x) if x[0, 0] > 0 else other(x))
    captured = capture(module, X)
    for x in NOISE:
        assert_right(captured, module, x)


@pytest.mark.parametrize("forward", [nested, in_a_row, returns_early, stops_early])
def test_each_layer_is_there_once(forward):
    assert [node.op_type for node in nodes_in(capture(network(forward), X).onnx.graph)].count("Gemm") == 2


def test_outputs_are_matched_by_their_keys():
    module = Net(lambda x: {"a": x * 2, "b": x.abs()} if x.sum() > 0 else {"b": x.abs() + 1, "a": x * 3})
    network = adopt_network(module, ModelOptions(input_shapes=[X.shape]), UserPackages())
    captured = capture(module, X)
    for x in (X + 5, X - 5):
        expected = [module(x)[port.name].numpy() for port in captured.onnx.graph.output]
        np.testing.assert_array_equal(run_onnx(captured, x), expected)
        np.testing.assert_array_equal(network.call([x.numpy()]), expected)


def test_dynamo_traces_the_routes_too():
    module = network(returns_early)
    captured = capture(module, X, exporter="dynamo")
    for x in INPUTS:
        assert_right(captured, module, x)


class Remembers(nn.Module):
    def forward(self, x):
        if x.sum() > 99:
            return x * 2 + getattr(self, "last", 0)
        self.last = x
        return x


def never_ends(x):
    while x.abs().max() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Net(never_ends), "At most 64 ways"),
        (Net(lambda x: x.long() if x.max() > 3e5 else x), "different shapes or types"),
        (Net(lambda x: x * math.exp(x.mean()) if x.max() > 9 else x), "froze"),
        (Remembers(), "keeps state"),
        (Net(lambda x: {"loud": x} if x.max() > 50 else {"quiet": x}), "different keys"),
    ],
)
def test_what_cannot_be_captured_is_refused(module, words):
    with pytest.raises(CheckFailedError, match=f"(?s){words}"):
        capture(module, X)


def test_a_range_does_not_bound_a_sum_over_an_axis_that_varies(ship):
    module = Net(lambda x: -x if x.sum() > 150 else x)
    settings = {"input_shapes": [(1, "n")], "dims": {"n": range(1, 201)}, "input_ranges": [(0, 1)]}
    file = ModelFile.read(ship(module, target="onnx", **settings).path)
    for x in (torch.ones(1, 200), torch.ones(1, 3)):
        assert_right(file, module, x)
