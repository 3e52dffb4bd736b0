"""A user's Domain draws the samples and says which choices count."""

import numpy as np
import pytest
import torch
from torch import nn

from qship import BadInputError, CheckFailedError, Domain
from tests.export.networks import Net


class Shop(Domain):
    """Buy one of three goods, but only one that is in stock."""

    samples_name, choice_name = "shelves", "purchase"

    def samples(self, count, rng):
        return rng.integers(0, 4, (count, 3)).astype(np.float32)

    def legal(self, inputs):
        return next(iter(inputs.values())) > 0

    def show(self, inputs):
        return f"Stock: {next(iter(inputs.values())).astype(int).tolist()}"


def test_only_legal_choices_are_decisions(ship, check):
    layer = nn.Linear(3, 3)
    exported = ship(Net(layer), domain=Shop(), precision="int8", strict=True)
    assert "1,024 shelves" in exported.summary
    assert "same purchase on" in exported.summary

    sold_out_first = Net(lambda x, f: f(x) + 9 * (x == 0), layer)
    path = ship(sold_out_first, domain=Shop).path
    [result] = check(Net(layer), path, runtimes=["litert"], domain=Shop()).results
    assert (result.status, result.decisions.changed) == ("fail", 0)
    assert result.decisions.count < 512  # An empty shelf leaves no choice.
    assert result.diagnosis.worst_input.startswith("Stock: [")


def test_inputs_that_a_domain_leaves_out_are_searched(ship, check):
    class Levels:
        def samples(self, count, rng):
            return {"level": rng.random((count, 2))}

    class Gain(nn.Module):
        def __init__(self, most):
            super().__init__()
            self.most = most

        def forward(self, level, gain):
            return level.sqrt() * gain.clamp(max=self.most)

    options = {"domain": Levels(), "input_shapes": [(1, 2), (1, 1)]}
    report = check(Gain(torch.inf), ship(Gain(30), **options).path, runtimes=["litert"], **options)
    assert (report.status, report.coverage.reference_failed) == (1, 0)


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        ("chess", "no domain 'chess'"),
        ("connect4", "needs a board"),
        ("missing.py:Shop", "does not exist"),
        (object(), "none of the methods"),
        (type("Short", (Shop,), {"legal": lambda *_: [True]}), "one row for each sample"),
    ],
)
def test_a_domain_that_does_not_fit(ship, domain, message):
    with pytest.raises(BadInputError, match=message):
        ship(nn.Sequential(nn.Linear(3, 3)), domain=domain)


def test_a_domain_brings_its_own_measure(ship):
    class Price(Domain):
        """Only the first column is ever read."""

        measure_name = "share of right prices"

        def __init__(self, column):
            self.column = column

        def samples(self, count, rng):
            return rng.normal(size=(count, 3))

        def scores(self, inputs, outputs):
            return None

        def measure(self, inputs, expected, actual):
            want, got = (x["output"][:, self.column] for x in (expected, actual))
            return np.abs(got - want) < 0.2 * want.std()

    network = Net(lambda x, f: f(x) * torch.tensor([500, 0.01, 1]), nn.Linear(3, 3))
    assert "share of right prices 100.0%" in ship(network, domain=Price(0), precision="int8-full").summary
    with pytest.raises(CheckFailedError, match="the share of right prices is"):
        ship(network, domain=Price(1), precision="int8-full")
