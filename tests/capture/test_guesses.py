"""What tracing takes for granted is noticed with no help from the gate, and checks raise no alarm."""

import collections
import copy
import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from export.capture.attempts import EXPORTERS, load_exporter
from export.capture.survey import survey
from model.loading import adopt_network
from qship import CheckFailedError
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from tests.capture.direct import assert_right, capture, run_onnx
from tests.export.networks import CASES, Net

X = torch.zeros(1, 8)
PIXELS = torch.linspace(-40, 255, 8)[None]


def findings(module, shape=(1, 8)):
    module = module if isinstance(module, nn.Module) else Net(module)
    network = adopt_network(module, ModelOptions(input_shapes=[shape]), UserPackages())
    return survey(network, load_exporter("torchscript"), None)


def halves_until_small(x):
    while x.abs().max() > 1e5:
        x = x / 2
    return x


def two_flags(x):
    large, positive = bool(x.max() > 10), bool(x.min() > 5)
    return x / 255 if large and positive else x


def clips_in_numpy(x):
    y = x * 1
    np.clip(y.numpy(), -10, 10, out=y.numpy())
    return y


def loops_over_outliers(x):
    for _ in torch.nonzero(x > 1000):
        x = x / 2
    return x


def recovers(x):
    try:
        assert x.max() < 10
    except AssertionError:
        return x / 255
    return x


def counts_exactly(x):
    return -x if int(x.max()) == 4321 else x


def compares_a_list(x):
    shares = x[0].tolist()
    return -x if shares[0] > shares[1] else x


def reads_a_box(x):
    _, _, width, _ = [float(each) for each in x[0, :4]]
    return -x if width > 50 else x


BRANCHING = {
    "if": lambda x: x / 255 if x.max() > 10 else x,
    "far out": lambda x: x * 0 if x.max() > 3e7 else x,
    "tiny": lambda x: x * 1e9 if 0 < x.abs().max() < 1e-9 else x,
    "and": lambda x: x / 255 if x.max() > 10 and x.min() >= 0 else x,
    "item in a branch": lambda x: x / 255 if x.max().item() > 10 else x,
    "python max": lambda x: x / max(x.abs().max(), torch.tensor(20.0)),
    "equal": lambda x: x + 1 if torch.equal(x, torch.zeros_like(x)) else x,
    "allclose": lambda x: x + 1 if torch.allclose(x, x * 0) else x,
    "any": lambda x: -x if (x < -500).any() else x,
    "in": lambda x: x + 1 if -999 in x else x,
    "through a write": lambda x: x / 2 if torch.zeros(1, 8).add_(x).max() > 10 else x,
    "through an index": lambda x: x / 2 if torch.arange(2)[(x.max() > 10).long()] else x,
    "two flags": two_flags,
    "recovers": recovers,
}
FROZEN = {
    "float": lambda x: x / max(float(x.abs().max()), 100.0),
    "math": lambda x: x * math.tanh(x.sum()),
    "int": lambda x: x * int(x.max() > 1000),
    "text": lambda x: x * float(f"{x.max().clamp(min=777):.1f}"),
    "index": lambda x: x * (1.0, 2.0)[(x.max() > 50).long()],
    "numpy": lambda x: torch.from_numpy(np.clip(x.numpy(), 50, None)) + x,
    "asarray": lambda x: x / 255 if np.asarray(x).max() > 10 else x,
    "length of a selection": lambda x: x / 2 if len(x[x > 100]) else x,
    "size of a selection": lambda x: x / 2 if torch.nonzero(x > 100).numel() > 0 else x,
    "spread": lambda x: x / 255 if np.ptp(x.numpy()) > 10 else x,
    "argmax": lambda x: x * float(np.argmax(x.numpy()) + 1),
    "item in a set": lambda x: -x if x.max().long().item() in {101, 102} else x,
    "item as a key": lambda x: x * {3: 5.0}.get(x.argmax().item(), 2.0),
    "item is true": lambda x: x * (5 if (x.max() > 3).item() is True else 2),
    "a set on one side": lambda x: x if x.min() > -9 else (x * 2 if x.argmax().item() in {0, 1} else -x),
    "a size picks a number": lambda x: x / (255 if x[x > 100].numel() > 0 else 2),
    "a shape picks a number": lambda x: x / max(x[x > 100].shape[0], 1),
    "a list": compares_a_list,
    "a middle number": reads_a_box,
    "in a library": lambda x: x * collections.Counter([int(x.max() > 9)])[0],
} | {
    each.__name__: each for each in (halves_until_small, clips_in_numpy, loops_over_outliers, counts_exactly)
}


@pytest.mark.parametrize("name", BRANCHING)
def test_a_branch_is_right_on_both_sides(name):
    captured = capture(module := Net(BRANCHING[name]), X)
    for x in (X, X + 1, X + 1e-10, X + 20, X - 999, PIXELS, PIXELS * 1e6):
        assert_right(captured, module, x)


