"""PyTorch's networks, compiled. QSHIP_RANDOM_NETWORKS=1000 runs the long version."""

import functools
import os
import random

import pytest
import torch

from export.lowering import UnsupportedOpsError
from export.passes import OPTIMISATIONS
from tests.compiled.support import Case, assert_all_right
from tests.export.networks import CASES
from tests.export.test_networks import build
from tests.export.test_random_networks import random_network
from tests.lowering.direct import captured, lowered, torch_outputs

COUNT, TOGETHER = int(os.environ.get("QSHIP_RANDOM_NETWORKS", "36")), 50


def case_of(name, network, x):
    try:
        graph = lowered(captured(network, [x], "torchscript", len(x)), [x], OPTIMISATIONS)
    except UnsupportedOpsError:
        graph = lowered(captured(network, [x], "dynamo", len(x)), [x], OPTIMISATIONS)
    return Case(name, graph, [x.numpy()[None]], [y[None] for y in torch_outputs(network, [x])], 1e-4)


@functools.lru_cache(1)
def random_cases(first):
    cases = []
    for seed in range(first, min(first + TOGETHER, COUNT)):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        shape = [rng.choice([1, 1, 3]), rng.choice([1, 3, 4, 8, 12]), *rng.sample(range(1, 10), 2)]
        cases.append(
            case_of(f"seed {seed}", random_network(rng, torch.randn(1, *shape[1:])), torch.randn(shape))
        )
    return cases


@functools.cache
def named_cases():
    return [case_of(name, *build(name, 2, 4, 6, 7)) for name in CASES]


@pytest.mark.parametrize("target", ["sanitised", "wasm"])
@pytest.mark.parametrize("first", range(0, COUNT, TOGETHER))
def test_random_networks(first, target):
    compiler = ("gcc", "clang")[first // TOGETHER % 2]
    assert_all_right(compiler if target == "sanitised" else target, random_cases(first))


@pytest.mark.parametrize("target", ["clang", "wasm"])
def test_named_networks(target):
    assert_all_right(target, named_cases())
