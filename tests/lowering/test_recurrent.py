"""LSTM, GRU and RNN in all their forms."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from export.backends.tflite.writer import write_tflite
from export.ir.loops import nested, scans_in
from tests.export.networks import Net
from tests.lowering.direct import captured, check, lowered, onnx_model, run_on, torch_outputs

KINDS = [nn.LSTM, nn.GRU, nn.RNN]


class Stepper(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(5, 6, 2, batch_first=True)

    def forward(self, x, *state):
        state = [each.transpose(0, 1) for each in state]
        y, state = self.layer(x, state if len(state) > 1 else state[0])
        return y, *(each.transpose(0, 1) for each in (state if isinstance(state, tuple) else [state]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [{}, {"num_layers": 2, "bidirectional": True}, {"bias": False}])
@pytest.mark.parametrize("most_unrolled", [1, 64])
def test_over_a_sequence(kind, form, most_unrolled, runtimes):
    network = Net(lambda x, rnn: (y := rnn(x)[0], y[:, -1] * 2), kind(5, 6, batch_first=True, **form))
    x = torch.randn(3, 12, 5)
    model = captured(network, [x], batch=None)
    options = {"atol": 2e-6, "most_unrolled": most_unrolled}
    check(model, [x], torch_outputs(network, [x]), runtimes, **options)
    check(model, [x[:1]], torch_outputs(network, [x[:1]]), runtimes, open_batch=True, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_one_step_at_a_time_does_not_drift(kind, runtimes):
    network, steps = Stepper(kind), torch.randn(30, 1, 1, 5)
    start = [torch.zeros(1, 2, 6)] * (2 if kind is nn.LSTM else 1)
    graph = lowered(captured(network, [steps[0], *start]), [steps[0], *start])
    expected = torch_outputs(network, [steps.reshape(1, 30, 5), *start])[1:]
    for runtime in runtimes[:2]:
        state = start
        for x in steps:
            _, *state = run_on(runtime, graph, [x, *state])
        np.testing.assert_allclose(state, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("node", "gates"),
    [
        ('LSTM<direction="bidirectional", hidden_size=4>(x, w, r, b, x1, h, h, p)', 4),
        ('LSTM<direction="reverse", hidden_size=4, input_forget=1>(x, w, r, b, lengths)', 4),
        ('GRU<direction="bidirectional", hidden_size=4, clip=0.5>(x, w, r, b, x1, h)', 3),
        ('GRU<hidden_size=4, linear_before_reset=1>(x, w, r, b, lengths, h)', 3),
        ('GRU<hidden_size=4, activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1], '
         "activation_beta=[0.4]>(x, w, r)", 3),
        ('RNN<hidden_size=4, activations=["Relu"]>(x, w, r, b, x1, h)', 1),
    ],
)  # fmt: skip
@pytest.mark.parametrize("most_unrolled", [1, 64])
def test_forms_that_pytorch_does_not_write(node, gates, most_unrolled, runtimes):
    sides, rows = 1 + ("bidirectional" in node), 4 * gates
    shapes = {"w": (rows, 3), "r": (rows, 4), "b": (2 * rows,), "h": (2, 4), "p": (12,)}
    weights = {name: torch.randn(sides, *shape).numpy() / 2 for name, shape in shapes.items()}
    arrays = [torch.randn(5, 2, 3).numpy(), np.int32([5, 2])]
    body = f"all, last = {node} first = Unsqueeze(last, zero) y = Concat<axis=0>(all, first)"
    model = onnx_model(body, *arrays, **weights, lengths=arrays[1], zero=[0])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = session.run(None, {"x": arrays[0], "x1": arrays[1]})
    check(model, arrays, expected, runtimes, 1e-5, 2e-6, most_unrolled=most_unrolled)


@pytest.mark.parametrize("features", [1, 128])
def test_a_long_sequence_stores_its_weights_once(features):
    network = Net(lambda x, rnn: rnn(x)[0][:, -1], nn.LSTM(features, 128, batch_first=True))
    x = torch.randn(1, 100, features)
    graph = check(captured(network, [x]), [x], torch_outputs(network, [x]), ["litert"], atol=2e-6)
    assert len(graph.layers_by_weights()) == 2
    assert not any(scan.sequences for scan in scans_in(nested(graph.ops)))
    assert len(write_tflite(graph)) <= 1.1 * sum(each.nbytes for each in network.parameters())
