"""Graphs of attention, normalisation and curves, and what NumPy makes of them in float64."""

import numpy as np

from export.ir.builder import GraphBuilder
from export.ir.graph import Graph, Tensor, constant, fixed_at, integers
from export.ir.sizes import dimensions
from tests.compiled.support import Case

DIMS = {"n": range(1, 3), "q": range(1, 140, 5), "k": range(1, 200, 2)}
LOWEST = np.finfo(np.float32).min


class Sketch(GraphBuilder):
    """Each input comes with the function that draws its values."""

    def __init__(self, name):
        super().__init__(Graph(dims=DIMS))
        self.name, self.draws = name, []

    def given(self, *shape, draw=lambda rng, shape: rng.normal(0, 1, shape)):
        self.draws.append(draw)
        return self.graph.inputs.setdefault(f"x{len(self.draws)}", Tensor(shape, "float32"))

    def __call__(self, code, *operands, **options):
        return self.emit(code, [x if isinstance(x, Tensor) else constant(x) for x in operands], **options)

    def giving(self, *outputs):
        self.graph.outputs = {f"y{n}": x for n, x in enumerate(outputs)}
        return self

    def case(self, rng, choice):
        graph = fixed_at(self.graph, choice)
        inputs = [
            np.float32(draw(rng, x.shape)) for draw, x in zip(self.draws, graph.inputs.values(), strict=True)
        ]
        values = dict(zip(graph.inputs.values(), inputs, strict=True))
        with np.errstate(all="ignore"):
            for op in graph.ops:
                values[op.output] = _evaluated(op, *(values.get(x, x.data) for x in op.inputs))
        expected = [values[x][None] for x in graph.outputs.values()]
        return Case(f"{self.name} at {choice}", self.graph, [x[None] for x in inputs], expected, 2e-6)


def _evaluated(op, x, *others):
    if op.code == "SELECT_V2":
        return np.where(x, *others)
    x = x.astype(np.float64)
    match op.code:
        case "BATCH_MATMUL":
            pairs = zip((x, *others), ("adjX", "adjY"), strict=True)
            return np.matmul(*(each.swapaxes(-1, -2) if op.option(flag) else each for each, flag in pairs))
        case "SOFTMAX":
            powers = np.exp((x - x.max(-1, keepdims=True)) * op.option("beta"))
            return powers / powers.sum(-1, keepdims=True)
        case "MEAN":
            return x.mean(tuple(others[0]), keepdims=op.option("keepDims"))
        case "TRANSPOSE":
            return x.transpose(others[0])
        case "RESHAPE":
            return x.reshape(op.output.shape)
    return op.evaluate(x, *others)


