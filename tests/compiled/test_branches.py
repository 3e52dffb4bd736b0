"""A selection by one condition runs only the side that is taken."""

import itertools

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.ir.builder import GraphBuilder, add_output
from export.ir.graph import Graph, Tensor, constant, integers
from qship.runtimes.cortex_m4 import CortexM4
from tests.compiled.support import Case, assert_all_right, contract_of

WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (4, 32, 32)).astype(np.float32)


def branching():
    """Its branches nest, have several results, share work, and lie both around a loop and within one."""
    x, p, q = Tensor((2, 32), "float32"), Tensor((), "bool"), Tensor((1,), "bool")
    g = GraphBuilder(Graph({"x": x, "p": p, "q": q}))

    def layer(x, number):
        return g.emit("TANH", [g.emit("FULLY_CONNECTED", [x, constant(WEIGHTS[number])])])

    def choose(condition, one, other):
        return g.emit("SELECT_V2", [condition, one, other], "float32")

    def scan(states, body):
        step, *current = g.emit_many("SCAN", [integers(9), *states], "float32")
        step.dtype = "int32"
        return g.emit_many("END_SCAN", [step, integers(9), *body(*current)], "float32", states=len(states))

    shared, q = layer(x, 0), g.emit("LOGICAL_AND", [q, g.emit("LOGICAL_OR", [p, q])])  # It lies in the arena.
    (looped,) = scan([shared], lambda state: [choose(q, layer(state, 1), state)])
    # Only one side reads the second state, which the loop writes and never reads.
    always, last = scan([x, x], lambda state, _: [g.emit("NEG", [state]), g.emit("SQUARE", [state])])
    add_output(g, "always", always)
    add_output(g, "a", choose(p, looped, choose(q, layer(shared, 2), last)))
    add_output(g, "b", choose(p, layer(looped, 3), shared))
    add_output(g, "c", g.emit("NEG", [choose(g.emit("LOGICAL_NOT", [p]), constant(0), constant(3))]))
    return g.graph


def by_hand(x, p, q):
    looped = shared = np.tanh(x @ WEIGHTS[0].T)
    for _ in range(9 if q else 0):
        looped = np.tanh(looped @ WEIGHTS[1].T)
    if p:
        return -x, looped, np.tanh(looped @ WEIGHTS[3].T), np.float32(-3)
    return -x, np.tanh(shared @ WEIGHTS[2].T) if q else x * x, shared, np.float32(0)


def calls():
    rng, flags = np.random.default_rng(1), itertools.product([True, False], repeat=2)
    return [(rng.normal(size=(2, 32)).astype(np.float32), np.array(p), np.array([q])) for p, q in flags]


def stacked(rows):
    return list(map(np.stack, zip(*rows, strict=True)))


@pytest.mark.parametrize("target", ["clang", "wasm"])
def test_each_path_is_right(target):
    expected = stacked(by_hand(*call) for call in calls())
    assert_all_right(target, [Case("branches", branching(), stacked(calls()), expected, 1e-4)])


def test_the_other_side_costs_nothing():
    graph = branching()
    contract = contract_of(graph)
    core, counts = CortexM4(c_sources(graph, contract, "net").zip(), contract.stored), []
    for call in calls():
        core.measurements.pop("instructions", None)
        core.run(stacked([call]))
        counts.append(core.measurements["instructions"])
    # The four paths have 11, 2, 2 and 1 layers.
    assert counts[0] > 3 * max(counts[1:]) and min(counts[1:3]) > 1.3 * counts[3]
