"""Networks whose outputs join several tasks in a random layout, and networks with a state."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.verify.planted import tasks

FRESH = 3000


@dataclass
class Case:
    network: nn.Module
    options: dict
    grade: object  # From a function that runs the file on a batch, to the grade of that file.


class Data:
    """Clusters of any offset and size, perhaps with rare outliers."""

    def __init__(self, rng, shape):
        self.shape, self.outliers = shape, rng.choice([0, 0, 0, 10, 300])
        self.mean, self.size = rng.choice([(0, 1), (0, 1), (0.5, 0.2), (128, 60), (40, 2), (0, 1e-3)])
        self.centres = rng.choice([0, 1, 3]) * torch.randn(rng.choice([2, 4]), *shape)

    def draw(self, count, outliers=True):
        clusters = torch.randint(len(self.centres), (count,))
        x = self.centres[clusters] + torch.randn(count, *self.shape)
        if outliers and self.outliers:  # One sample in a hundred, so that every loader holds some.
            x.view(count, -1)[::100, 0] = self.outliers * torch.randn(len(x[::100])).sign()
        return self.mean + self.size * x, clusters

    def loader(self, rng):
        order = rng.choice(["any", "any", "sorted", "alternating", "long"])
        count = 24_000 if order == "long" and len(self.shape) == 1 else rng.choice([200, 600, 1500])
        x, clusters = self.draw(count)
        if order == "any":
            return {"x": x}
        x = x[clusters.argsort(stable=True)]
        if order == "alternating":
            x = x.reshape(2, -1, *self.shape).transpose(0, 1).flatten(0, 1)
        return rng.choice([lambda: iter(x.split(500)), DataLoader(TensorDataset(x), batch_size=100)])


class Layout:
    """From (samples, channels, positions) to any rank and order of axes, and back."""

    def __init__(self, rng, grid):
        self.grid, self.order = grid, (0, *rng.sample(range(1, len(grid) + 2), len(grid) + 1))
        self.is_flat = rng.random() < 0.15

    def __call__(self, y):
        y = y.unflatten(2, self.grid) if self.grid else y[:, :, 0]
        return y.permute(self.order).flatten(1) if self.is_flat else y.permute(self.order)

    def undo(self, y):
        sizes = (len(y), -1, *self.grid)
        y = y.reshape([sizes[axis] for axis in self.order]).transpose(np.argsort(self.order))
        return y.reshape(len(y), -1, math.prod(self.grid)).astype(np.float64)


class Joined(nn.Module):
    def __init__(self, rng, data, grid):
        super().__init__()
        is_picture, width, positions = len(data.shape) == 3, rng.choice([16, 32]), math.prod(grid)
        kinds = rng.choices(
            [tasks.Quantities] * 2 + [tasks.Scores, tasks.Peaks], k=rng.choice([0, 1, 2, 2, 3])
        )
        if not kinds or rng.random() < 0.2:
            kinds.append(
                rng.choice([tasks.Classes] * 3 + [tasks.Alarms] * 2 + [tasks.Embedding] * (positions < 9))
            )
        self.tasks = [kind(rng, positions) for kind in kinds]
        self.groups = [[x for x in self.tasks if x.joins], [x for x in self.tasks if not x.joins]]
        self.groups = [group for group in self.groups if group]
        self.layouts = [Layout(rng, grid) for _ in self.groups]

        def layer(inputs, outputs, size):
            return (
                nn.Conv2d(inputs, outputs, size, padding="same") if is_picture else nn.Linear(inputs, outputs)
            )

        self.mean, self.size, act = (
            data.mean,
            data.size,
            rng.choice([nn.ReLU, nn.ReLU, nn.LeakyReLU, nn.SiLU]),
        )
        self.body = nn.Sequential(layer(data.shape[0], width, 3), act(), layer(width, width, 1), act())
        self.heads = nn.ModuleList(
            layer(width, x.channels * (1 if is_picture else positions), 1) for x in self.tasks
        )
        with torch.no_grad():
            features = self.features(data.draw(500, outliers=False)[0])
            for head in self.heads:
                z = head(features).transpose(0, 1).flatten(1)
                head.weight /= z.std(1).reshape(-1, *[1] * (head.weight.ndim - 1))
                head.bias.copy_((head.bias - z.mean(1)) / z.std(1))

    def features(self, x):
        return self.body((x - self.mean) / self.size)

    def forward(self, x):
        features, positions = self.features(x), math.prod(self.layouts[0].grid)
        parts = {
            task: task(head(features).reshape(-1, task.channels, positions))
            for task, head in zip(self.tasks, self.heads, strict=True)
        }
        joined = [
            torch.cat([parts[x] for x in group], 1) if group[1:] else parts[group[0]] for group in self.groups
        ]
        return tuple(layout(y) for layout, y in zip(self.layouts, joined, strict=True))

    def grade(self, wanted, found):
        grades = []
        for group, layout, want, got in zip(self.groups, self.layouts, wanted, found, strict=True):
            ends = np.cumsum([task.channels for task in group])[:-1]
            parts = (np.split(layout.undo(y), ends, axis=1) for y in (want, got))
            grades += [task.grade(*pair) for task, *pair in zip(group, *parts, strict=True)]
        return min(grades)


def joined_outputs(rng, precision):
    if rng.random() < 0.35:
        grid = rng.choice([(6, 6), (8, 10), (12, 12)])
        data = Data(rng, (3, *grid))
    else:
        data, grid = Data(rng, (rng.choice([8, 24]),)), rng.choice([(), (), (5,), (20,), (3, 4), (2, 3, 4)])
    network, options = Joined(rng, data, grid).eval(), {"input_shapes": [(1, *data.shape)]}
    if precision not in ("fp32", "fp16", "int8-weights") or rng.random() < 0.6:
        options["inputs"] = data.loader(rng)
    x = data.draw(FRESH if len(data.shape) == 1 else FRESH // 3)[0]
    with torch.no_grad():
        wanted = [y.numpy() for y in network(x)]
    return Case(network, options, lambda run: network.grade(wanted, run([x.numpy()])))


class Remembering(nn.Module):
    """`forward` is set for each network, so that its arguments have any names and order."""

    def __init__(self, rng, width):
        super().__init__()
        self.kept, self.is_gated = rng.choice([0.5, 0.9, 0.9, 0.99, 0.99, 0.998]), rng.random() < 0.3
        self.mix, self.back, self.read = nn.Linear(6, width), nn.Linear(width, width), nn.Linear(width, 2)
        self.gives_reading = rng.random() < 0.7

    def step(self, x, state):
        news = self.mix(x) + self.back(state) / 2 if self.is_gated else self.mix(x)
        state = self.kept * state + (1 - self.kept) * news.tanh()
        return (self.read(state), state) if self.gives_reading else (state,)


def stateful(rng, precision):
    steps = [
        lambda self, x, state: self.step(x, state),
        lambda self, x, prev: self.step(x, prev),
        lambda self, k, x: self.step(x, k),
    ]
    width, at = rng.choice([4, 6, 12]), rng.randrange(len(steps))
    network = type("Stream", (Remembering,), {"forward": steps[at]})(rng, width).eval()

    def ordered(x, state):
        return [state, x] if at == 2 else [x, state]

    def signal(*counts):
        return 0.5 + torch.randn(*counts, 6)

    options = {"input_shapes": ordered((1, 6), (1, width))}
    if precision not in ("fp32", "fp16", "int8-weights") or rng.random() < 0.6:
        options["inputs"] = [tuple(ordered(signal(600), torch.zeros(600, width)))]
    drive = signal(max(200, int(6 / (1 - network.kept))), 4)

    def grade(run):
        theirs, ours, wanted, found = torch.zeros(4, width), np.zeros((4, width), np.float32), [], []
        for x in drive:
            with torch.no_grad():
                want, got = network.step(x, theirs), run(ordered(x.numpy(), ours))
            theirs, ours = want[-1], got[-1]
            wanted.append(want[0].numpy())
            found.append(got[0])
        late = (np.concatenate(y[len(y) // 2 :])[..., None] for y in (wanted, found))
        return tasks.graded(tasks.relative_errors(*late).max(), 0.1, 0.5)

    return Case(network, options, grade)
