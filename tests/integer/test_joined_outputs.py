"""In int8, the last ops stay in float where one scale could not hold all that they join."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.integer.direct import answers
from tests.integer.networks import Net
from tests.lowering.direct import torch_outputs

TEMPLATE = 60 * torch.randn(4, 6, 6, generator=torch.Generator().manual_seed(0))
LEVELS = torch.tensor([500.0, 0, -60, 3])[:, None, None]
GAINS = torch.tensor([300.0, 1, 0.01, 1])[:, None, None]
FORMS = {
    "boxes and scores": lambda a, b: torch.cat([160 + 100 * a, (8 * b - 2).sigmoid()], 1),
    "two bare layers": lambda a, b: torch.cat([300 * a, b], 1),
    "stacked": lambda a, b: torch.stack([a + 500, b], 1).flatten(1, 2),
    "clamped": lambda a, b: torch.cat([(100 * a + 300).relu(), (b + 2).relu()], 1),
    "template": lambda a, b: TEMPLATE + 0.1 * (a + b),
    "template and one layer": lambda a, b: torch.cat([TEMPLATE + 0.1 * a, b], 1),
    "a level for each channel": lambda a, b: LEVELS + 0.1 * a + 0.1 * b,
    "a gain for each channel": lambda a, b: GAINS * a + GAINS * b,
    "a gain after a sum": lambda a, b: GAINS * (a + b) + LEVELS,
    "halves of one layer": lambda a, b: torch.cat([100 * a[:, :2] + 300, a[:, 2:].sigmoid(), b], 1),
    "one level": lambda a, b: torch.cat([0.1 * a + 60, 0.1 * b + 60], 1),
    "a level under a relu": lambda a, b: torch.cat([(0.1 * a + 60).relu(), b], 1),
    "levels under a relu6": lambda a, b: torch.cat([nn.functional.relu6(0.02 * a + 5), b], 1),
    "a level beside a bend": lambda a, b: (LEVELS.abs() + a + 0.5).relu(),
    "pooled": lambda a, b: nn.functional.max_pool2d(torch.cat([300 * a, b], 1), 2),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_channel_keeps_what_it_varies_by(quantise, name):
    def forward(x, trunk, a, b):
        return FORMS[name](a(x := trunk(x).relu()), b(x))

    network = Net(forward, nn.Conv2d(3, 16, 3), nn.Conv2d(16, 4, 1), nn.Conv2d(16, 4, 1))
    samples, others = torch.randn(2, 128, 3, 8, 8)
    got = answers(quantise(network, samples, precision="int8").file, others)[0]
    want = torch_outputs(network, [others])[0]
    errors, variation = (np.abs(want - each).mean(axis=(0, 2, 3)) for each in (got, want.mean(axis=0)))
    assert (errors / variation).max() < 0.06
