"""Each field of a machine stands on its own, and each row of the table of kernels is used."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import GENERIC, MACHINES, WASM, Machine
from export.backends.compiled.memory import MemoryPlan
from export.backends.compiled.ops import kernel_table, layers
from tests.compiled import support, test_fast_paths, test_layers, test_narrow, test_processors
from tests.compiled.graphs import Chain, random_values
from tests.compiled.support import Case, assert_all_right, file_of, run_file

ROOMY = replace(GENERIC, has_spare_memory=True, cached_floats=1024)


def graphs():
    chains = [Chain(np.random.default_rng(n), *kind).graph for n, kind in enumerate(test_layers.KINDS * 6)]
    narrow = [test_narrow.layer(np.random.default_rng(0), (7, 36), kind) for kind in ("int8", "blocks")]
    return [*narrow, *test_processors.graphs(0), *test_fast_paths.graphs(np.random.default_rng(0)), *chains]


def test_every_kernel_is_chosen_somewhere(monkeypatch):
    chosen = []

    def noting(*arguments):
        chosen.append(kernel_table.kernel_for(*arguments))
        return chosen[-1]

    monkeypatch.setattr(layers, "kernel_for", noting)
    for machine in (GENERIC, WASM, MACHINES["cortex-a76"]):
        for graph in graphs():
            compile_graph(graph, machine, "net")
    assert set(chosen) == set(kernel_table.KERNELS)


@pytest.mark.parametrize("machine", [ROOMY, Machine((), has_spare_memory=True)])
def test_standalone_c_may_spend_memory(machine, monkeypatch):
    rng, cases = np.random.default_rng(1), []
    for graph in list(test_fast_paths.graphs(rng))[-8:]:
        file, inputs = file_of(graph), [random_values(rng, graph.inputs["x"])]
        expected = run_file("litert-reference", file.content, file.signature, inputs)
        cases.append(Case(graph.ops[1].code, graph, inputs, expected, 1e-5))
    monkeypatch.setattr(support, "c_sources", functools.partial(c_sources, machine=machine))
    assert_all_right("gcc", cases)
    roomy, tight = (MemoryPlan(compile_graph(cases[0].graph, x, "net")).size for x in (machine, GENERIC))
    assert roomy > tight
