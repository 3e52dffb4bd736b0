"""Random networks with loops and branches, on TFLite, in WebAssembly, and in C under the sanitisers.

QSHIP_RANDOM_NETWORKS=200 runs more of them.
"""

import functools
import os
import random

import numpy as np
import pytest
import torch

from export.passes import OPTIMISATIONS
from qship.loading.plain_cond import plain_cond
from tests.capture.direct import capture, run_onnx
from tests.compiled.support import Case, assert_all_right
from tests.export.networks import Net, with_statistics
from tests.export.test_random_networks import activation, conv, linear, movement, norm, recurrent
from tests.lowering.direct import check, lowered, onnx_model, torch_outputs
from tests.lowering.test_control import CONSTANTS, LOOPS, X, on_onnxruntime

SEEDS = range(int(os.environ.get("QSHIP_RANDOM_NETWORKS", "7")))
SCALES = (1, 1, 1, 1, 5, 0.1)


def fitting(rng, makers, xs, keeps_shape=False):
    while True:
        layer = with_statistics(rng.choice(makers)(rng, *xs[0].shape[1:])).eval()
        try:
            ys = list(map(layer, xs))
        except (RuntimeError, ValueError):  # It does not fit this shape.
            continue
        is_fit = ys[0].shape == xs[0].shape if keeps_shape else 0 < ys[0].numel() < 500
        if is_fit and all(y.isfinite().all() for y in ys):
            return layer


def branch(rng, xs, may_nest=True):
    """Its threshold lies in the widest gap between the samples, so that they take both sides for sure."""
    measure = rng.choice([torch.mean, torch.amax, lambda x: x.flatten()[0], lambda x: x.square().sum()])
    values = sorted(float(measure(x)) for x in xs)
    place = int(np.diff(values).argmax())
    edge = (values[place] + values[place + 1]) / 2 + (values[0] > values[-1] - 1e-3)
    one, other = (fitting(rng, [conv, linear, norm, activation], xs, keeps_shape=True) for _ in range(2))
    if may_nest and rng.random() < 0.3:
        other = branch(rng, xs, may_nest=False)
    forms = [
        lambda x, a, b: a(x) if measure(x) > edge else b(x),
        lambda x, a, b: x if measure(x).item() <= edge else a(b(x)),
        lambda x, a, b: torch.cond(measure(x) > edge, a, b, (x,)),
        lambda x, a, b: a(x) * (measure(x) - edge).sqrt() if measure(x) > edge else b(x),
    ]
    return Net(rng.choice(forms), one, other).eval()


@functools.cache
@torch.no_grad()
def random_case(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = 1, *(rng.randint(2, 6) for _ in range(3))
    xs = inputs = [torch.randn(shape) * scale for scale in SCALES]
    kinds, layers = ["branch", "loop", *rng.choices(["branch", "loop", "plain", "plain"], k=2)], []
    for kind in rng.sample(kinds, len(kinds)):
        makers = [recurrent] if kind == "loop" else [conv, movement, activation]
        layers.append(branch(rng, xs) if kind == "branch" else fitting(rng, makers, xs))
        with plain_cond():
            xs = list(map(layers[-1], xs))
    network = Net(*layers)
    with plain_cond():
        expected = [torch_outputs(network, [x]) for x in inputs]
    return capture(network, inputs[0]), inputs, expected


@pytest.mark.parametrize("seed", SEEDS)
def test_on_onnxruntime_and_litert(seed):
    file, inputs, expected = random_case(seed)
    for place, (x, wanted) in enumerate(zip(inputs, expected, strict=True)):
        limits = {"rtol": 1e-4, "atol": 1e-4 * np.abs(wanted[0]).max()}
        np.testing.assert_allclose(run_onnx(file, x), wanted, **limits)
        check(file.onnx, [x], wanted, ["litert"], most_unrolled=64 if place == 0 else 1, **limits)


@pytest.mark.parametrize("target", ["wasm", "gcc"])
def test_compiled(target):
    cases = []

    def add(name, model, inputs, expected):
        graph = lowered(model, inputs[:1], OPTIMISATIONS, most_unrolled=1)
        stacks = [np.stack(outputs) for outputs in zip(*expected, strict=True)]
        cases.append(Case(name, graph, [np.stack(inputs)], stacks, 1e-4))

    for seed in SEEDS:
        file, inputs, expected = random_case(seed)
        add(f"network {seed}", file.onnx, inputs, expected)
    for name, (_, body) in LOOPS.items():
        model, inputs = onnx_model(body, X, **CONSTANTS), [X * np.float32(x) for x in (1, -1, 20, 0.02, 2, 0)]
        add(name, model, inputs, [on_onnxruntime(model, x) for x in inputs])
    assert_all_right(target, cases)
