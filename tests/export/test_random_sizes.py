"""Random networks whose height and width vary are right at both bounds and between them.

QSHIP_RANDOM_NETWORKS=2000 runs the long version.
"""

import io
import os
import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from export.lowering import lower
from export.passes import OPTIMISATIONS
from tests.export.networks import Net, shuffle, with_statistics
from tests.export.test_random_networks import activation, branches, conv, divisor, transposed
from tests.lowering.direct import COMPILERS, TFLITE_PASSES, run_on, torch_outputs

RUNTIMES = ("litert", "litert-reference")


def pool(rng, c, h, w):
    window = rng.randint(2, 3), rng.randint(1, 3), rng.randint(0, 1)
    rounds_up = rng.random() < 0.3 and window[1] < window[0] - window[2]
    return rng.choice(
        [
            nn.MaxPool2d(*window, ceil_mode=rounds_up),
            nn.AvgPool2d(*window, ceil_mode=rounds_up, count_include_pad=rng.random() < 0.5),
        ]
    )


def norm(rng, c, h, w):
    return rng.choice(
        [nn.BatchNorm2d(c), nn.GroupNorm(divisor(rng, c), c, 0.1), nn.InstanceNorm2d(c, 0.1, affine=True)]
    )


def attention(x, linear):
    tokens = x.flatten(2).transpose(1, 2)
    scores = linear(tokens) @ tokens.transpose(1, 2) / tokens.shape[1] ** 0.5
    later = torch.ones(scores.shape[1:], dtype=torch.bool).triu(1)
    return (scores.masked_fill(later, -torch.inf).softmax(2) @ tokens).transpose(1, 2).reshape(x.shape)


def in_windows(x, layer):
    """Pads to whole windows, as Swin does."""
    n, c, h, w = x.shape
    x = F.pad(x, (0, -w % 3, 0, (2 - h % 2) % 2))
    cells = x.reshape(n, c, x.shape[2] // 2, 2, -1, 3).permute(0, 2, 4, 1, 3, 5)
    mixed = layer(cells.reshape(-1, c, 2, 3)).reshape(cells.shape).permute(0, 3, 1, 4, 2, 5)
    return mixed.reshape(x.shape)[:, :, :h, :w]


def skip(x, down, mode):
    return x + F.interpolate(down(x), x.shape[2:], mode=mode)


def sized(rng, c, h, w):
    mode, table = rng.choice(["nearest", "bilinear"]), nn.Embedding(2000, c)
    return rng.choice(
        [
            Net(attention, nn.Linear(c, c)),
            Net(in_windows, nn.Conv2d(c, c, 3, padding=1)),
            Net(lambda x, down: skip(x, down, mode), nn.Conv2d(c, c, 3, 2, 1)),
            Net(lambda x, table: x + table(torch.arange(x.shape[3])).T[:, None], table),
            Net(lambda x, table: x * table.weight[: x.shape[2]].T[:, :, None], table),
        ]
    )


def movement(rng, c, h, w):
    axis, groups, pads = rng.randint(1, 3), divisor(rng, c), [rng.randint(-1, 2) for _ in range(4)]
    scale, mode = rng.choice([0.5, 1.5, 2]), rng.choice(["nearest", "bilinear", "bicubic"])
    return Net(
        rng.choice(
            [
                lambda x: x.transpose(2, 3),
                lambda x: x.flip(axis),
                lambda x: x.softmax(axis),
                lambda x: x.cumsum(axis) / x.shape[axis],
                lambda x: shuffle(x, groups),
                lambda x: x.flatten(2).unsqueeze(2),
                lambda x: x[:, :, ::2, 1:],
                lambda x: x[:, :, -3:, :-1],
                lambda x: x[:, :, : x.shape[2] // 2 + 1],
                lambda x: x - x[:, :, -1, None],
                lambda x: x.roll(1, 3),
                lambda x: x.repeat(1, 1, 2, 1),
                lambda x: torch.cat([x, x.amax(axis, keepdim=True).expand_as(x)], axis),
                lambda x: torch.cat([x, x.new_ones(1, 1, *x.shape[2:])], 1),
                lambda x: x * torch.arange(x.shape[3]).float().cos(),
                lambda x: x * (x.argmax(2, keepdim=True) < x.shape[2] // 2),
                lambda x: x.gather(3, x.argmax(3, keepdim=True)) + x,
                lambda x: F.pad(x, pads, value=0.25),
                lambda x: F.pixel_shuffle(x.repeat(1, 4, 1, 1), 2),
                lambda x: F.interpolate(x, scale_factor=scale, mode=mode),
                lambda x: F.interpolate(x, (7, x.shape[2]), mode=mode),
                lambda x: F.interpolate(x, scale_factor=scale, mode="bilinear", recompute_scale_factor=True),
            ]
        )
    )


def random_network(rng, smallest, largest):
    layers, length = [], rng.randint(2, 6)
    while len(layers) < length:
        make = rng.choice(
            [conv, conv, transposed, pool, norm, activation, branches, sized, sized, *[movement] * 3]
        )
        layer = with_statistics(make(rng, *smallest.shape[1:])).eval()
        try:
            small, large = layer(smallest), layer(largest)
        except (RuntimeError, ValueError, IndexError):  # It does not fit these shapes.
            continue
        if min(small.shape[2:]) > 0 and small.shape[1] == large.shape[1] > 0 and large.numel() < 6000:
            layers.append(layer)
            smallest, largest = small, large
    return Net(*layers)


def traced(network, x):
    content = io.BytesIO()
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {2: "h", 3: "w"}}}
    torch.onnx.export(network.eval(), (x,), content, dynamo=False, opset_version=20, **axes)
    return onnx.load_from_string(content.getvalue())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(int(os.environ.get("QSHIP_RANDOM_NETWORKS", "32"))))
def test_random_network_at_varying_sizes(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    channels = rng.randint(1, 6)
    dims = {name: range(rng.randint(4, 6), rng.randint(10, 14), rng.choice([1, 1, 2])) for name in "hw"}
    choices = [[sizes[end] for sizes in dims.values()] for end in (-1, 0)]
    choices += [list(map(rng.choice, dims.values())) for _ in range(2)]
    samples = [torch.randn(1, channels, *choice) for choice in choices]
    with torch.no_grad():
        network = random_network(rng, samples[1], samples[0])
    model = traced(network, samples[0])
    for runtime in RUNTIMES:
        passes = OPTIMISATIONS if runtime in COMPILERS else TFLITE_PASSES
        graph, _ = lower(model, [(1, channels, "h", "w")], dims=dims, passes=passes)
        for x in samples:
            (expected,), (actual,) = torch_outputs(network, [x]), run_on(runtime, graph, [x])
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-4 * np.abs(expected).max(), err_msg=runtime)
