"""Awkward steps planted in random networks: each file is right on unseen inputs, refused, or warned of.

QSHIP_PLANTED_NETWORKS=1000 runs the long version, and `pytest -s` shows the counts.
"""

import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from qship.runtimes.in_process import LoadedFile
from tests.export.networks import Net, resnet18
from tests.export.test_random_networks import random_network

WIDTH = 16


@dataclass
class Plant:
    step: object  # From the input to WIDTH features.
    real: object  # From a count to that many real inputs.
    options: dict = field(default_factory=dict)
    gains: object = 1.0  # Of the outputs.


def floats(rng):
    mean, deviation = rng.choice([(0, 1), (0.5, 0.3), (128, 70), (-10, 9), (0, 300), (0, 1e-3), (40, 2)])
    return lambda count: mean + deviation * torch.randn(count, WIDTH)


def any_floats(rng):
    draws = [floats(rng) for _ in range(4)]
    return lambda count: torch.cat([draw(count // 4) for draw in draws])


def frozen_branch(rng):
    measure = rng.choice([torch.max, torch.mean, torch.sum, lambda x: -x.min(), lambda x: x.abs().max()])
    edge = rng.choice([0, 3, 10, 77.5, 1000])
    return Plant(lambda x: x / 255 if measure(x) > edge else x, any_floats(rng))


def frozen_number(rng):
    steps = [
        lambda x: x / max(1.0, x.abs().max().item() / 20),
        lambda x: x * (1 + int(x.max() / 50)),
        lambda x: x - min(float(x.mean()), -30),
        lambda x: x + torch.tensor(x.tolist()).clamp(min=9),
    ]
    return Plant(rng.choice(steps), any_floats(rng))


def alias_write(rng):
    view = rng.choice(
        [lambda y: y.view(-1, 2, 8), lambda y: y.t(), lambda y: y.chunk(2, 1)[1], lambda y: y.narrow(1, 3, 5)]
    )
    bound = rng.choice([5, 10, 200])

    def step(x):
        y = x * 1
        view(y).clamp_(-bound, bound)
        return y

    return Plant(step, any_floats(rng))


def harmless_check(rng):
    def step(x):
        assert not x.isnan().any()
        return x.clamp(max=bound)

    bound = rng.choice([6, 255, 1e5])
    return Plant(step, any_floats(rng))


def negative_integers(rng):
    n = rng.choice([2, 7, -3, 100])
    divide = rng.choice(
        [lambda t: t // n, lambda t: t % n, lambda t: t.fmod(n), lambda t: t.div(n, rounding_mode="trunc")]
    )
    return Plant(lambda t: divide(t).float(), lambda count: torch.randint(-500, 500, (count, WIDTH)))


def wide_integers(rng):
    n = rng.choice([97, 1000])
    mix = rng.choice([lambda t: t, lambda t: t // 3, lambda t: t * 31 + 7, lambda t: t[:, :1] * t])
    return Plant(
        Net(lambda t, table: table(mix(t) % n).flatten(1), nn.Embedding(n, 8)),
        lambda count: torch.randint(0, 2**31 - 1, (count, 2)),
    )


def stable_function(rng):
    steps = [
        F.logsigmoid,
        lambda x: F.softplus(x.clamp(min=-60)).log(),
        lambda x: (x.abs() * 1e-6).log1p() * 1e6,
        lambda x: (x.clamp(-50, 50) * 1e-6).expm1() * 1e6,
        lambda x: torch.logaddexp(x, -x),
        lambda x: x.log_softmax(1),
        lambda x: (10 ** x.round().clamp(0, 6)).long().float() % 7,
    ]
    return Plant(rng.choice(steps), any_floats(rng))


def small_weights(rng):
    size, layer = rng.choice([1e5, 1e7, 1e9]), nn.Linear(WIDTH, WIDTH)
    layer.weight.data /= size
    return Plant(layer, lambda count: size * torch.randn(count, WIDTH), {"precision": "fp16"})


def in_int8(rng, real, chance_of_inputs):
    options = {"precision": rng.choice(["int8", "int8", "int8-weights"])}
    return options | (
        {"inputs": {"x": real(rng.choice([20, 600, 600]))}} if rng.random() < chance_of_inputs else {}
    )


def scaled_int8(rng):
    real = floats(rng)
    size = float(real(8).abs().mean())
    return Plant(lambda x: x / size, real, in_int8(rng, real, 0.5))


def uneven_columns(rng):
    real = floats(rng)
    gains = torch.tensor([rng.choice([1, 30, 500]) for _ in range(4)])
    return Plant(lambda x: x, real, in_int8(rng, real, 1), gains)


def one_hot_int8(rng):
    def real(count):
        return torch.randint(0, WIDTH, (count,))

    return Plant(lambda state: F.one_hot(state, WIDTH).float(), real, in_int8(rng, real, 0))


def shaped_like_a_board(rng):
    def real(count):
        return 20 * torch.randn(count, 6, 7)

    options = in_int8(rng, real, 0.5) if rng.random() < 0.7 else {}
    return Plant(Net(nn.Flatten(), nn.Linear(42, WIDTH)), real, options, torch.ones(7))


KINDS = [
    frozen_branch,
    frozen_number,
    alias_write,
    harmless_check,
    negative_integers,
    wide_integers,
    stable_function,
    small_weights,
    scaled_int8,
    uneven_columns,
    one_hot_int8,
    shaped_like_a_board,
]


def network_around(plant, rng):
    width, gains = rng.choice([8, 32]), torch.ones(4) if isinstance(plant.gains, float) else plant.gains
    body = [nn.Linear(WIDTH, width), rng.choice([nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.ELU])()]
    if rng.random() < 0.4:
        body = [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, width // 4, 3), nn.ReLU(), nn.Flatten()]
    last = nn.Linear(width, len(gains))
    last.weight.data *= gains[:, None]
    last.bias.data *= gains
    return Net(plant.step if isinstance(plant.step, nn.Module) else Net(plant.step), *body, last).eval()


def is_right(path, network, x, precision):
    """By a measure that owes nothing to the gate."""
    with torch.no_grad():
        want = np.concatenate([network(row[None].clone()).numpy() for row in x])
    [got] = LoadedFile(ModelFile.read(path)).run([x.numpy()])
    error = np.abs(got - want)
    if precision.startswith("int8"):
        keeps_columns = (error.mean(axis=0) <= 0.4 * np.sqrt((want**2).mean(axis=0))).all()
        return keeps_columns and (got.argmax(axis=1) == want.argmax(axis=1)).mean() >= 0.8
    return (error <= (0.03 if precision == "fp16" else 1e-3) * np.abs(want).max(axis=1, keepdims=True)).all()


@pytest.mark.timeout(0)
def test_no_file_is_wrong_in_silence(ship):
    outcomes, wrong = defaultdict(Counter), []
    for seed in range(int(os.environ.get("QSHIP_PLANTED_NETWORKS", "36"))):
        rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
        torch.manual_seed(seed)
        plant = kind(rng)
        network, x = network_around(plant, rng), plant.real(128)
        described = {"input_shapes": [(1, *x.shape[1:])], "input_types": [x.numpy().dtype.name]}
        try:
            exported = ship(network, **described, **plant.options)
        except (CheckFailedError, BadInputError):
            outcome = "refused"
        else:
            precision = plant.options.get("precision", "fp32")
            outcome = (
                "warned"
                if exported.warnings
                else "right"
                if is_right(exported.path, network, x, precision)
                else "WRONG"
            )
        outcomes[kind.__name__][outcome] += 1
        wrong += [(seed, kind.__name__)] * (outcome == "WRONG")
    print(
        *(f"{name}: {dict(counts)}" for name, counts in outcomes.items()),
        sum(outcomes.values(), Counter()),
        sep="\n",
    )
    assert wrong == []
    # Refusing everything would pass the above.
    for kind in (
        alias_write,
        harmless_check,
        negative_integers,
        stable_function,
        small_weights,
        one_hot_int8,
    ):
        assert set(outcomes[kind.__name__]) == {"right"}, kind.__name__


def is_constant(network, shape):
    """As when a norm follows a global pooling. No samples prove anything of such a network."""
    with torch.no_grad():
        first, second = (network.eval()(10 * torch.randn(shape)) for _ in range(2))
    return torch.allclose(first, second, rtol=0, atol=1e-3 * float(first.abs().max()))


@pytest.mark.parametrize("seed", range(int(os.environ.get("QSHIP_QUIET_NETWORKS", "12"))))
def test_a_random_network_raises_no_alarm(ship, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = (1, *rng.sample(range(2, 10), 3))
    network = random_network(rng, torch.randn(shape))
    while is_constant(network, shape):
        network = random_network(rng, torch.randn(shape))
    assert ship(network, input_shapes=[shape]).warnings == []


def transformer():
    return Net(
        nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True), 2)
    )


@pytest.mark.parametrize(("build", "shape"), [(transformer, (1, 10, 32)), (resnet18, (1, 3, 64, 64))])
def test_a_usual_network_raises_no_alarm(ship, build, shape):
    assert ship(build(), input_shapes=[shape]).warnings == []
