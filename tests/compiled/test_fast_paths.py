"""The shapes that get a kernel of their own, at the edges of what each one takes."""

import functools
import itertools

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import GENERIC, MACHINES, WASM
from export.backends.compiled.memory import MemoryPlan
from export.backends.compiled.program import Call
from export.ir.graph import Graph, constant
from tests.compiled import support
from tests.compiled.graphs import Chain, random_values
from tests.compiled.support import Case, assert_all_right, file_of, run_file


def layer(rng, code, shape, taps, padding, stride=1, adds=False, groups=1):
    """Between two ops, so that its input and output lie in the arena, where they may overlap."""
    chain, channels = Chain(rng, "float32"), shape[3]
    chain.graph = Graph({"x": chain.tensor(shape)})
    chain.emit("ABS", [chain.graph.inputs["x"]], first := chain.tensor(shape))
    sizes = [
        -(-(n - (k - 1) * (padding == "VALID")) // stride) for n, k in zip(shape[1:3], taps, strict=True)
    ]
    options, output = {"padding": padding, "strideH": stride, "strideW": stride}, (shape[0], *sizes, channels)
    if groups > 1:  # The residual is then another buffer than the input, so the sum may replace it.
        chain.emit("NEG", [first], chain.tensor(shape))
    if code == "CONV_2D":
        parameters = chain.parameters((channels, *taps, channels // groups), 0)
    else:
        parameters, options["depthMultiplier"] = chain.parameters((1, *taps, channels), 3), 1
    chain.emit(code, [chain.x, *parameters], chain.tensor(output), **options)
    if adds and output == shape:
        chain.emit("ADD", [first, chain.x], chain.tensor(output), fusedActivationFunction="RELU6")
    chain.emit("MUL", [chain.x, constant(0.5)], chain.tensor(output))
    chain.graph.outputs["y"] = chain.x
    return chain.graph


def sparse(rng, rows, weights, adds):
    chain = Chain(rng, "float32", weights)
    chain.graph = Graph({"x": (x := chain.tensor((2, rows, 24)))})
    inputs = [x, *chain.parameters((24, 24), 0, density=0.1)]
    options = {"keepNumDims": True, "fusedActivationFunction": "NONE" if adds else "RELU"}
    chain.emit("FULLY_CONNECTED", inputs, chain.tensor(x.shape), **options)
    if adds:
        chain.emit("ADD", [x, chain.x], chain.tensor(x.shape), fusedActivationFunction="RELU6")
    chain.graph.outputs["y"] = chain.x
    return chain.graph


def graphs(rng):
    yield layer(rng, "CONV_2D", (1, 5, 6, 16), (3, 3), "SAME", adds=True, groups=2)
    for size, padding in ((16, "SAME"), (17, "VALID"), (29, "SAME")):
        yield layer(rng, "CONV_2D", (2 - size % 2, size, size, 48), (3, 3), padding, stride=2)
    for taps, stride, channels in ((5, 1, 16), (5, 2, 17), (7, 1, 19), (7, 2, 16), (2, 3, 33), (3, 1, 3)):
        yield layer(rng, "DEPTHWISE_CONV_2D", (2, 5, 19, channels), (3, taps), "SAME", stride)
    for rows, weights, adds in itertools.product((2, 10), ("float32", "float16", "int8"), (False, True)):
        yield sparse(rng, rows, weights, adds)
    for n, padding, adds in itertools.product((6, 7, 19), ("SAME", "VALID"), (False, True)):
        yield layer(rng, "CONV_2D", (1 + adds, n, 5, 16), (3, 1), padding, adds=adds)
        yield layer(rng, "CONV_2D", (1 + adds, 4, n, 17), (1, 3), padding, adds=adds)
        yield layer(rng, "CONV_2D", (1 + adds, 9, n, 36), (3, 3), padding, adds=adds)
        yield layer(rng, "DEPTHWISE_CONV_2D", (2, 6, 2 * n - 9, 8), (3, 3), padding, stride=1 + adds)


@pytest.mark.parametrize("target", ["wasm", "wasm-simd", "gcc"])
def test_fast_paths(target, monkeypatch):
    """Under gcc's sanitisers, the tiles of the widest vectors run in portable C."""
    monkeypatch.setattr(support, "c_sources", functools.partial(c_sources, machine=MACHINES["x86-64-v4"]))
    rng, cases = np.random.default_rng(0), []
    for graph in graphs(rng):
        file, inputs = file_of(graph), [random_values(rng, graph.inputs["x"])]
        expected = run_file("litert-reference", file.content, file.signature, inputs)
        cases.append(Case(str(graph.inputs["x"].shape), graph, inputs, expected, 1e-5))
    assert_all_right(target, cases)


def test_they_are_taken():
    calls = [
        step
        for graph in graphs(np.random.default_rng(0))
        for step in compile_graph(graph, WASM, "net").steps
        if isinstance(step, Call)
    ]
    assert sum(call.function == "qs_sparse" for call in calls) == 12
    assert sum(call.repeats == (4,) for call in calls) == 24
    assert len({call.function for call in calls if call.header == "tiled_winograd.h"}) == 3
    assert len({call.function for call in calls if call.header == "tiled_depthwise.h"}) == 6


def test_a_depthwise_layer_works_nearly_in_place():
    graph = layer(np.random.default_rng(0), "DEPTHWISE_CONV_2D", (1, 32, 32, 8), (3, 3), "SAME")
    assert MemoryPlan(compile_graph(graph, GENERIC, "net")).size < 1.05 * 32 * 32 * 8 * 4
