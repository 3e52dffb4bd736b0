"""Samples as people have them: arrays, generators and DataLoaders."""

import itertools

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from qship import BadInputError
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
