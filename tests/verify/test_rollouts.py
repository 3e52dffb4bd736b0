"""A stateful model is judged and calibrated step after step."""

import numpy as np
import torch
from torch import nn

from tests.export.conftest import run_tflite


class Leaky(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.kept, self.mix = kept, nn.Linear(4, 4)

    def forward(self, x, state):
        return self.kept * state + self.mix(x).sigmoid()


SHAPES = {"input_shapes": [(1, 4), (1, 4)]}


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
        model, precision="int8", input_ranges=[(-2, 2), (-np.inf, np.inf)], strict=True, **SHAPES
    ).path.read_bytes()
    theirs, ours = torch.zeros(1, 4), np.zeros((1, 4), np.float32)
    for x in torch.rand(100, 1, 4) * 4 - 2:
        (want, theirs), (got, ours) = model(x, theirs), run_tflite(content, [x.numpy(), ours])
    assert theirs.mean() > 5  # Far beyond any noise.
    assert abs(got.item() - want.item()) < 0.2
