"""What an output is for, and how its user would judge a file. Nothing here comes from the gate.

A task makes its part of an output from standardised features of the shape (samples, channels, positions).
Its grade is GOOD if nobody would object to the file, WRONG if anybody would, and FAIR between those.
"""

import numpy as np
import torch

WRONG, FAIR, GOOD = 0, 1, 2
EVIDENT = 30  # Cases of a class among the fresh samples. With fewer, the judge cannot call it lost.


def graded(loss, good, wrong):
    return GOOD if loss <= good else FAIR if loss <= wrong else WRONG


def overlap_grade(want, got):
    """Of boolean arrays."""
    if not want.any() and not got.any():
        return GOOD
    grade = graded(1 - 2 * (want & got).sum() / (want.sum() + got.sum()), 0.1, 0.6)
    return grade if max(want.sum(), got.sum()) >= EVIDENT else max(grade, FAIR)


def label_grade(want, got):
    each = [overlap_grade(want == label, got == label) for label in np.union1d(want, got)]
    return min(graded((want != got).mean(), 0.05, 0.25), *each)


def relative_errors(want, got):
    """For each channel, the error over the deviation from sample to sample."""
    return np.sqrt(((got - want) ** 2).mean(axis=(0, 2)) / want.var(axis=0).mean(axis=1))


class Quantities:
    """Measurements in their own units, perhaps far from zero or on a fixed template."""

    joins = True

    def __init__(self, rng, positions):
        self.channels, self.scale = rng.choice([1, 1, 2, 3, 4]), rng.choice([1e-3, 0.1, 1, 1, 10, 100])
        shape = rng.choice([(1, 1), (self.channels, 1), (self.channels, positions)])
        self.offset = self.scale * rng.choice([0, 0, 2, 10, 100, 1000]) * (0.5 + torch.rand(shape))

    def __call__(self, z):
        return z * self.scale + self.offset

    def grade(self, want, got):
        usual = np.arange(len(want)) % 100 > 0  # Outliers would hide the error on the other samples.
        return graded(max(relative_errors(want[x], got[x]).max() for x in (slice(None), usual)), 0.1, 0.5)


class Scores:
    """Probabilities that seldom fire, and sometimes a class that never does."""

    joins = True

    def __init__(self, rng, positions):
        self.channels, self.gain = rng.choice([1, 2, 4]), rng.choice([3, 8])
        edges = [1.5, 2] if positions == 1 else [1.5, 2, 2.5, 3]
        self.edges = torch.tensor([[rng.choice(edges + [30] * (at > 0))] for at in range(self.channels)])

    def __call__(self, z):
        return (self.gain * (z - self.edges)).sigmoid()

    def grade(self, want, got):
        return min(overlap_grade(want[:, at] > 0.5, got[:, at] > 0.5) for at in range(self.channels))


class Peaks:
    """A map that rests at zero, with rare peaks of any height."""

    joins = True

    def __init__(self, rng, positions):
        self.channels, self.height = rng.choice([1, 2]), rng.choice([0.01, 1, 1, 50])
        self.edge = rng.choice([1.2, 1.6] if positions == 1 else [1.5, 2, 2.5])

    def __call__(self, z):
        return (z - self.edge).relu() * self.height

    def grade(self, want, got):
        found = (
            overlap_grade(*(x[:, at] > 0.2 * self.height for x in (want, got))) for at in range(self.channels)
        )
        with np.errstate(all="ignore"):  # Heights matter too, though a user could live with them.
            return min(*found, GOOD if (relative_errors(want, got) <= 0.1).all() else FAIR)


class Classes:
    """As logits, probabilities or labels. Some classes are rare."""

    joins = False

    def __init__(self, rng, positions):
        self.channels, self.form = rng.choice([2, 3, 5, 10]), rng.choice(["logits", "softmax", "argmax"])
        self.priors = torch.tensor(
            [[0.0]] + [[rng.choice([0, 0, -1.5, -2.5])] for _ in range(self.channels - 1)]
        )

    def __call__(self, z):
        logits = 3 * (z + self.priors)
        return {"logits": logits, "softmax": logits.softmax(1), "argmax": logits.argmax(1, True)}[self.form]

    def grade(self, want, got):
        return label_grade(*(x if self.form == "argmax" else x.argmax(1) for x in (want, got)))


class Alarms:
    joins = False

    def __init__(self, rng, positions):
        self.channels = rng.choice([1, 1, 3])
        self.edge = rng.choice([1.5, 2] if positions == 1 else [2, 2.5, 3])

    def __call__(self, z):
        return z > self.edge

    def grade(self, want, got):
        each = [overlap_grade(want[:, at] > 0, got[:, at] > 0) for at in range(self.channels)]
        return min(*each, GOOD if want.sum() >= EVIDENT else FAIR)  # Silence does not show that it works.


class Embedding:
    joins = False

    def __init__(self, rng, positions):
        self.channels, self.is_normalised = rng.choice([32, 96]), rng.random() < 0.5

    def __call__(self, z):
        return z / (z * z).sum(1, True).sqrt() if self.is_normalised else z

    def grade(self, want, got):
        lengths = np.linalg.norm(want, axis=1) * np.linalg.norm(got, axis=1) + 1e-30
        return graded(1 - ((want * got).sum(axis=1) / lengths).mean(), 0.005, 0.1)
