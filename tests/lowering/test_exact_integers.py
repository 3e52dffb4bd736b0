"""Integers are exact through the whole of int32, or the model is refused."""

import os
import random

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from export.backends.tflite.legalise import legalising
from qship import CheckFailedError
from tests.lowering.direct import check, codes, lowered, onnx_model

EDGES = [2**31 - 1, 1 - 2**31, 2**24 + 1, 2**24, -(2**24) - 1, -50, -15, -8, -1, 0, 7, 2**31 - 2]
WIDE = np.array([EDGES, np.random.default_rng(0).integers(-(2**31), 2**31, 12)]).reshape(2, 3, 4)
NUMBERS = {
    "zero": 0, "one": 1, "seven": 7, "minus": -7, "thousand": 1000, "big": 2**24 + 1, "prime": 1_000_003,
    "first": [0], "second": [1], "last": [2], "picks": [2, 0, 1, 2], "pads": [0, 0, 1, 0, 0, 2],
    "wider": [2, 2, 3, 4],
}  # fmt: skip
EXACT = [
    "y = Div(x, seven)",
    "y = Mod(x, seven)",
    "y = Mod(x, minus)",
    "y = Mod(x, big)",
    "y = Mod<fmod=1>(x, seven)",
    "d = Max(x, one) n = Neg(d) t = Mod(big, n) m = Mod(x, d) y = Min(t, m)",
    "d = Div(x, thousand) m = Max(d, one) y = Mod(x, m)",
    "r = Mod(x, seven) s = Sub(x, r) q = Div(s, seven) k = Greater(x, minus) y = Where(k, q, x)",
    "y = Abs(x)",
    "y = Sign(x)",
    "y = Relu(x)",
    "y = Clip(x, minus, big)",
    "e = Equal(x, big) y = Cast<to=7>(e)",
    "y = Transpose(x)",
    "y = Gather<axis=1>(x, picks)",
    'y = Pad<mode="reflect">(x, pads)',
    "y = Pad(x, pads, big)",
    "y = Expand(x, wider)",
    "y = Concat<axis=1>(x, x, x, x, x, x, x, x, x, x, x, x)",
    "y = Trilu(x)",
    "y = ReduceMax(x, second)",
    "y = ReduceMin<keepdims=0>(x)",
    "t = Reshape(x, flat) y = ArgMax(t)",
    "y = ArgMin<axis=1, select_last_index=1>(x)",
    "q = Div(x, seven) y = ReduceSum(q, last)",
    "q = Div(x, seven) y = CumSum(q, one)",
    "m = Mod(x, thousand) y = Pow(m, three)",
    "m = Mod(x, seven) y = Pow(seven, m)",
    "m = Mul(x, prime) a = Add(m, seven) y = Mod(a, thousand)",
    "m = Mul(x, x) s = ReduceSum(m, zeros) y = Mod(s, thousand)",
    "b = Cast<to=2>(x) y = Cast<to=7>(b)",
    "b = Cast<to=5>(x) m = Mul(b, b) y = Cast<to=7>(m)",
]


def model_of(body, x, result="int64"):
    return onnx_model(body, x, result=result, **NUMBERS, flat=[-1], three=3, zeros=[0])


def reference(model, x):
    return [np.asarray(y) for y in ReferenceEvaluator(model).run(None, {"x": x})]


@pytest.mark.parametrize("body", EXACT)
def test_the_whole_of_int32(body, runtimes):
    model = model_of(body, WIDE)
    check(model, [WIDE], reference(model, WIDE), runtimes)
    check(model, [WIDE], reference(model, WIDE), runtimes[:1], passes=legalising(False, integer=True))


def test_hashed_ids_find_their_rows(runtimes):
    table = np.random.default_rng(0).normal(size=(1000, 8)).astype(np.float32)
    model = onnx_model("m = Mod(x, n) y = Gather(table, m)", WIDE, n=1000, table=table)
    check(model, [WIDE], [table[WIDE % 1000]], runtimes)


def test_int32_wraps_as_it_does_in_the_model(runtimes):
    x = WIDE.astype(np.int32)
    model = onnx_model("m = Mul(x, a) y = Mod(m, b)", x, result="int32", a=np.int32(31), b=np.int32(1000))
    check(model, [x], [x * np.int32(31) % 1000], runtimes)