def masked_by(value):
    """Some keys are masked at the start, some at the end, and in the last row all of them."""

    def draw(rng, shape):
        mask = np.where(rng.random(shape) < 0.3, value, 0)
        mask[..., : shape[-1] // 2] = value
        mask[..., -1] = 0
        mask.reshape(-1, shape[-1])[1:][-1:] = value
        return mask

    return draw


def _spoilt(rng, shape):
    """The first row has a NaN, the second an infinity and the third a negative one."""
    x = rng.normal(0, 1, shape)
    for row, value in zip(x.reshape(-1, shape[-1]), (np.nan, np.inf, -np.inf), strict=False):
        row[rng.integers(len(row))] = value
    return x


def attention(rng, kind, varies):
    g, (heads, depth, value_depth) = Sketch(f"attention, {kind}"), rng.integers(1, [4, 40, 40]).tolist()
    n, q, k = dimensions(DIMS).values() if varies else (2, *rng.integers(2, 60, 2).tolist())
    shared = 1 if kind == "shared keys" else heads
    queries = g.given(n, q, heads, depth, **({"draw": _spoilt} if "spoilt" in kind else {}))
    values = g.given(n, k, shared, value_depth, **({"draw": _spoilt} if kind == "all spoilt" else {}))
    queries, values = g.transposed(g("MUL", 0.5, queries), [0, 2, 1, 3]), g.transposed(values, [0, 2, 1, 3])
    if kind == "swapped":
        scores = g("BATCH_MATMUL", g.given(n, heads, depth, q), g.given(n, heads, depth, k), adjX=True)
    else:
        scores = g("BATCH_MATMUL", queries, g.given(n, shared, k, depth), adjY=True)
    x = g("DIV", scores, depth**0.5)
    if kind == "padding":
        x = g("ADD", x, g.given(n, 1, 1, k, draw=masked_by(LOWEST)))
    elif kind in ("infinite mask", "guarded", "guarded and spoilt", "all spoilt"):
        x = g("ADD", g.given(q, k, draw=masked_by(-np.inf)), x)
    elif kind == "filled and spoilt":
        is_masked = g("LESS", g.given(n, 1, q, k, draw=masked_by(-1)), 0, dtype="bool")
        x = g("SELECT_V2", is_masked, -1e9, g("SUB", x, g.given(heads, 1, k)))
        x = g("MUL", x, 0.7)
    elif kind == "reshaped":
        is_open = g("EQUAL", g.given(n, 1, 1, k, draw=masked_by(1)), 0, dtype="bool")
        x = g.reshaped(g("SELECT_V2", is_open, x, LOWEST), (n * heads, q, k))
        values = g.reshaped(values, (n * heads, k, value_depth))
    elif kind == "multiplied mask":
        x = g("MUL", x, g.given(q, k))
    elif kind == "clamped":
        x = g("ADD", x, g.given(q, k), fusedActivationFunction="RELU")
    if kind == "softmax over queries":
        weights = g.transposed(g("SOFTMAX", g.transposed(x, [0, 1, 3, 2])), [0, 1, 3, 2])
    else:
        weights = g("SOFTMAX", x, beta=0.5 if kind == "beta" else 1.0)
    if kind.startswith(("guarded", "all")):
        weights = g("SELECT_V2", g("NOT_EQUAL", weights, weights, dtype="bool"), 0, weights)
    also = {"weights are an output": [weights], "scores are an output": [scores]}.get(kind, [])
    return g.giving(g("BATCH_MATMUL", weights, values), *also)


def normalisation(rng, kind, varies):
    g, width = Sketch(f"normalisation, {kind}"), 9000 if kind == "long" else int(rng.integers(16, 150))
    rows, width = (3, dimensions(DIMS)["k"]) if varies else (20, width)
    draw = _spoilt if kind == "spoilt" else lambda rng, shape: rng.normal(2, 1, shape)
    x = g.given(2, 1 if kind == "long" else rows, width, draw=draw)
    axes = integers({"two axes": [1, 2], "another axis": [1]}.get(kind, [-1]))
    mean = g("MEAN", x, integers([1]) if kind == "mean of another axis" else axes, keepDims=True)
    centred = x if kind == "rms" else g("SUB", x, mean)
    square = g("MUL", centred, g("ABS", centred) if kind == "no square" else centred)
    variance = g("ADD", g("MEAN", square, axes, keepDims=True), 4.0 if kind == "no square" else 0.01)
    inverse = g("DIV", 1, g("SQRT", variance)) if kind == "rms" else g("RSQRT", variance)
    y = g("DIV", centred, g("SQRT", variance)) if varies else g("MUL", inverse, centred)
    also = {"mean is an output": [mean], "variance is an output": [variance]}.get(kind, [])
    g.giving(g("ADD", g("MUL", y, 1.5), x), *also).graph.drop_unused_ops()
    return g


def softmax(width, draw):
    g = Sketch("softmax")
    return g.giving(g("SOFTMAX", g("MUL", g.given(5, width, draw=draw), 4.0)))


def fused(rng):
    """Each of these compiles to one of the kernels."""
    kinds = ["plain", "shared keys", "swapped", "padding", "infinite mask", "guarded", "reshaped"]
    for number, kind in enumerate([*kinds, "guarded and spoilt", "filled and spoilt", "all spoilt"]):
        yield "qs_attention", attention(rng, kind, varies=number % 3 == 0)
    for number, kind in enumerate(["plain", "rms", "spoilt", "two axes", "long", "mean is an output"]):
        yield "qs_moments", normalisation(rng, kind, varies=number % 3 == 0)
    yield "qs_moments", normalisation(rng, "mean of another axis", varies=False)
    yield "qs_softmax", softmax(dimensions(DIMS)["k"], _spoilt)
    yield "qs_softmax", softmax(4099, lambda rng, shape: rng.normal(0, 1, shape))
    yield "qs_softmax", softmax(37, masked_by(-np.inf))


def near_misses(rng):
    kinds = ["weights are an output", "scores are an output", "softmax over queries", "multiplied mask"]
    for kind in [*kinds, "clamped", "beta"]:
        yield attention(rng, kind, varies=False)
    for kind in ("another axis", "no square", "variance is an output"):
        yield normalisation(rng, kind, varies=False)
