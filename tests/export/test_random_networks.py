"""Random small networks convert correctly, with the optimising rewrites on and off.

QSHIP_RANDOM_NETWORKS=2000 runs the long version.
"""

import os
import random
import warnings

import pytest
import torch
from ai_edge_litert.interpreter import OpResolverType
from torch import nn
from torch.nn import functional as F

from export.backends.tflite.legalise import legalising
from export.backends.tflite.writer import write_tflite
from export.lowering import UnsupportedOpsError
from export.passes import OPTIMISATIONS
from tests.export.conftest import assert_same_as_torch
from tests.export.networks import ACTIVATIONS, Net, shuffle, with_statistics
from tests.lowering.direct import captured, lowered


def divisor(rng, number):
    return rng.choice([d for d in range(1, number + 1) if number % d == 0])


def conv(rng, c, h, w):
    groups, kernel = divisor(rng, c), (rng.randint(1, 4), rng.randint(1, 4))
    stride, padding = (rng.randint(1, 2), rng.randint(1, 3)), (rng.randint(0, 2), rng.randint(0, 2))
    if rng.random() < 0.25:
        stride, padding = 1, "same"
    mode = rng.choice(["zeros"] * 3 + ["reflect", "replicate", "circular"])
    return nn.Conv2d(
        c,
        groups * rng.randint(1, 4),
        kernel,
        stride,
        padding,
        rng.randint(1, 2),
        groups,
        rng.random() < 0.7,
        mode,
    )


def transposed(rng, c, h, w):
    groups, stride = divisor(rng, c), rng.randint(1, 2)
    return nn.ConvTranspose2d(
        c, groups * 2, rng.randint(1, 3), stride, rng.randint(0, 1), rng.randrange(stride), groups
    )


def pool(rng, c, h, w):
    kernel = rng.randint(2, 3)
    window = {
        "kernel_size": kernel,
        "stride": rng.randint(1, 3),
        "padding": rng.randint(0, 1),
        "ceil_mode": rng.random() < 0.5,
    }
    size = rng.randint(1, h), rng.randint(1, w)
    return rng.choice(
        [
            nn.MaxPool2d(**window),
            nn.AvgPool2d(**window, count_include_pad=rng.random() < 0.5),
            nn.AdaptiveAvgPool2d(size),
            nn.AdaptiveMaxPool2d(size),
        ]
    )


def norm(rng, c, h, w):
    # A wide epsilon, since normalising a nearly constant input magnifies float rounding without bound.
    return rng.choice(
        [
            nn.BatchNorm2d(c),
            nn.BatchNorm2d(c),
            nn.GroupNorm(divisor(rng, c), c, 0.1),
            nn.LayerNorm([h, w], 0.1),
        ]
    )


def activation(rng, c, h, w):
    return rng.choice([nn.ReLU, nn.ReLU6, lambda: nn.PReLU(c), rng.choice(ACTIVATIONS[:16])])()


def branches(rng, c, h, w):
    axis, side = rng.randint(1, 3), nn.Conv2d(c, c, 3, padding=1, groups=divisor(rng, c))
    join = rng.choice(
        [
            lambda x, f: x + f(x),
            lambda x, f: f(x).relu() - f(x),
            lambda x, f: torch.cat([f(x), x], axis).relu(),
            lambda x, f: x * f(x).mean(axis, keepdim=True).sigmoid(),
            lambda x, f: torch.maximum(f(x), x),
            lambda x, f: (y := f(x) + x).flatten(2).softmax(2).view_as(x) + y,
        ]
    )
    return Net(join, side)


def movement(rng, c, h, w):
    order, axis, groups = rng.sample([1, 2, 3], 3), rng.randint(1, 3), divisor(rng, c)
    pads = [rng.randint(-1, 2) for _ in range(4)]
    scale = torch.randn(rng.choice([(1,), (w,), (h, 1), (c, 1, 1)]))
    size, mode = (rng.randint(1, 9), rng.randint(1, 9)), rng.choice(["bilinear", "bicubic"])
    return Net(
        rng.choice(
            [
                lambda x: x.permute(0, *order),
                lambda x: x.flip(axis),
                lambda x: x.softmax(axis),
                lambda x: shuffle(x, groups),
                lambda x: x.reshape(-1, h, w, c),
                lambda x: x.reshape(-1, 1, c * h, w),
                lambda x: x.reshape(-1, c, 1, h * w),
                lambda x: x[:, ::2, 1:],
                lambda x: F.pad(x, pads, value=0.25),
                lambda x: x * scale + 1,
                lambda x: x - scale,
                lambda x: F.interpolate(x, size, mode=mode),
                lambda x: F.interpolate(x, scale_factor=2),
            ]
        )
    )


def linear(rng, c, h, w):
    return nn.Linear(w, rng.randint(1, 6))


def recurrent(rng, c, h, w):
    """Over the rows, each of which is one step."""
    kind, both = rng.choice([nn.LSTM, nn.GRU, nn.RNN]), rng.random() < 0.5
    layer = kind(c * w, rng.randint(1, 6), rng.randint(1, 2), batch_first=True, bidirectional=both)
    return Net(lambda x, rnn: rnn(x.transpose(1, 2).flatten(2))[0].unsqueeze(1), layer)


def random_network(rng, x):
    layers, length = [], rng.randint(2, 7)
    while len(layers) < length:
        make = rng.choice(
            [
                conv,
                conv,
                conv,
                transposed,
                pool,
                norm,
                activation,
                activation,
                branches,
                movement,
                movement,
                linear,
                recurrent,
            ]
        )
        layer = with_statistics(make(rng, *x.shape[1:])).eval()
        try:
            y = layer(x)
        except (RuntimeError, ValueError):  # It does not fit this shape.
            continue
        if 0 < y[0].numel() < 3000 and y.isfinite().all():
            layers.append(layer)
            x = y
    if rng.random() < 0.5:
        layers += [nn.Flatten(), nn.Linear(x[0].numel(), 5)]
    return Net(*layers)


def is_traced_wrongly(layer):
    """The tracer keeps a last window that starts in the padding, and so misjudges the sizes after it."""
    return getattr(layer, "ceil_mode", False)


@pytest.mark.parametrize("seed", range(int(os.environ.get("QSHIP_RANDOM_NETWORKS", "48"))))
def test_random_network(seed, record_property):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [1, *([rng.randint(3, 6)] * 3 if seed % 4 == 0 else rng.sample(range(1, 10), 3))]
    network = random_network(rng, torch.randn(shape))
    batch, native_groups = rng.choice([1, 1, 3, None]), rng.random() < 0.2
    x = torch.randn(batch or 2, *shape[1:])

    def check(exporter):
        model = captured(network, [x], exporter, batch)
        for optimisations in (OPTIMISATIONS, ()):
            graph = lowered(
                model, [x], (*legalising(native_groups), *optimisations), open_batch=batch is None
            )
            for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_REF):
                assert_same_as_torch(write_tflite(graph), network, [x], kernels)

    try:
        check("torchscript")
    except UnsupportedOpsError:
        # The command would go on to dynamo too. Only one known fault of the tracer may need that.
        if not any(map(is_traced_wrongly, network.modules())):
            raise
        record_property("exporter", "dynamo")
        warnings.warn(f"network {seed} needed the dynamo exporter", stacklevel=1)
        check("dynamo")
