"""Loops of a network are loops in C and WebAssembly."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from export.backends.c.sources import c_sources
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import WASM
from export.backends.compiled.program import Block, Call, flattened
from export.backends.wasm.module import wasm_module
from export.ir.builder import GraphBuilder, add_output
from export.ir.graph import Graph, Tensor, constant, integers
from export.ir.sizes import dimensions
from export.lowering import lower
from tests.compiled.support import Case, assert_all_right, contract_of
from tests.export.networks import Net
from tests.lowering.direct import captured, torch_outputs

DIMS, LENGTHS = {"t": range(1, 12)}, (1, 11, 4)


def recurrent(kind, steps, **form):
    torch.manual_seed(0)
    network = Net(lambda x, rnn: (y := rnn(x)[0], y[:, -1] * 2), kind(5, 6, batch_first=True, **form))
    model = captured(network, [torch.zeros(1, 3 if steps == "t" else steps, 5)])
    graph, _ = lower(model, [(1, steps, 5)], dims=DIMS if steps == "t" else {}, most_unrolled=1)
    return network, graph


def nested_loops():
    """Its states swap, its inner loop runs backwards, and both read what is computed outside them."""
    (t,) = dimensions(DIMS).values()
    x = Tensor((t, 3), "float32")
    g = GraphBuilder(Graph({"x": x}, dims=DIMS))
    doubled, ones = g.emit("ADD", [x, x]), constant(np.ones(3))

    def scan(length, states, body, **options):
        step, *current = g.emit_many("SCAN", [integers(length), *states], "float32", **options)
        step.dtype = "int32"
        results = [step, integers(length), *body(step, *current)]
        return g.emit_many("END_SCAN", results, "float32", states=len(states))

    def outer(step, a, b):
        def inner(place, total):
            return [g.emit("SUB", [g.emit("GATHER", [doubled, place]), total])]

        (total,) = scan(t, [g.emit("GATHER", [x, step])], inner, reverse=True)
        return b, g.emit("ADD", [a, total]), a

    for name, y in zip("abc", scan(t, [ones, constant(np.zeros(3))], outer), strict=True):
        add_output(g, name, y)
    return g.graph


def nested_by_hand(x):
    a, b, items = np.ones(3), np.zeros(3), []
    for total in x:
        for row in x[::-1]:
            total = 2 * row - total
        items.append(a)
        a, b = b, a + total
    return a, b, np.array(items)


@functools.cache
def cases():
    layers = [recurrent(nn.LSTM, "t", num_layers=2, bidirectional=True), recurrent(nn.GRU, "t")]
    fixed, nested, found = recurrent(nn.RNN, 7), nested_loops(), []
    for length in LENGTHS:
        x, rows = torch.randn(1, length, 5), torch.randn(length, 3).numpy()
        inputs = zip([*layers, fixed], [x, x, torch.randn(1, 7, 5)], strict=True)
        each = [Case(f"{net}", graph, [x], torch_outputs(net, [x]), 1e-5) for (net, graph), x in inputs]
        each.append(Case("nested loops", nested, [rows], nested_by_hand(rows), 1e-5))
        found.append(
            [replace(c, inputs=[np.asarray(c.inputs)], expected=[y[None] for y in c.expected]) for c in each]
        )
    return found


@pytest.mark.parametrize("target", ["clang", "wasm"])
def test_loops_are_right_at_every_length(target):
    assert_all_right(target, *cases())


def test_code_does_not_grow_with_the_length():
    short, long = (recurrent(nn.LSTM, steps)[1] for steps in (10, 1000))
    for size in (
        lambda graph: len(c_sources(graph, contract_of(graph), "net").files["net.c"]),
        lambda graph: len(wasm_module(graph, contract_of(graph), "net")),
    ):
        assert size(long) < 1.03 * size(short)


def test_weights_are_packed_outside_the_loop():
    program = compile_graph(recurrent(nn.LSTM, 10)[1], WASM, "net", borrows_weights=True)
    assert any(isinstance(step, Block) for step in program.steps)
    packs = [
        [step for step in flattened(steps) if isinstance(step, Call) and step.function == "qs_pack"]
        for steps in (program.setup, program.steps)
    ]
    assert packs[0] and not packs[1]
