"""The op table, the printer, the validator, and what the passes promise."""

from collections import Counter

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import nn

from export.backends.tflite.legalise import legalising
from export.ir.graph import constant
from export.ir.loops import LOOP_OPS
from export.ir.ops import OPS
from export.ir.printer import format_graph
from export.ir.ranges import Ranges
from export.ir.validation import InvalidGraphError
from export.lowering import UnsupportedOpsError
from export.passes import OPTIMISATIONS, run_passes
from tests.export.networks import CASES, Net, with_statistics
from tests.lowering.direct import captured, check, codes, lowered, onnx_model, run_on, torch_outputs
from tests.lowering.test_wider_ops import check_network

X = np.ones((2, 3), np.float32)


def small_graph():
    return lowered(onnx_model("p = MatMul(x, w) r = Relu(p) y = Add(r, x)", X, w=np.eye(3, dtype="f")), [X])


def test_every_op_is_one_of_tflite():
    assert [code for code in OPS if not hasattr(schema.BuiltinOperator, code)] == list(LOOP_OPS)


def test_the_printer():
    assert format_graph(small_graph()).splitlines() == [
        "input %x: float32[2,3]",
        "%0: float32[2,3] = FULLY_CONNECTED(%x, $0: float32[3,3], [0, 0, 0], fusedActivationFunction=RELU)"
        "  # MatMul",
        "%1: float32[2,3] = ADD(%0, %x)  # Add",
        "output y = %1",
    ]