def test_a_product_that_ends_as_a_float_does_not_overflow(runtimes):
    model = model_of("m = Mul(x, thousand) t = Transpose(m) y = Cast<to=1>(t)", WIDE, "float")
    check(model, [WIDE], reference(model, WIDE), runtimes, rtol=2e-7)


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("y = Mul(x, thousand)", "2,147,483,647"),
        ("s = ReduceSum(x) y = Div(s, seven)", "2,147,483,647"),
        ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)", "16,777,216"),
        ("y = Pow(seven, x)", "16,777,216"),
    ],
)
def test_an_overflow_is_refused_unless_the_range_rules_it_out(body, limit, runtimes):
    with pytest.raises(CheckFailedError, match=f"(?s){limit}.*--input-range"):
        lowered(model_of(body, WIDE), [WIDE])
    model, x = model_of(body, WIDE), WIDE % 9
    check(model, [x], reference(model, x), runtimes, ranges=[(0, 8)])


def test_ordinary_uses_are_not_refused(runtimes):
    body = "a = Add(x, one) e = Equal(a, seven) c = Cast<to=7>(e) s = ReduceSum(c) y = Mul(s, thousand)"
    check(model := model_of(body, WIDE), [WIDE % 9], reference(model, WIDE % 9), runtimes)


def test_a_computed_index_needs_no_range(runtimes):
    table, x = np.arange(64, dtype=np.float32), WIDE % 8
    model = onnx_model("m = Mul(x, n) a = Add(m, x) y = Gather(table, a)", x, n=7, table=table)
    check(model, [x], [table[x * 8]], runtimes)


TIMES = {
    "day": 86_400_000, "second": 1000, "hour": 3600, "word": 2**17, "origin": np.float64(1.7e12),
    "rate": np.float32(2 * np.pi / 86_400_000), "tiny": np.float32(1e-12),
}  # fmt: skip


@pytest.mark.parametrize(
    "body",
    [
        "t = Mod(x, day) y = Cast<to=1>(t)",
        "s = Div(x, second) t = Div(s, hour) y = Cast<to=1>(t)",
        "s = Div(x, word) t = Mod(s, word) y = Cast<to=1>(t)",
        "d = Cast<to=11>(x) t = Sub(d, origin) y = Cast<to=1>(t)",
        "f = Cast<to=1>(x) t = Mul(rate, f) y = Sin(t)",
        "t = Transpose(x) f = Cast<to=1>(t) y = Mul(f, tiny)",
    ],
)
def test_constants_that_show_a_wide_input_refuse_it(body):
    model = onnx_model(body, WIDE, **TIMES)
    with pytest.raises(CheckFailedError, match=r"(?s)take x as int32.*--input-range"):
        lowered(model, [WIDE])
    assert lowered(model, [WIDE], ranges=[(0, 2**31 - 1)]).inputs["x"].dtype == "int32"


def test_seconds_fit_int32(runtimes):
    model, x = onnx_model("y = Mod(x, day)", WIDE, result="int64", day=86_400), np.abs(WIDE)
    check(model, [x], [x % 86_400], runtimes)


def test_what_ends_as_a_float_is_moved_as_one():
    graph = lowered(model_of("t = Transpose(x) y = Cast<to=1>(t)", WIDE, "float"), [WIDE])
    assert codes(graph) == ["CAST", "TRANSPOSE"]


STEPS = [
    *(f"y = {op}(x, {c})" for op in ("Div", "Mod", "Max", "Min") for c in ("seven", "minus", "big")),
    *(f"y = {op}(x, earlier)" for op in ("Add", "Sub", "Mul", "Max", "Min")),
    *(f"y = {op}(x)" for op in ("Neg", "Abs", "Sign")),
    "y_ = Less(x, earlier) y = Where(y_, earlier, seven)",
    "y_ = Equal(x, earlier) y = Cast<to=6>(y_)",
    "y = Transpose(x)",
    "y = CumSum(x, one)",
    "y_ = ReduceMax(x, second) y = Sub(y_, earlier)",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("QSHIP_RANDOM_NETWORKS", "40"))))
def test_random_int32_programs(seed, runtimes):
    """Whatever mixture of floats and int32 the range analysis picks for them."""
    rng = random.Random(seed)
    lines = ["v0 = Identity(x)"]
    x = WIDE.ravel()[:16].reshape(4, 4).astype(np.int32)
    for number in range(1, 7):
        step = (
            rng.choice(STEPS).replace("(x", f"(v{number - 1}").replace("earlier", f"v{rng.randrange(number)}")
        )
        lines.append(step.replace("y_", f"t{number}").replace("y =", f"v{number} ="))
    numbers = {name: np.int32(value) if np.ndim(value) == 0 else value for name, value in NUMBERS.items()}
    model = onnx_model(" ".join([*lines, "y = Identity(v6)"]), x, result="int32", **numbers)
    check(model, [x], [y.astype(np.int32) for y in reference(model, x)], runtimes)