@pytest.mark.parametrize("name", FROZEN)
def test_a_frozen_value_is_refused_with_its_line(name):
    with pytest.raises(
        CheckFailedError, match=r"(?s)froze .*test_guesses.py, line \d+: \S.*sample with x from"
    ):
        capture(Net(FROZEN[name]), X)


def asserts(x):
    assert x.isfinite().all() and x.max().item() < 1e6, f"bad input {x.max()}"
    if x.min() < -1e6:
        raise ValueError("too small")
    return x * 2


def reports(x):
    if x.max() > 10:
        print("large:", x.mean().item(), x.tolist())
        warnings.warn("not normalised", stacklevel=1)
    if x.isnan().any():
        breakpoint()
    print(f"{float(x.sum()):.2f}", x.numpy().std())
    return x * 2


def needs_shares(x):
    assert torch.allclose(x.sum(1), torch.ones(1))
    return x.log()


HARMLESS = {
    "shapes": lambda x: x[:, : int(x.size(1)) // 2] * len(x) if x.shape[1] > 4 else x,
    "weights": Net(lambda x, fc: fc(x) / fc.weight.max().item() if fc.bias.sum() < 9 else x, nn.Linear(8, 2)),
    "validated distribution": lambda x: torch.distributions.Normal(x, x.exp()).log_prob(x * 2),
    "size as a number": lambda x: x * (x[x > 0.1].numel() // 2) + x[x > 0.1].shape[0],
    "zeros like": lambda x: x if torch.zeros_like(x).sum() == 0 else -x,
    "pruned in forward": Net(lambda x, fc: (fc.weight.data.clamp_(-0.1, 0.1), fc(x))[1], nn.Linear(8, 2)),
    "parts changed apart": lambda x: torch.mul(*(part.tanh_() for part in (x * 1).chunk(2, 1))),
} | {each.__name__: each for each in (asserts, reports, needs_shares)}


@pytest.mark.parametrize("name", HARMLESS)
def test_checks_and_constants_raise_no_alarm(name, capsys):
    module = HARMLESS[name] if isinstance(HARMLESS[name], nn.Module) else Net(HARMLESS[name])
    captured = capture(module, X)
    assert "dynamo" not in capsys.readouterr().err
    assert_right(captured, module, torch.rand(1, 8).softmax(1))


def test_ordinary_networks_show_nothing():
    for name, build in CASES.items():
        (module := build())(torch.randn(2, 4, 6, 7))
        found = findings(module, (1, 4, 6, 7))
        assert not found.wrong, name


def test_the_side_that_suits_every_input_is_traced():
    module = Net(lambda x: x.relu() if x.min() < 0 else x * 1)
    assert_right(capture(module, X), module, PIXELS)


def assigns_data(x):
    y = x * 1
    y.data = y.data.clamp(max=10)
    return y


def floors_in_place(x):
    y = x.long()
    y //= 7
    return y


COPIES = {
    "data": lambda x: x.data * 2,
    "tensor": lambda x: torch.tensor(x) * 2,
    "list of tensors": lambda x: torch.tensor([[x.max(), x[0, 0], 3]]),
    "new_tensor": lambda x: x.new_tensor([(x > 100).sum()]),
    "deepcopy": lambda x: copy.deepcopy(x) * 2,
    "in place on the input": lambda x: x.clamp_(-10, 10) * 2,
    "assigned data": assigns_data,
    "floors in place": floors_in_place,
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", COPIES)
def test_copies_follow_the_input(exporter, name):
    module = Net(COPIES[name])
    captured = capture(module, X, exporter=exporter)
    assert_right(captured, module, PIXELS)


def after(write):
    def forward(x):
        y = x * 1
        earlier = y[:, 2:]
        write(y)
        return y * 2, earlier * 2

    return forward


WRITES = {
    "view": lambda y: y.view(-1, 2, 4).clamp_(-10, 10),
    "reshape": lambda y: y.reshape(-1).relu_(),
    "chunk": lambda y: y.chunk(2, 1)[1].mul_(0.5),
    "split": lambda y: y.split(3, 1)[0].zero_(),
    "transpose": lambda y: y.t().clamp_(max=100),
    "narrow": lambda y: y.narrow(1, 5, 2).sub_(3),
    "slice": lambda y: y[:, 6:].clamp_(max=9),
    "detach": lambda y: y.detach().clamp_(max=9),
    "data": lambda y: y.data.clamp_(max=9),
    "out": lambda y: torch.clamp(y[:, :4], 0, 9, out=y[:, 4:]),
    "inplace flag": lambda y: nn.functional.relu6(y.unsqueeze(0), inplace=True),
    "the base of a view": lambda y: y.clamp_(max=9),
    "assignment to a view": lambda y: y.view(2, 4).__setitem__(1, 0),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_through_an_alias_is_noticed(name):
    assert "test_guesses.py, line" in findings(after(WRITES[name])).wrong.cause


def test_dynamo_takes_writes_through_aliases_beside_a_check():
    def forward(x):
        assert x.max() < 1e6
        x.view(2, 4)[0].clamp_(min=-20)
        return [after(write)(x) for write in WRITES.values()]

    captured = capture(module := Net(forward), X)
    assert_right(captured, module, PIXELS)
    with pytest.raises(CheckFailedError, match="loses a write"):
        capture(Net(after(WRITES["view"])), X, exporter="torchscript")


def test_a_short_cut_that_only_the_tracer_skips_is_not_frozen(exporter):
    module = Net(lambda x: x * 1 if not torch.jit.is_tracing() and x.min() >= 0 else x.relu() + (x < 0) * 2)
    assert_right(capture(module, X, exporter=exporter), module, PIXELS)


def test_dynamo_takes_an_item():
    module = Net(lambda x: x / max(1, 2) / x.abs().max().item())
    captured = capture(module, X)
    assert_right(captured, module, PIXELS)


class Keeps(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.calls, self.peak, self.last = step, 0, 1.0, None
        self.frames = collections.deque([X] * 3, 3)
        self.register_buffer("total", torch.zeros(1, 8))

    def forward(self, x):
        self.calls += 1
        return self.step(self, x)


def running_mean(self, x):
    return x - self.total.mul_(0.999).add_(x, alpha=0.001)


def hidden_state(self, x):
    self.last = x if self.last is None else (self.last + x).tanh()
    return self.last


def frame_stack(self, x):
    self.frames.append(x)
    return torch.cat(list(self.frames), 1)


def python_peak(self, x):
    self.peak = max(self.peak, x.max().item())
    return x / self.peak


@pytest.mark.parametrize("step", [python_peak, lambda self, x: x * self.calls])
def test_state_in_a_python_number_is_refused(step):
    with pytest.raises(CheckFailedError, match=r"keeps state .*\(in calls|self.peak = max"):
        capture(Keeps(step), X)


def remembers_for_show(self, x):
    self.last = x.relu()
    self.total += x
    return self.last


def scratch(self, x):
    self.total.copy_(x)
    return self.total * 2


def warns_once(self, x):
    if x.max() > 50 and self.last is None:
        self.last = "warned"
    return x * 2


@pytest.mark.parametrize("step", [remembers_for_show, scratch, warns_once])
def test_state_that_no_output_reads_is_harmless(step):
    captured = capture(Keeps(step), X)
    assert_right(captured, Keeps(step), PIXELS)


def counts_in_a_buffer(self, x):
    return torch.where(self.total.add_(1) > 5000, x * 2, x)


def fades_in(self, x):
    return x + 1e-12 * self.total.add_(x)


@pytest.mark.parametrize("step", [running_mean, hidden_state, frame_stack, counts_in_a_buffer, fades_in])
def test_state_in_a_tensor_becomes_an_input(step):
    assert len(capture(Keeps(step), X).signature.inputs) > 1


def test_a_peak_that_starts_above_the_usual_values_is_a_state():
    module = Keeps(lambda self, x: x / self.total.copy_(torch.maximum(self.total, x.abs())))
    module.total += 1
    y, peak = run_onnx(capture(module, X), X + 4, X + 8)
    assert (y == 0.5).all() and (peak == 8).all()


@pytest.mark.parametrize(
    "step",
    [
        lambda self, x: x * 2 if self.calls > 5000 else x,
        lambda self, x: x * 2 if self.calls % 1000 == 0 else x,
    ],
)
def test_state_that_shows_only_after_many_calls_is_refused(step):
    with pytest.raises(CheckFailedError, match="keeps state"):
        capture(Keeps(step), X)


def latches(self, x):
    y = x + self.total
    if x.abs().max() > 50:
        self.total.add_(1)
    return y


def latches_on_one_side(self, x):
    return latches(self, x * 2) if x.min() < -9 else x + self.total


def counts_overloads(self, x):
    if x.abs().max() > 50:
        self.peak += 1
    return -x if self.peak > 100 else x


@pytest.mark.parametrize("step", [latches, latches_on_one_side, counts_overloads])
def test_state_that_only_a_branch_writes_is_refused(step):
    with pytest.raises(CheckFailedError, match="keeps state"):
        capture(Keeps(step), X)


def test_looking_leaves_the_network_as_it_was():
    network = adopt_network(Keeps(python_peak), ModelOptions(input_shapes=[(1, 8)]), UserPackages())
    before = network.module.calls, network.module.peak
    assert survey(network, load_exporter(EXPORTERS[0]), None).wrong
    assert (network.module.calls, network.module.peak) == before