FAULTS = {
    "before it is computed": lambda ops: ops[0].inputs.__setitem__(0, ops[0].output),
    "not in the op table": lambda ops: setattr(ops[1], "code", "PLUS"),
    "should have the operands x, y": lambda ops: ops[1].inputs.pop(),
    "has no attribute axis": lambda ops: ops[1].options.update(axis=1),
    "mixes types": lambda ops: ops[1].inputs.__setitem__(1, constant(1, "int32")),
    "does not broadcast": lambda ops: ops[1].inputs.__setitem__(1, constant([1, 2])),
    "another number of features": lambda ops: ops[0].inputs.__setitem__(1, constant(np.ones((3, 4)))),
    "should give the shape": lambda ops: ops[0].inputs.__setitem__(1, constant(X)),
    "never computed": lambda ops: ops.pop(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_pass_that_breaks_the_graph_is_named(fault):
    def careless(graph):
        FAULTS[fault](graph.ops)
        return Counter()

    with pytest.raises(InvalidGraphError, match=f"After careless, .*{fault}"):
        run_passes(small_graph(), [careless])


def unrolled(x, cell):
    state = None
    for step in x.flatten(2).unbind(1):
        state = cell(step, state)
    return state


SHARED = {
    "a cell": (2, lambda: Net(unrolled, nn.GRUCell(20, 8))),
    "other scales": (1, lambda: Net(lambda x, c: c(x) * 2 + c(-x) * 3, nn.Conv2d(4, 4, 3))),
    "other orders": (
        2,
        lambda: Net(
            lambda x, c, fc: fc(c(x).flatten(1)) + fc(x.flatten(1)), nn.Conv2d(4, 4, 1), nn.Linear(80, 2)
        ),
    ),
    "twins": (
        2,
        lambda: Net(
            lambda x, f: f(x) - f(x.flip(2)),
            nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(80, 2)),
        ),
    ),
}


@pytest.mark.parametrize("name", SHARED)
def test_shared_weights_stay_one_tensor(name, runtimes):
    count, make = SHARED[name]
    network, x = with_statistics(make()), torch.randn(1, 4, 4, 5)
    graph = check(captured(network, [x]), [x], torch_outputs(network, [x]), runtimes, atol=1e-5)
    assert len(graph.layers_by_weights()) == count


def test_without_legalising_no_limit_of_tflite_shows():
    x, w = np.ones((1, 4, 2, 2), np.float32), np.ones((4, 2, 1, 1), np.float32)
    body = f"""c = Conv<group=2>(x, w) a = Gelu(c) p = Pow(a, e) i = Cast<to=7>(p) m = Mod(i, n)
        y = Concat<axis=0>({", ".join("m" * 12)})"""
    graph = lowered(onnx_model(body, x, result="int64", w=w, e=np.float32(0.3), n=3), [x], OPTIMISATIONS)
    assert codes(graph)[1:-1] == ["CONV_2D", "GELU", "POW", "CAST", "FLOOR_MOD", "CONCATENATION"]
    assert graph.ops[-2].output.dtype == "int32"


@pytest.mark.parametrize(
    ("node", "function"),
    [
        ("Transpose(x)", np.transpose),
        ("Transpose<perm=[1,3,5,0,2,6,4]>(x)", lambda x: x.transpose(1, 3, 5, 0, 2, 6, 4)),
        ("Slice(x, ones, ends, axes)", lambda x: x[:, 1:, :, 1:]),
        ("Pad(x, pads)", lambda x: np.pad(x, [(0, 1), *[(0, 0)] * 5, (1, 0)])),
        ("Softmax<axis=3>(x)", lambda x: torch.tensor(x).softmax(3).numpy()),
        ("Greater(x, row)", lambda x: x > np.float32([0, 1])),
    ],
)
def test_seven_axes(node, function, runtimes):
    x, pads = torch.randn(2, 3, 2, 3, 2, 3, 2).numpy(), [0] * 6 + [1, 1] + [0] * 6
    model = onnx_model(
        f"y = {node}", x, ones=[1, 1], ends=[9, 9], axes=[1, 3], pads=pads, row=np.float32([0, 1])
    )
    check(model, [x], [function(x)], runtimes, atol=1e-6)


def test_a_constant_keeps_the_rank_of_what_it_meets():
    """Android's GPU delegate broadcasts no matrix against a tensor of another rank."""
    x = np.ones((1, 8, 42), np.float32)
    (op,) = lowered(onnx_model("y = Mul(x, c)", x, c=np.arange(8, dtype="f")[:, None]), [x]).ops
    assert op.inputs[1].shape == (1, 8, 1)


def test_layers_on_a_sequence_need_no_reshape_between_them(runtimes):
    def forward(x, channels, tokens):
        y = channels(x)
        y = y + tokens(y.transpose(1, 2)).transpose(1, 2).tanh()
        return channels(y * 2 + torch.arange(30.0).view(5, 6))

    network, x = Net(forward, nn.Linear(6, 6), nn.Linear(5, 5)), torch.randn(1, 5, 6)
    graph = check(captured(network, [x]), [x], torch_outputs(network, [x]), runtimes, atol=1e-5)
    assert codes(graph).index("RESHAPE") == len(graph.ops) - 1


def test_litert_overwrites_nothing_that_is_still_needed(runtimes):
    def forward(x):
        y = x.tanh() + x
        return y.view(-1, 4, 3).softmax(2).sum(1), (y.view(-1, 2, 6) * x[:, None, :6]).sum(1), y.sum(1)

    check_network(Net(forward), torch.randn(2, 12), runtimes)


def test_planes_of_one_input_share_its_reshape():
    network, x = Net(lambda x: torch.stack([x < 0, x == 0, x > 0], 1).float()), torch.randn(1, 5, 6)
    assert codes(lowered(captured(network, [x]), [x])).count("RESHAPE") == 1


def test_channels_last_ends_need_no_transpose():
    network = Net(lambda x, c: c(x - torch.arange(3.0)[:, None, None])[:, 1:], nn.Conv2d(3, 4, 2))
    x = torch.randn(1, 3, 5, 6)
    graph = lowered(captured(network, [x]), [x], channels_last=True)
    assert "TRANSPOSE" not in codes(graph)
    (y,) = run_on("litert", graph, [x.permute(0, 2, 3, 1)])
    np.testing.assert_allclose(y.transpose(0, 3, 1, 2), torch_outputs(network, [x])[0], atol=1e-5)


@pytest.mark.parametrize(
    ("function", "whole"),
    [
        (nn.GELU(), True),
        (nn.GELU("tanh"), True),
        (lambda x: 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3))), True),
        (lambda x: 0.5 * x * (1 + torch.erf(x / 1.414)), False),
        (lambda x: 0.5 * x.flip(1) * (1 + torch.erf(x / 2**0.5)), False),
    ],
)
def test_gelu_is_found_in_its_arithmetic(function, whole, runtimes):
    network, x = Net(function), torch.randn(1, 50) * 3
    model = captured(network, [x])
    check(model, [x], torch_outputs(network, [x]), runtimes, 1e-6, 1e-6)
    assert (codes(lowered(model, [x], legalising(False, integer=True))) == ["GELU"]) == whole


def test_a_refusal_tells_which_ops_have_no_lowering():
    with pytest.raises(UnsupportedOpsError) as refusal:
        lowered(onnx_model("d = Det(x) s = TopK(x, k) y = Add(s, d)", X, k=[9]), [X])
    assert refusal.value.ops == {"Det"}


@pytest.mark.parametrize("name", ["activations", "arithmetic", "logic", "reductions", "attention", "argmax"])
@pytest.mark.parametrize("scale", [1, 100])
def test_every_value_lies_within_its_range(name, scale):
    network, x = CASES[name](), torch.randn(1, 4, 6, 7) * scale
    graph = lowered(captured(network, [x]), [x])
    graph.outputs = {f"y{number}": op.output for number, op in enumerate(graph.ops)}
    ranges = Ranges(graph)
    for tensor, values in zip(graph.outputs.values(), run_on("litert-reference", graph, [x]), strict=True):
        (low, high), finite = ranges[tensor], values[np.isfinite(values)].astype(np.float64)
        assert ((finite >= low - 1e-6 * abs(low) - 1e-30) & (finite <= high + 1e-6 * abs(high))).all(), tensor
