"""Samples as people have them: arrays, generators and DataLoaders."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.runtimes.in_process import LoadedFile
from tests.export.networks import Net


def cnn():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 5))


def pictures():
    return TensorDataset(torch.rand(50, 3, 4, 4) * 200, torch.randint(0, 5, (50,)))


@pytest.mark.parametrize(
    "source",
    [
        lambda: DataLoader(pictures(), batch_size=16, shuffle=True),
        pictures,
        lambda: (x for x, _ in pictures()),
        lambda: ({"input": x[None].numpy(), "label": y} for x, y in pictures()),
        lambda: pictures().tensors[0],
    ],
)
def test_a_stream_gives_shapes_and_samples(ship, source):
    summary = ship(cnn(), inputs=source, strict=True).summary
    assert "input float32 (1,3,4,4)" in summary
    assert "on 50 samples from" in summary


def test_a_function_in_a_file_with_two_inputs_and_labels(ship, tmp_path):
    (tmp_path / "data.py").write_text(
        "import torch\ndef batches():\n    for _ in range(3):\n"
        "        yield torch.rand(4, 2) + 5, torch.randint(0, 9, (4,)), ['a label'] * 4\n"
        "def broken():\n    yield torch.rand(4, 2), torch.zeros(4).long()\n"
        "    raise OSError('no such photo')\n"
    )

    class Two(nn.Module):
        def forward(self, x, count):
            return x * count[:, None]

    assert "count int32 (1)" in ship(Two(), inputs=f"{tmp_path / 'data.py'}:batches").summary
    with pytest.raises(BadInputError, match=r"(?s)data.py, line 7.*no such photo"):
        ship(Two(), inputs=f"{tmp_path / 'data.py'}:broken")


def test_an_endless_stream_is_cut(ship):
    endless = (torch.rand(1000, 3) for _ in itertools.count())
    assert "on 10,000 samples" in ship(Net(nn.Linear(3, 2)), inputs=endless).summary


def answers(path, x):
    return LoadedFile(ModelFile.read(path)).run([x.numpy()])[0]


@pytest.mark.parametrize(
    "order",
    [
        lambda x: DataLoader(TensorDataset(x), batch_size=256),
        TensorDataset,
        lambda x: lambda: iter(x.split(1000)),
        lambda x: {"x": x.reshape(2, -1, 8).transpose(0, 1).flatten(0, 1)},
    ],
)
def test_samples_in_any_order_are_a_fair_draw(ship, order):
    classes = 3 * torch.eye(8)[:4] * torch.tensor([[1], [2], [-4], [-8]])
    network, x = Net(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4)), classes.repeat_interleave(12_500, 0)
    source = order(x + torch.randn(50_000, 8))
    path, fresh = (
        ship(network, precision="int8", inputs=source, strict=True).path,
        x[::100] + torch.randn(500, 8),
    )
    want = network(fresh).detach().numpy()
    assert np.abs(answers(path, fresh) - want).max() < 0.2 * want.std()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize(
    "options",
    [{}, {"pixel_mean": [0.5, 0.4, 0.3], "pixel_std": [0.2]}, {"pixel_mean": [0.45], "pixel_std": [1 / 255]}],
)
def test_raw_frames_are_taken_as_pixels(ship, check, dtype, options):
    network, frames = cnn(), torch.randint(0, 256, (400, 3, 4, 4))
    inputs = {"x": frames[:300].to(dtype)}
    path = ship(network, precision="int8", pixels=True, inputs=inputs, strict=True, **options).path
    mean = torch.tensor(options.get("pixel_mean", [0.0])).reshape(-1, 1, 1)
    fresh = (frames[300:] / 255 - mean) / options.get("pixel_std", [1])[0]
    want = network(fresh).detach().numpy()
    assert np.abs(answers(path, fresh) - want).mean() < 0.05 * want.std(axis=0).mean()
    assert check(network, path, inputs=inputs, strict=True).passed
    with pytest.raises(BadInputError, match="fits neither pixels"):
        ship(network, pixels=True, inputs={"x": frames * 16.0}, **options)


@pytest.mark.parametrize("states", [[], ["h=output_1"]])
def test_a_label_is_not_taken_for_a_state(ship, states):
    class Streaming(nn.GRUCell):
        def forward(self, x, h):
            h = super().forward(x, h)
            return h.sum(1), h

    loader = DataLoader(TensorDataset(torch.randn(64, 4), torch.randint(2, (64,))), batch_size=16)
    options = {"input_shapes": [(1, 4), (1, 8)], "inputs": loader, "states": states}
    assert "each side with its own h" in ship(Streaming(4, 8), target="onnx", **options).summary
