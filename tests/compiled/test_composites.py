"""The kernels for attention, normalisation, softmax and curves, against NumPy in float64.

QSHIP_RANDOM_LAYERS=20 runs that many batches.
"""

import functools
import os

import numpy as np
import pytest
import torch
from torch import nn

from export.backends.c.sources import c_sources
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import GENERIC, MACHINES
from export.backends.compiled.memory import MemoryPlan
from export.backends.compiled.program import Call
from export.ir.graph import Graph, Op, Tensor
from export.passes import OPTIMISATIONS
from tests.compiled import support
from tests.compiled.composite_graphs import (
    DIMS,
    LOWEST,
    Sketch,
    attention,
    fused,
    masked_by,
    near_misses,
    normalisation,
)
from tests.compiled.platforms import write_model, wrong_on_host
from tests.compiled.support import STRICT, Case, assert_all_right, joined, program, run_compiled
from tests.lowering.direct import captured, codes, contract_of, lowered, torch_outputs

BATCHES = range(int(os.environ.get("QSHIP_RANDOM_LAYERS", "1")))
CHOICES = [dict(zip(DIMS, x, strict=True)) for x in [(1, 1, 1), (2, 6, 51), (1, 131, 195)]]
# One of each kind of vector. The portable build is under the sanitisers.
BUILDS = [
    *((cpu, cpu) for cpu in ("x86-64-v3", "x86-64-v4", "cortex-a76", "cortex-m55")),
    *(("generic", target) for target in ("c", "portable", "wasm")),
]


@functools.lru_cache(1)
def cases(batch):
    rng = np.random.default_rng(batch)
    sketches = [sketch for _, sketch in fused(rng)]
    return [[sketch.case(rng, choice) for sketch in sketches] for choice in CHOICES]


def kernels_of(graph):
    return {step.function for step in compile_graph(graph, GENERIC, "net").steps if isinstance(step, Call)}


@pytest.mark.parametrize(("cpu", "target"), BUILDS)
@pytest.mark.parametrize("batch", BATCHES)
def test_random_shapes(batch, cpu, target, monkeypatch):
    monkeypatch.setattr(support, "c_sources", functools.partial(c_sources, machine=MACHINES[cpu]))
    assert_all_right(target, *cases(batch))


@pytest.mark.parametrize(("cpu", "flag"), [("x86-64-v3", "-march=x86-64-v3"), ("generic", "-DQS_PORTABLE")])
def test_they_are_cpp_too(cpu, flag, tmp_path):
    graph = joined({kernel: sketch.graph for kernel, sketch in fused(np.random.default_rng(0))}.values())
    for file, content in c_sources(graph, contract_of(graph), "net", MACHINES[cpu]).files.items():
        (tmp_path / file).write_bytes(content)
    checking = [program("g++"), flag, "-xc++", "-std=c++11", *STRICT[1:], "-fsyntax-only", "net.c"]
    support.run_cleanly(checking, cwd=tmp_path)


def test_those_graphs_take_the_kernels():
    for kernel, sketch in fused(np.random.default_rng(0)):
        assert kernels_of(sketch.graph) == {kernel}, sketch.name


def test_near_misses_stay_right():
    rng = np.random.default_rng(0)
    sketches = list(near_misses(rng))
    for sketch in sketches:
        sketch.graph.dims = {}
        assert not kernels_of(sketch.graph) & {"qs_attention", "qs_moments"}, sketch.name
    assert_all_right("c", [sketch.case(rng, {}) for sketch in sketches])


@pytest.mark.parametrize("target", ["c", "wasm"])
def test_curves_keep_their_digits(target):
    """GELU's tail has only an absolute bound, as in PyTorch. The others keep their digits there too."""
    sizes = np.concatenate(
        [np.linspace(0, 12, 3000), np.geomspace(1e-30, 1e30, 1000), [80, 87, np.inf, np.nan]]
    )
    values = np.float32([*sizes, *-sizes])
    x = Tensor(values.shape, "float32")
    names = ("EXP", "LOGISTIC", "TANH", "ELU", "GELU", "HARD_SWISH", "RELU6")
    ops = [Op(code, [x], [Tensor(x.shape, "float32")]) for code in names]
    results = run_compiled(target, Graph({"x": x}, {op.code: op.output for op in ops}, ops), [values[None]])
    for op, (result,) in zip(ops, results, strict=True):
        with np.errstate(all="ignore"):
            wanted = op.evaluate(values.astype(np.float64)).astype(np.float32)
        floor = 2e-7 if op.code == "GELU" else 2e-38
        np.testing.assert_allclose(result, wanted, 3e-7, floor, err_msg=op.code)


def test_rows_that_are_masked_by_the_lowest_float_survive_fast_math(tmp_path):
    rng = np.random.default_rng(0)
    row = Sketch("softmax")
    row.giving(row("SOFTMAX", row.given(3, 37, draw=masked_by(LOWEST))))
    sketches = [row, attention(rng, "padding", varies=False), normalisation(rng, "plain", varies=False)]
    for sketch in sketches:
        sketch.graph.dims = {}
    folder = write_model(tmp_path / "net", [sketch.case(rng, {}) for sketch in sketches])
    assert wrong_on_host(folder, "gcc -O2 -ffast-math") == 0


def test_scores_may_be_larger_than_any_buffer():
    g = Sketch("long")
    x = g.given(1, 12, 6000, 8)
    g.giving(g("BATCH_MATMUL", g("SOFTMAX", g("BATCH_MATMUL", x, x, adjY=True)), x))
    assert MemoryPlan(compile_graph(g.graph, GENERIC, "net")).size < 4096


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(32, 4, 32, 0, batch_first=True)

    def forward(self, x):
        return self.layer(x, src_key_padding_mask=x[..., 0] > 1)


class Causal(nn.Module):
    def forward(self, x):
        heads = x.unflatten(-1, (4, 8)).transpose(1, 2)
        return nn.functional.scaled_dot_product_attention(heads, heads.sin(), heads.cos(), is_causal=True)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_pytorch_s_attention_never_stores_all_its_scores(exporter):
    torch.manual_seed(0)
    network, x = nn.Sequential(Masked(), Causal()).eval(), torch.randn(1, 300, 32)
    graph = lowered(captured(network, [x], exporter), [x.numpy()], OPTIMISATIONS)
    assert MemoryPlan(compile_graph(graph, GENERIC, "net")).size < 4 * 300 * 300 * 4 / 2
    expected = [y[None] for y in torch_outputs(network, [x])]
    assert_all_right("c", [Case("layers", graph, [x.numpy()[None]], expected, 1e-5)])


class Spellings(nn.Module):
    def forward(self, x):
        y = 2 * x + 1
        swishes = (
            x * (x + 3).clamp(0, 6) / 6,
            nn.functional.relu6(y + 3) / 6 * y,
            x / 6 * (3 + x).relu().clamp(max=6),
            nn.functional.hardsigmoid(x) * x,
        )
        others = x * (x + 3).clamp(0, 5) / 6, x * (x + 3).clamp(0, 6) / 5, y * (x + 3).clamp(0, 6) / 6
        return (*swishes, *others, x * (3 - x).clamp(0, 6) / 6)


def test_hard_swish_is_found_however_it_is_spelled():
    x = torch.linspace(-8, 8, 101)[None]
    graph = lowered(captured(Spellings(), [x]), [x.numpy()], OPTIMISATIONS)
    assert codes(graph).count("HARD_SWISH") == 4
    expected = [y[None] for y in torch_outputs(Spellings(), [x])]
    assert_all_right("c", [Case("spellings", graph, [x.numpy()[None]], expected, 1e-6)])
