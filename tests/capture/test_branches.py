"""A branch is frozen only where a stated range rules its other side out, or where both sides agree."""

import statistics
import types

import numpy as np
import pytest
import torch
from torch import nn

from export.capture.attempts import MixesSamplesError
from qship import CheckFailedError
from tests.capture.direct import assert_right, capture, op_types, run_onnx, run_torch
from tests.export.networks import Net

X = torch.zeros(1, 8)
NOISE = torch.randn(40, 8, generator=torch.Generator().manual_seed(0))
LIMITS = types.SimpleNamespace(low=41.25, high=41.5)


def is_large(x):
    return x.max() > 50


def checks_and_then_branches(x):
    if is_large(x):
        print("large")
    return -x if is_large(x) else x


def hides_behind_a_harmless_branch(x):
    if x.max() > 2:
        return -x if (x[0, 0] * 7 - x[0, 1]).sin() == 0.123 else x + 0
    return x


def branches_in_the_last_round(x):
    for step in range(5):
        if x.max() > 50 and step == 4:
            x = -x
    return x


RARE = {
    "nan": lambda x: torch.zeros_like(x) if x.isnan().any() else x,
    "infinite": lambda x: x.isfinite().float() if not x.isfinite().all() else x,
    "six sigma": lambda x: x / 2 if x.abs().max() > 6 else x,
    "no probe takes it": lambda x: -x if (x[0, 0] * 7 - x[0, 1]).sin() == 0.123 else x,
    "a narrow window": lambda x: -x if LIMITS.low < x.max().item() < LIMITS.high else x,
    "small beside large": lambda x: torch.cat([x * 0 + 1e7, x * 0 + (1 if x.max() > 9 else 2), x.tanh()], 1),
} | {
    each.__name__: each
    for each in (checks_and_then_branches, hides_behind_a_harmless_branch, branches_in_the_last_round)
}


@pytest.mark.parametrize("name", RARE)
def test_samples_that_never_take_a_branch_do_not_rule_it_out(name):
    module = Net(RARE[name])
    captured = capture(module, X, allowed=NOISE)
    assert "If" in op_types(captured)
    for x in (NOISE[:1], NOISE[:1] * 99, X + 41.3, X + 3, NOISE[:1].log(), 1 / NOISE[:1].relu()):
        np.testing.assert_allclose(run_onnx(captured, x), run_torch(module, x), 1e-6)


def test_a_branch_that_tracing_skips_is_refused():
    module = Net(lambda x: -x if not torch.jit.is_tracing() and x.max() > 50 else x)
    with pytest.raises(CheckFailedError, match=r"(?s)froze .*test_branches.py, line.*--input-range"):
        capture(module, X, allowed=NOISE)


def guards_a_layer(x, fc, norm):
    hidden = norm(fc(x)).relu()
    return hidden * 0 if hidden.isnan().any() else hidden


RULED_OUT = {name: Net(RARE[name]) for name in ("nan", "infinite", "six sigma", "a narrow window")} | {
    "pixels": Net(lambda x: x / 255 if x.max() > 1 else x),
    "always": Net(lambda x: x * 3 if (x * 2 + 1).sum() >= 8 else x),
    "after a layer": Net(guards_a_layer, nn.Linear(8, 8), nn.LayerNorm(8)),
}


@pytest.mark.parametrize("name", RULED_OUT)
def test_a_stated_range_rules_a_branch_out(name):
    captured = capture(RULED_OUT[name], X, ranges=[(0, 1)])
    assert "If" not in op_types(captured)
    assert_right(captured, RULED_OUT[name], NOISE[:1].sigmoid())


def changes_a_part(x):
    y = x * 1
    y[:, 2:].mul_(9)
    return -x if y[0, 2] - y[0, 3] == 8.125 else x


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: -x if x.sum() > 7.9 else x,
        lambda x: -x if (x - 0.3).abs().max() < 1e-4 else x,
        lambda x: -x if (x == 0.7).any() else x,
        lambda x: -x if (1 / (x - 0.37)).min() < -1e5 else x,
        lambda x: -x if (x / x).isnan().any() else x,
        changes_a_part,
    ],
)
def test_a_range_does_not_rule_out_what_lies_within_it(forward):
    assert "If" in op_types(capture(Net(forward), X, ranges=[(0, 1)]))


def test_a_range_does_not_bound_a_sum_over_the_batch():
    with pytest.raises(MixesSamplesError, match=r"test_branches.py, line"):
        capture(Net(lambda x: -x if x.sum() > 100 else x), X, ranges=[(0, 1)], batch=None)


def test_a_range_chooses_the_side():
    module = Net(lambda x: x / 255 if x.max() > 10 else x)
    assert_right(capture(module, X, ranges=[(50, 250)]), module, X + 99)


def test_the_side_that_mends_nan_suits_every_input():
    module = Net(lambda x, fc: fc(x.nan_to_num() if x.isnan().any() else x), nn.Linear(8, 3))
    captured = capture(module, X, allowed=NOISE)
    assert_right(captured, module, NOISE[:1])
    assert_right(captured, module, NOISE[:1].log())


class SkipsAFullMask(nn.Module):
    def __init__(self, is_full):
        super().__init__()
        self.table, self.is_full = nn.Embedding(20, 8), is_full

    def forward(self, ids, mask):
        x = self.table(ids)
        for _ in range(3):
            allowed = None if self.is_full(mask) else mask.bool()[:, None]
            x = nn.functional.scaled_dot_product_attention(x, x, x, allowed)
        return x


@pytest.mark.parametrize(
    "is_full", [lambda mask: mask.all(), lambda mask: not torch.jit.is_tracing() and 0 not in mask]
)
def test_a_short_cut_for_a_full_mask_is_harmless(is_full):
    module, ids = SkipsAFullMask(is_full), torch.arange(6)[None]
    captured = capture(module, ids, ids)
    for length in (6, 2):
        assert_right(captured, module, ids + 3, (ids < length).long())


def test_a_branch_in_a_library_is_named_before_its_caller():
    module = Net(lambda x: x * statistics.median(x[0] + x.mean()))
    with pytest.raises(
        CheckFailedError, match=r"statistics.py, line \d+: .*sorted.*\n  called from .*test_br"
    ):
        capture(module, X)
