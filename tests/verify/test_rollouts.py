"""A stateful model is judged and calibrated step after step."""

import numpy as np
import pytest
import torch
from torch import nn

from qship import CheckFailedError
from tests.export.conftest import run_tflite


class Leaky(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.kept, self.mix = kept, nn.Linear(4, 4)

    def forward(self, x, state):
        return self.kept * state + self.mix(x).sigmoid()


SHAPES = {"input_shapes": [(1, 4), (1, 4)]}


def blank_states():
    return [(torch.rand(600, 4) * 4 - 2, torch.zeros(600, 4))]


def test_drift_that_no_single_step_shows(ship, check):
    model, drifting = Leaky(1.0), Leaky(1.00005)
    drifting.load_state_dict(model.state_dict())
    path = ship(drifting, **SHAPES).path
    assert check(model, path, states=["none"], **SHAPES).passed
    [result] = check(model, path, runtimes=["litert"], **SHAPES).results
    assert result.reason.startswith("on rollouts of 64 steps")


def test_calibration_sees_the_states_that_the_model_reaches(ship):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.leaky, self.read = Leaky(0.95), nn.Linear(4, 1)

        def forward(self, x, hidden):
            return self.read(hidden), self.leaky(x, hidden)

    model = Counter()
    content = ship(
        model, precision="int16x8", io_type="float32", inputs=blank_states(), strict=True
    ).path.read_bytes()
    theirs, ours = torch.zeros(1, 4), np.zeros((1, 4), np.float32)
    for x in torch.rand(100, 1, 4) * 4 - 2:
        (want, theirs), (got, ours) = model(x, theirs), run_tflite(content, [x.numpy(), ours])
    assert theirs.mean() > 5  # Far beyond any noise.
    assert abs(got.item() - want.item()) < 0.2


class Slow(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.kept, self.mix = kept, nn.Linear(4, 4)

    def forward(self, k, x):
        return {"k_out": self.kept * k + (1 - self.kept) * (self.mix(x) + 0.5).tanh()}


@pytest.mark.parametrize("inputs", [[x[::-1] for x in blank_states()], None])
def test_a_state_of_any_name_and_place_is_run_until_it_settles(ship, inputs):
    summary = ship(Slow(0.99), precision="int8-weights", inputs=inputs, strict=True, **SHAPES).summary
    steps = summary.split("rollouts of ")[1].split()[0]
    assert ("its own k" in summary, 600 < int(steps) < 1000) == (True, True)


def test_a_slow_state_that_rounding_stalls_is_refused(ship):
    with pytest.raises(CheckFailedError, match="on rollouts of"):
        ship(Slow(0.995), precision="int8-full", inputs=[x[::-1] for x in blank_states()])


def test_a_state_that_grows_for_ever_fits_no_range(ship, monkeypatch):
    monkeypatch.setattr("verify.stateful.MOST_ROUNDED_STEPS", 300)
    with pytest.raises(CheckFailedError, match="still grows after 300 steps"):
        ship(Leaky(1.0), precision="int16x8", inputs=blank_states())


@pytest.mark.parametrize("kept", [1, 0.8])
def test_the_input_of_a_residual_network_is_no_state(ship, kept):
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(4, 4)

        def forward(self, a, b):
            return 0.05 * self.mix(a) + kept * b

    inputs = [(torch.randn(600, 4), torch.randn(600, 4))]
    assert "rollouts" not in ship(Sum(), precision="int8", inputs=inputs, strict=True).summary
