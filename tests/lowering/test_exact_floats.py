"""Each elementwise op against PyTorch from 1e-30 to 1e30, and infinities, on every runtime."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.lowering.direct import check, codes, lowered, onnx_model

_SIZES = np.concatenate([np.logspace(-30, 30, 601), np.linspace(0, 30, 601), 1 - np.logspace(-7, -1, 25)])
SWEEP = np.concatenate([-_SIZES, _SIZES, 1 + np.logspace(-7, -1, 25)]).astype(np.float32)
LARGEST = np.finfo(np.float32).max
SAME_NAME = (
    "Abs Neg Ceil Floor Round Sign Sqrt Reciprocal Exp Tanh Sigmoid Erf Sinh Cosh "
    "Atan Asin Acos Asinh Acosh Atanh Relu"
)
FUNCTIONS = {f"{name}(x)": getattr(torch, name.lower()) for name in SAME_NAME.split()} | {
    f"{name}(x)": getattr(F, name.lower()) for name in ("Elu", "Selu", "Celu", "Softplus", "Softsign", "Mish")
}
FUNCTIONS |= {
    "HardSwish(x)": F.hardswish,
    "LeakyRelu(x)": F.leaky_relu,
    "Elu<alpha=0.3>(x)": lambda x: F.elu(x, 0.3),
    "Celu<alpha=2.0>(x)": lambda x: F.celu(x, 2.0),
    "Swish(x)": F.silu,
    "ThresholdedRelu(x)": lambda x: F.threshold(x, 1, 0),
}
# XNNPACK's LOG is this coarse near 1. The others subtract nearly equal numbers, in PyTorch too.
ABSOLUTE = {
    "Log(x)": torch.log,
    "Gelu(x)": F.gelu,
    'Gelu<approximate="tanh">(x)': lambda x: F.gelu(x, approximate="tanh"),
    "HardSigmoid<alpha=0.16666667>(x)": F.hardsigmoid,
}


def sweep(node, function, runtimes, x=SWEEP, rtol=2e-5, atol=1e-37, **constants):
    want = function(torch.tensor(x).double()).numpy()
    usable = np.abs(want) < 1e38
    x, want = x[usable], want[usable]
    assert len(x) > 100
    check(onnx_model(f"y = {node}", x, opset=24, **constants), [x], [want], runtimes, rtol, atol)


@pytest.mark.parametrize("node", FUNCTIONS)
def test_relative_error(node, runtimes):
    # The reference kernels take logistic(x) for exp(x) below -9.
    sweep(node, FUNCTIONS[node], runtimes, rtol=1.3e-4 if node[:3] in ("Sig", "Swi") else 2e-5)


@pytest.mark.parametrize("node", ["Asinh(x)", "Acosh(x)"])
def test_a_logarithm_of_infinity(node):
    """The reference kernels are left out, since their sums stop at the largest float."""
    x = np.float32([np.inf, 2])
    check(onnx_model(f"y = {node}", x), [x], [FUNCTIONS[node](torch.tensor(x)).numpy()], ["litert"], 2e-5)


@pytest.mark.parametrize("node", ABSOLUTE)
def test_absolute_error(node, runtimes):
    sweep(node, ABSOLUTE[node], runtimes, atol=2e-7)


PAIRS = {
    "Add": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Div": torch.div, "Max": torch.maximum,
    "Min": torch.minimum, "Clip": torch.clamp_min, "Equal": torch.eq, "Greater": torch.gt,
    "GreaterOrEqual": torch.ge, "Less": torch.lt, "LessOrEqual": torch.le,
    "Mean": lambda a, b: (a + b) / 2, "PRelu": lambda a, b: torch.where(a < 0, a * b, a),
}  # fmt: skip


@pytest.mark.parametrize("name", PAIRS)
def test_every_pair_of_magnitudes(name, runtimes):
    sizes = np.logspace(-30, 30, 38, dtype=np.float32)
    a, b = (each.ravel() for each in np.meshgrid(*[np.concatenate([-sizes, sizes])] * 2))
    want = PAIRS[name](torch.tensor(a), torch.tensor(b)).numpy()
    a, b, want = (each[np.isfinite(want)] for each in (a, b, want))
    model = onnx_model(f"y = {name}(x, x1)", a, b, result="bool" if want.dtype == bool else "float")
    check(model, [a, b], [want], runtimes, 2e-7, 1e-37)


@pytest.mark.parametrize("name", ["Sin", "Cos", "Tan"])
def test_periodic(name, runtimes):
    """Further out, neighbouring floats are a good part of a turn apart."""
    x = SWEEP[(np.abs(SWEEP) < 1e5) & ((name != "Tan") | (np.abs(np.cos(SWEEP)) > 0.02))]  # Off the poles.
    sweep(f"{name}(x)", getattr(torch, name.lower()), runtimes, x, atol=2e-7)


@pytest.mark.parametrize("number", [2, 3, -1, -2, 0, 0.5, -0.5, 1.5, 0.3, -1.7])
def test_constant_exponent(number, runtimes):
    number = np.float32(number)
    sweep("Pow(x, c)", lambda x: x ** float(number), runtimes, c=number)


@pytest.mark.parametrize("number", [10, 2, 0.5, 1.01])
def test_constant_base(number, runtimes):
    number = np.float32(number)
    sweep("Pow(c, x)", lambda x: float(number) ** x, runtimes, c=number)


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("number", [3, -0.75])
def test_remainder(fmod, number, runtimes):
    function = torch.fmod if fmod else torch.remainder
    sweep(f"Mod<fmod={fmod}>(x, c)", lambda x: function(x, number), runtimes, c=np.float32(number))


@pytest.mark.parametrize(("base", "most"), [(10, 9), (2, 30), (3, 15)])
def test_whole_powers_are_not_cut_down_by_one(base, most, runtimes):
    x = np.float32([*range(-2, most + 1), 1.5])
    model = onnx_model("p = Pow(c, x) y = Cast<to=7>(p)", x, result="int64", c=np.float32(base))
    check(model, [x], [(base ** torch.tensor(x)).long().numpy()], runtimes)


@pytest.mark.parametrize("low", [-3.4e38, -LARGEST, -1e19])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_huge_bound_still_clips(low, runtimes):
    x = np.float32([0, 1, 0])
    model = onnx_model("l = Log(x) y = Clip(l, c)", x, c=np.float32(low))
    check(model, [x], [np.float32([low, 0, low])], runtimes)


def test_a_sigmoid_is_bounded_under_a_mask_and_not_after_a_layer(runtimes):
    x, weights = np.float32([[1, -2]]), np.eye(2, dtype=np.float32)
    mask, layer = np.float32([0, -1e30]), "h = MatMul(x, w) "
    masked = onnx_model(layer + "m = Add(h, c) y = Sigmoid(m)", x, w=weights, c=mask)
    assert "MAXIMUM" in codes(check(masked, [x], [np.float32([[0.7310586, 0]])], runtimes, 1e-6))
    plain = onnx_model(layer + "y = Sigmoid(h)", x, w=weights)
    assert codes(lowered(plain, [x])) == ["FULLY_CONNECTED", "LOGISTIC"]


MASKS = {
    "m = Where(x1, low, zero) y = Add(x, m)": lambda x, m: x + torch.where(m, -torch.inf, 0),
    "m = Where(x1, low, x) h = Mul(m, half) y = Sub(half, h)": lambda x, m: (
        0.5 - x.masked_fill(m, -torch.inf) / 2
    ),
    "f = Cast<to=1>(x1) m = Log(f) s = Add(x, m) y = LogSoftmax(s)": lambda x, m: (x + m.log()).log_softmax(
        1
    ),
    "m = Where(x1, low, x) y = ReduceMax(m, last)": lambda x, m: x.masked_fill(m, -torch.inf).amax(1, True),
    "m = Where(x1, low, x) y = ReduceLogSumExp(m, last)": (
        lambda x, m: x.masked_fill(m, -torch.inf).logsumexp(1, True)
    ),
    "m = Where(x1, low, x) y = Expand(m, shape)": lambda x, m: x.masked_fill(m, -torch.inf).expand(2, 2, 3),
    "f = Cast<to=1>(x1) r = Reciprocal(f) h = Mul(r, half) i = IsInf(h) y = Where(i, zero, x)": (
        lambda x, m: x * m
    ),
}


@pytest.mark.parametrize("body", MASKS)
def test_infinite_masks(body, runtimes):
    x, mask = torch.randn(2, 3), torch.tensor([[True, False, True], [True, True, True]])
    numbers = {"low": np.float32("-inf"), "zero": np.float32(0), "half": np.float32(0.5)}
    arrays = [x.numpy(), mask.numpy()]
    model = onnx_model(body, *arrays, **numbers, last=[1], shape=[2, 2, 3])
    check(model, arrays, [MASKS[body](x, mask).numpy()], runtimes, 1e-5, 1e-6)


def test_an_input_may_be_infinite_if_its_range_says_so(runtimes):
    x = np.float32([-np.inf, 0])
    check(onnx_model("y = Add(x, x)", x), [x], [x], runtimes, ranges=[(-np.inf, 0)])


def test_a_mask_before_a_softmax_costs_nothing(runtimes):
    x = np.float32([[1, 2, 3]])
    model = onnx_model("m = Add(x, c) y = Softmax(m)", x, c=np.float32([0, -np.inf, -np.inf]))
    assert codes(check(model, [x], [np.float32([[1, 0, 0]])], runtimes)) == ["ADD", "SOFTMAX"]


LAYERS = {
    "LayerNormalization(x, ones)": lambda x: F.layer_norm(x, [6]),
    "InstanceNormalization(x, channels, shifts)": F.instance_norm,
    "LpNormalization(x)": lambda x: F.normalize(x, dim=-1, eps=0),
    "Softmax(x)": lambda x: x.softmax(-1),
    "LogSoftmax(x)": lambda x: x.log_softmax(-1),
    "ReduceLogSumExp(x, last)": lambda x: x.logsumexp(-1, True),
    "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)": lambda x: F.avg_pool2d(x, 3, 1, 1, False, False),
    "MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(x)": lambda x: F.max_pool2d(x, 2, 1, 1),
}


@pytest.mark.parametrize("node", LAYERS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e4, 0), (1, 100), (100, -1e4)])
def test_layers_at_every_scale(node, scale, offset, runtimes):
    x = (torch.randn(1, 4, 5, 6) * scale + offset).numpy()
    want, ones = LAYERS[node](torch.tensor(x).double()).numpy(), np.ones(6, np.float32)
    model = onnx_model(f"y = {node}", x, ones=ones, channels=ones[:4], shifts=0 * ones[:4], last=[-1])
    check(model, [x], [want], runtimes, atol=1e-4 * np.abs(want).max())
