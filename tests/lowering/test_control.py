"""ONNX's If, Scan and Loop, as loops and unrolled, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from export.ir.loops import has_loops
from export.lowering import UnsupportedOpsError, lower
from tests.export.networks import Net
from tests.lowering.direct import TFLITE_PASSES, captured, check, lowered, onnx_model, run_on, torch_outputs

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
CONSTANTS = {
    "w": X[:3] / 2,
    "start": np.zeros(3, np.float32),
    "zero": 0,
    "one": 1,
    "four": 4,
    "five": 5,
    "many": 2**62,
    "first": [0],
    "end": [2**62],
    "yes": True,
    "limit": np.float32(9),
    "half": np.float32(0.5),
}
STEP = "(int64 i, bool c, float[] s)"
# Each says whether it can stay a loop.
LOOPS = {
    "scan": (
        True,
        """last, all = Scan<num_scan_inputs=1, body=b (float[] s, float[] r) => (float[] n, float[] o) {
        p = MatMul(s, w) q = Add(p, r) n = Tanh(q) o = Mul(n, r) }>(start, x) y = Add(all, last)""",
    ),
    "scan backwards over columns, with no state": (
        True,
        """y = Scan<num_scan_inputs=2, scan_input_axes=[1, -1], scan_input_directions=[1, 0],
        scan_output_axes=[1], scan_output_directions=[1],
        body=b (float[] p, float[] q) => (float[] o) { o = Sub(p, q) }>(x, x)""",
    ),
    "states that swap": (
        True,
        """p, q = Scan<num_scan_inputs=1, body=b (float[] s, float[] t, float[] r) => (float[] u, float[] n) {
        u = Identity(t) n = Add(s, r) }>(start, start, x) y = Concat<axis=0>(p, q)""",
    ),
    "rows by number": (
        True,
        f"""last, y = Loop<body=b {STEP} => (bool d, float[] n, float[] o) {{ d = Identity(c)
        r = Gather(x, i) k = Cast<to=1>(i) p = Mul(r, k) n = Add(s, p)
        o = Identity(s) }}>(five, yes, start)""",
    ),
    "a counter ends it": (
        True,
        """k, y = Loop<body=b (int64 i, bool c, int64 j) => (bool d, int64 n, float[] o) {
        o = Gather(x, j) n = Add(j, one) d = Less(n, four) }>(many, yes, zero)""",
    ),
    "the values end it": (
        True,
        f"""y = Loop<body=b {STEP} => (bool d, float[] n) {{
        n = Add(s, s) m = ReduceMax<keepdims=0>(n) d = Less(m, limit) }}>(five, yes, x)""",
    ),
    "the values count its steps": (
        True,
        f"""m = ReduceMax<keepdims=0>(x) k = Cast<to=7>(m) count = Min(k, five)
        y = Loop<body=b {STEP} => (bool d, float[] n) {{ d = Identity(c) n = Sin(s) }}>(count, yes, x)""",
    ),
    "it has no steps": (
        False,
        f"""y = Loop<body=b {STEP} => (bool d, float[] n) {{ d = Not(yes) n = Sin(s) }}>(zero, yes, x)""",
    ),
    "it may not begin": (
        True,
        f"""m = ReduceMax<keepdims=0>(x) go = Less(m, limit)
        y = Loop<body=b {STEP} => (bool d, float[] n) {{ d = Identity(c) n = Sin(s) }}>(four, go, x)""",
    ),
    "nested, around a branch": (
        True,
        f"""y = Loop<body=b {STEP} => (bool d, float[] n) {{ d = Identity(c) r = Gather(x, i)
        m = ReduceSum<keepdims=0>(r) big = Greater(m, half)
        v = If<then_branch=t () => (float[] a) {{ a = Neg(r) }},
        else_branch=e () => (float[] z) {{ z = Sin(r) }}>(big)
        n = Scan<num_scan_inputs=1, body=inner (float[3] h, float[3] u) => (float[3] g) {{
        p = Mul(u, v) q = Add(h, p) g = Tanh(q) }}>(s, x) }}>(four, yes, start)""",
    ),
    "a state that grows": (
        False,
        f"""y = Loop<body=b {STEP} => (bool d, float[] n) {{ d = Identity(c)
        e = Unsqueeze(i, first) r = Slice(x, e, end) n = Concat<axis=0>(s, r) }}>(four, yes, x)""",
    ),
    "a list": (
        False,
        """empty = SequenceEmpty()
        all = Loop<body=b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) n) {
        d = Identity(c) r = Gather(x, i) n = SequenceInsert(s, r) }>(four, yes, empty)
        y = ConcatFromSequence<axis=1, new_axis=1>(all)""",
    ),
}


def on_onnxruntime(model, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("most_unrolled", [1, 64])
def test_loops(name, most_unrolled, runtimes):
    can_stay, body = LOOPS[name]
    model = onnx_model(body, X, **CONSTANTS)
    for x in (X, X * 20, X / 50):
        graph = check(model, [x], on_onnxruntime(model, x), runtimes, 1e-5, 1e-5, most_unrolled=most_unrolled)
    assert has_loops(graph.ops) == (can_stay and most_unrolled == 1)


def test_the_side_that_is_not_taken_leaks_nothing(runtimes):
    body = """m = ReduceMin<keepdims=0>(x) good = Greater(m, half)
    y = If<then_branch=t () => (float[] a) {
        k = Cast<to=7>(m) r = Gather(x, k) n = Div(five, k) f = Cast<to=1>(n) l = Log(r) s = Mul(l, f)
        q = Log(m) u = Sigmoid(q) v = Add(u, u) j = Cast<to=7>(v) o = Gather(x, j) a = Add(s, o) },
    else_branch=e () => (float[] b) { b = Gather(x, zero) }>(good)"""
    model = onnx_model(body, X, **CONSTANTS)
    for x in (np.abs(X) + 1, X * 1000, X * 0):
        check(model, [x], on_onnxruntime(model, x), (*runtimes, "c", "wasm"), 1e-5, ranges=[(-5000, 5000)])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            """m = ReduceMin<keepdims=0>(x) c = Less(m, half)
            y = If<then_branch=t () => (float[] a) { a = Neg(x) },
            else_branch=e () => (float[] b) { b = Gather(x, zero) }>(c)""",
            "different shapes.*--pin",
        ),
        (LOOPS["the values end it"][1].replace("five", "many"), "no bound on its steps"),
        (LOOPS["scan"][1].replace("Tanh", "Det"), "Det"),
    ],
)
def test_what_cannot_be_lowered_is_named(body, words):
    with pytest.raises(UnsupportedOpsError, match=f"(?s){words}"):
        lowered(onnx_model(body, X, **CONSTANTS), [X], most_unrolled=1)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_over_a_length_that_varies(kind):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True)
    network = Net(lambda x, rnn: (y := rnn(x)[0], y[:, -1]), layer)
    model = captured(network, [torch.randn(2, 6, 3)], batch=None)
    dims = {"n": range(1, 4), "t": range(1, 30)}
    graph, _ = lower(model, [("n", "t", 3)], dims=dims, passes=TFLITE_PASSES)
    for shape in ((1, 1, 3), (3, 29, 3), (2, 7, 3)):
        x = torch.randn(shape)
        for got, want in zip(run_on("litert", graph, [x]), torch_outputs(network, [x]), strict=True):
            np.testing.assert_allclose(got, want, atol=2e-6, strict=True)
