"""A batch is left open only if `forward` makes the same calls at every size."""

import math
import types

import onnxruntime
import pytest
import torch
from torch import nn

import qship
from model.loading import adopt_network
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from tests.capture.direct import assert_right, capture
from tests.export.networks import CASES, Net

CONFIG = types.SimpleNamespace(special=77)
TABLE = torch.zeros(5000, 8)


def takes_batches(module, shape=(1, 8)):
    return adopt_network(module, ModelOptions(input_shapes=[shape]), UserPackages()).takes_batches


def is_many(count):
    return count > 250_000


DEPENDENT = {
    "chunks": lambda x: torch.cat([x[i : i + 32].tanh() for i in range(0, len(x), 32)]),
    "large chunks": lambda x: torch.cat([x[i : i + 65536] for i in range(0, x.size(0), 65536)]),
    "counted chunks": lambda x: torch.cat([part * 2 for part in x.chunk(math.ceil(len(x) / 64))]),
    "split": lambda x: torch.cat([part.tanh() for part in x.split(32)]),
    "large split": lambda x: torch.cat([part.tanh() for part in torch.split(x, 10_000)]),
    "each": lambda x: torch.stack([row * 2 for row in x]),
    "threshold": lambda x: x * 2 if x.shape[0] >= 100 else x,
    "another factor": lambda x: x * (2 if len(x) >= 100 else 3),
    "in a helper": lambda x: -x if is_many(x.tanh().flatten().shape[0] // 8) else x,
    "one size": lambda x: -x if len(x) == CONFIG.special else x,
    "a window": lambda x: -x if 40 < x.size(0) < 50 else x,
    "a multiple": lambda x: -x if len(x) % 16 == 0 else x,
    "values": lambda x: -x if x.numel() > 1e6 else x,
    "the first rows": lambda x: x[:64],
    "a table's rows": lambda x: x + TABLE[: len(x)],
    "through a tensor": lambda x: -x if torch.tensor(len(x)) > 99 else x,
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_any_dependence_on_the_size_fixes_the_batch(name):
    assert not takes_batches(Net(DEPENDENT[name]))


def limited(x):
    assert len(x) <= 512
    return x * 2


INDEPENDENT = {
    "view": lambda x: x.view(x.size(0), 2, -1).reshape(len(x) * 2, 4).view(len(x), 8),
    "a zero state": lambda x: x + torch.zeros(x.shape[0], 8, device=x.device),
    "rows by index": lambda x: x[torch.arange(len(x)), x.argmax(1)],
    "columns": lambda x: torch.cat(
        [*x.split(3, 1), x[:, : x.shape[1] // 2], x.max(1, keepdim=True).values], 1
    ),
    "a short cut for one": lambda x: x + x if len(x) == 1 else x * 2,
    "limited": limited,
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_a_size_that_only_shapes_tensors_leaves_the_batch_open(name):
    module = Net(INDEPENDENT[name])
    assert takes_batches(module)
    assert_right(capture(module, torch.zeros(1, 8), batch=None), module, torch.randn(100, 8))


def test_ordinary_networks_lose_no_open_batch():
    for name, build in CASES.items():
        (module := build())(torch.randn(2, 4, 6, 7))
        network = adopt_network(module, ModelOptions(input_shapes=[(1, 4, 6, 7)]), UserPackages())
        batch = torch.randn(3, 4, 6, 7).numpy()
        assert network.takes_batches or not network._keeps_samples_apart([batch]), name


def test_a_chunked_network_gets_a_fixed_batch(tmp_path):
    path = qship.to_onnx(Net(DEPENDENT["chunks"]), tmp_path / "a.onnx", input_shapes=[(1, 8)]).path
    assert onnxruntime.InferenceSession(path).get_inputs()[0].shape == [1, 8]


def test_large_samples_never_run_several_at_once(tmp_path):
    sizes = []

    def forward(x, conv):
        sizes.append((int(x.shape[0]), int(x.shape[2])))
        return conv(x).mean((2, 3))

    module, shape = Net(forward, nn.Conv2d(1, 2, 3)), (1, 1, 1024, 1024)
    path = qship.to_onnx(module, tmp_path / "a.onnx", input_shapes=[shape], verify=False).path
    assert {batch for batch, height in sizes if height == 1024} == {1}
    x = torch.randn(2, *shape[1:])
    (got,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.tensor(got), module(x), atol=1e-3, rtol=0)
