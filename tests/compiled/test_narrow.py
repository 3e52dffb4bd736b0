"""Dynamic layers, int4 weights and tables, in C and WebAssembly."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from export.backends.c.sources import c_sources
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import MACHINES
from export.ir.graph import Graph, Op, Quantisation, Tensor, constant, fixed_at
from export.ir.nibbles import real_values
from export.ir.sizes import dimensions
from export.lowering.from_tflite import read_graph
from qship.formats.compiled import Compiled
from qship.formats.model_file import ModelFile
from tests.compiled import support
from tests.compiled.support import Case, assert_all_right, file_of, run_file
from tests.integer.direct import quantised
from tests.integer.embeddings import WIDTH, WORDS, language_model, tagger, tokens
from tests.integer.networks import pictures, settled

DIMS = {"n": range(1, 71)}
ROWS = dimensions(DIMS)["n"]


def stored_weights(rng, shape, kind):
    if kind in ("float32", "float16"):
        return constant(rng.normal(size=shape), kind)
    if kind == "int8":
        values, scales = rng.integers(-128, 128, shape), rng.uniform(0.5, 1, shape[0]) / 64
    else:
        blocks = (np.prod(shape[1:]) // 18,) if kind == "blocks" else ()
        values, scales = rng.integers(-8, 8, shape), rng.uniform(0.5, 1, (shape[0], *blocks)).astype("f2")
    dtype = "int8" if kind == "int8" else "int4"
    return Tensor(shape, dtype, values.astype(np.int8), quantisation=Quantisation(scales.astype(np.float32)))


def widened(graph, weights):
    if weights.dtype != "float32":
        graph.ops.append(Op("DEQUANTIZE", [weights], [weights := Tensor(weights.shape, "float32")]))
    return weights


def layer(rng, shape, kind):
    """It has a residual and an activation. With four axes it is a conv."""
    image = (1, ROWS, 3) if len(shape) == 4 else (ROWS,)
    x, residual, sums, y = (Tensor((*image, n), "float32") for n in (shape[-1], *[shape[0]] * 3))
    graph = Graph({"x": x, "residual": residual}, {"y": y}, dims=DIMS)
    weights = stored_weights(rng, shape, kind)
    operands = [
        x,
        weights if kind == "int8" else widened(graph, weights),
        constant(rng.normal(size=shape[0])),
    ]
    if len(shape) == 4:
        graph.ops.append(Op("CONV_2D", operands, [sums], {"strideH": 1, "strideW": 1, "padding": "SAME"}))
    else:
        graph.ops.append(Op("FULLY_CONNECTED", operands, [sums]))
    graph.ops.append(Op("ADD", [sums, residual], [y], {"fusedActivationFunction": "RELU"}))
    return graph


def tied(rng, kind):
    ids, rows, y = Tensor((ROWS,), "int32"), Tensor((ROWS, 54), "float32"), Tensor((ROWS, 11), "float32")
    graph = Graph({"ids": ids}, {"y": y}, dims=DIMS)
    table = widened(graph, stored_weights(rng, (11, 54), kind))
    graph.ops += [Op("GATHER", [table, ids], [rows], {"axis": 0}), Op("FULLY_CONNECTED", [rows, table], [y])]
    return graph


def on_the_steps(rng, tensor):
    """Each pixel spans exactly 253 steps, so a dynamic layer rounds nothing and can be held to float32."""
    if tensor.dtype == "int32":
        return rng.integers(11, size=(2, *tensor.shape), dtype=np.int32)
    lows = np.reshape([0, -100], (2, *[1] * len(tensor.shape)))
    values = rng.integers(254, size=(2, *tensor.shape))
    values[..., 0], values[..., -1] = 0, 253
    return ((values + lows) / 64).astype(np.float32)


def case(rng, name, graph, rows):
    plain = fixed_at(graph, {"n": rows})
    for op in plain.ops:
        op.inputs = [x if x.data is None else constant(real_values(x)) for x in op.inputs]
    copies = {op.output: op.data for op in plain.ops if op.code == "DEQUANTIZE"}
    plain.ops = [replace(op, inputs=[copies.get(x, x) for x in op.inputs]) for op in plain.ops]
    plain.drop_unused_ops()
    inputs, file = [on_the_steps(rng, x) for x in plain.inputs.values()], file_of(plain)
    if name == "int8 (51, 61)":
        inputs[0][0, 0, 3] = np.nan
    return Case(name, graph, inputs, run_file("litert-reference", file.content, file.signature, inputs), 1e-5)


@pytest.mark.parametrize("target", ["gcc", "portable", "wasm", "wasm-simd"])
def test_the_kernels_give_what_float32_gives(target):
    rng = np.random.default_rng(0)
    shapes = {
        "int8": [(8, 16), (3, 21), (51, 61), (48, 2, 2, 13), (16, 1, 1, 9)],
        "blocks": [(7, 36), (6, 3, 3, 6)],
        "int4": [(5, 22), (4, 21)],
    }
    graphs = {f"{kind} {shape}": layer(rng, shape, kind) for kind in shapes for shape in shapes[kind]}
    graphs |= {f"tied {kind}": tied(rng, kind) for kind in ("float32", "float16", "int8", "int4", "blocks")}
    cases = [[case(rng, name, graph, rows) for name, graph in graphs.items()] for rows in (1, 7, 70)]
    assert_all_right(target, *cases)


@pytest.mark.parametrize(
    ("cpu", "target"),
    [
        *((x, x) for x in ("x86-64-v3", "x86-64-v4-vnni", "cortex-a72", "cortex-m55")),
        ("x86-64-v4-vnni", "gcc"),
    ],
)
def test_dynamic_layers_on_each_processor_s_tiles(cpu, target, monkeypatch):
    monkeypatch.setattr(support, "c_sources", partial(c_sources, machine=MACHINES[cpu]))
    rng = np.random.default_rng(0)
    shapes = [(32, 16), (3, 21), (51, 61), (48, 2, 2, 13)]
    graphs = {f"int8 {shape}": layer(rng, shape, "int8") for shape in shapes}
    for graph in graphs.values():
        assert compile_graph(graph, MACHINES[cpu], "net").steps[-1].function == "qs_tiled_dynamic"
    cases = [[case(rng, name, graph, rows) for name, graph in graphs.items()] for rows in (1, 11, 70)]
    assert_all_right(target, *cases)


@pytest.mark.parametrize(
    ("target", "make", "precision", "size"),
    [
        ("wasm", tagger, "int8-weights", 1.3),
        ("wasm", language_model, "int4-weights", 0.9),
        ("wasm", language_model, "int8", 1.4),
        ("c", language_model, "fp16", 2.3),
        ("c", language_model, "int8-dynamic", 1.4),
    ],
)
def test_a_table_is_stored_once_and_stays_small_in_memory(ship, target, make, precision, size):
    torch.manual_seed(0)
    options = {"standalone": True} if target == "c" else {}
    written = ship(make(), target=target, inputs={"ids": tokens(200, 1)}, precision=precision, **options)
    manifest = Compiled.unzip(ModelFile.read(written.path).for_runtimes).manifest
    assert written.size < size * WORDS * WIDTH + 10_000
    assert target == "c" or manifest["memory"] < size * WORDS * WIDTH + 30_000


def test_such_tflite_files_compile_without_floats_in_memory(workers):
    torch.manual_seed(0)
    layers = nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 32, 1), nn.Flatten(), nn.Linear(32, 64)
    samples, cases = pictures(67, 32, 3, 3), []
    network = settled(nn.Sequential(*layers), samples)
    for precision in ("int8-dynamic", "int4-weights"):
        file, inputs = (
            quantised(workers, network, samples[3:], precision=precision).file,
            [samples[:3, None].numpy()],
        )
        graph = read_graph(file)
        assert all(op.output.size < 2000 for op in graph.ops if op.code != "DEQUANTIZE")
        cases.append(
            Case(precision, graph, inputs, run_file("litert", file.content, file.signature, inputs), 0.02)
        )
    assert_all_right("c", cases)
