"""Awkward steps, planted before a small network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from tests.export.networks import Net
from tests.verify.planted import tasks
from tests.verify.planted.layouts import Case

WIDTH = 16


@dataclass
class Plant:
    step: object  # From the input to WIDTH features.
    real: object  # From a count to that many real inputs.
    outputs: int = 4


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
    return Plant(layer, lambda count: size * torch.randn(count, WIDTH))


def shaped_like_a_board(rng):
    def real(count):
        return 20 * torch.randn(count, 6, 7)

    return Plant(Net(nn.Flatten(), nn.Linear(42, WIDTH)), real, outputs=7)


def one_hot(rng):
    return Plant(
        lambda state: F.one_hot(state, WIDTH).float(), lambda count: torch.randint(0, WIDTH, (count,))
    )


KINDS = [
    frozen_branch,
    frozen_number,
    alias_write,
    harmless_check,
    negative_integers,
    wide_integers,
    stable_function,
    small_weights,
    one_hot,
    shaped_like_a_board,
]


def awkward_step(rng, precision):
    plant, width = rng.choice(KINDS)(rng), rng.choice([8, 32])
    body = [nn.Linear(WIDTH, width), rng.choice([nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.ELU])()]
    if rng.random() < 0.4:
        body = [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, width // 4, 3), nn.ReLU(), nn.Flatten()]
    step = plant.step if isinstance(plant.step, nn.Module) else Net(plant.step)
    network, x = Net(step, *body, nn.Linear(width, plant.outputs)).eval(), plant.real(256)
    options = {"input_shapes": [(1, *x.shape[1:])], "input_types": [x.numpy().dtype.name]}
    if precision not in ("fp32", "fp16", "int8-weights"):
        options["inputs"] = {"x": plant.real(600)}

    def grade(run):
        with torch.no_grad():
            want = np.concatenate([network(row[None].clone()).numpy() for row in x]).astype(np.float64)
        [got] = run([x.numpy()])
        if precision in ("fp32", "fp16"):
            worst = (np.abs(got - want) / np.abs(want).max(axis=1, keepdims=True)).max()
            return tasks.graded(worst, *((1e-4, 1e-3) if precision == "fp32" else (0.01, 0.03)))
        # Its users may read the values, or take the highest.
        values = tasks.graded(tasks.relative_errors(want[..., None], got[..., None]).max(), 0.1, 0.5)
        return min(values, tasks.label_grade(want.argmax(1), got.argmax(1)))

    return Case(network, options, grade)
