"""One build is right at the smallest sizes, at the largest, and between them.

QSHIP_RANDOM_NETWORKS=1000 runs the long version.
"""

import functools
import os
import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch

from export.ir.graph import fixed_at, integers
from export.ir.sizes import dimensions, is_exhaustive
from export.lowering import lower
from qship.terminal.console import silenced_output
from tests.compiled import test_ops
from tests.compiled.graphs import Chain, random_values
from tests.compiled.support import Case, assert_all_right, file_of, run_file
from tests.compiled.test_fast_paths import layer
from tests.export.test_random_sizes import random_network, traced
from tests.lowering.direct import torch_outputs

COUNT, TOGETHER = int(os.environ.get("QSHIP_RANDOM_NETWORKS", "16")), 16
DIMS = {"n": range(1, 4), "h": range(4, 19), "w": range(5, 14)}
CHOICES = [dict(zip(DIMS, x, strict=True)) for x in [(1, 4, 5), (3, 18, 13), (2, 17, 6), (1, 5, 12)]]
KINDS = (
    [("int8", "")] * 3 + [("int16", "")] + [("float32", x) for x in ("float32", "float32", "float16", "int8")]
)


def by_size(cases):
    """Each entry has one graph's cases, and the result has one size's."""
    return list(zip(*cases, strict=True))


@functools.lru_cache(1)
def networks(first):
    found, dims = [], {name: DIMS[name] for name in "hw"}
    for seed in range(first, min(first + TOGETHER, COUNT)):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        channels = rng.choice([1, 3, 4, 8])
        samples = [torch.randn(1, channels, x["h"], x["w"]) for x in CHOICES]
        with torch.no_grad():
            network = random_network(rng, *samples[:2])
        try:
            graph, _ = lower(traced(network, samples[1]), [(1, channels, "h", "w")], dims=dims)
        except torch.onnx.OnnxExporterError:  # After a pool with ceil_mode, it has lost the channels.
            continue
        pairs = ((x.numpy()[None], torch_outputs(network, [x])[0][None]) for x in samples)
        found.append([Case(f"seed {seed} at {x.shape}", graph, [x], [y], 1e-4) for x, y in pairs])
    return by_size(found)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["gcc", "wasm"])
@pytest.mark.parametrize("first", range(0, COUNT, TOGETHER))
def test_random_networks(first, target):
    assert_all_right(target, *networks(first))


def case_at(choice, graph, rng):
    fixed = fixed_at(graph, choice)
    file, inputs = file_of(fixed), [random_values(rng, fixed.inputs["x"], 1)]
    is_float = inputs[0].dtype == np.float32
    expected = run_file("litert-reference" if is_float else "micro", file.content, file.signature, inputs)
    name = f"{' '.join(op.code for op in graph.ops)} on {inputs[0].dtype} at {choice}"
    return Case(name, graph, inputs, expected, 1e-5 if is_float else 0)


@functools.lru_cache(1)
def chains(first):
    found = []
    for seed, (dtype, weights) in enumerate(KINDS * 2, first):
        rng = np.random.default_rng(seed)
        graph = Chain(rng, dtype, weights, DIMS).graph
        found.append([case_at(choice, graph, rng) for choice in CHOICES])
    return by_size(found)


@pytest.mark.parametrize("target", ["clang", "wasm"])
@pytest.mark.parametrize("first", range(0, COUNT, TOGETHER))
def test_layers_give_micros_bits(first, target, micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")
    assert_all_right(target, *chains(first))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_three_taps_along_a_line_that_varies(padding):
    """Winograd's method takes two outputs at a time, and both ends of the line may lie in one tile."""
    rng, lengths = np.random.default_rng(0), range(1 if padding == "SAME" else 3, 21)
    (length,), found = dimensions({"t": lengths}).values(), []
    for shape, taps in (((2, 1, length, 16), (1, 3)), ((1, length, 2, 16), (3, 1))):
        graph = replace(layer(rng, "CONV_2D", shape, taps, padding, adds=True), dims={"t": lengths})
        found.append([case_at({"t": t}, graph, rng) for t in (*lengths[:5], *lengths[-2:])])
    assert_all_right("wasm", *by_size(found))


def test_more_choices_than_can_be_tried():
    rng = np.random.default_rng(0)
    graph = Chain(rng, "float32", dims={**DIMS, "h": range(4, 81), "w": range(5, 80)}).graph
    assert not is_exhaustive(graph.inputs["x"].size)
    choices = [CHOICES[0], {"n": 1, "h": 79, "w": 7}, {"n": 3, "h": 80, "w": 79}]
    assert_all_right("gcc", *([case_at(choice, graph, rng)] for choice in choices))


def resized(graph):
    """Lets the height and the width of a single op's inputs vary, and so the sizes that it is told."""
    (op,), (_, h, w) = graph.ops, dimensions(DIMS).values()
    for x in graph.inputs.values():
        x.shape = (1, h, w, 4)
    stated = {
        "RESHAPE": [1, h * w * 4],
        "RESIZE_BILINEAR": [2 * h + 1, w - 3],
        "RESIZE_NEAREST_NEIGHBOR": [h // 2, 3 * w - 1],
        "BROADCAST_TO": [h, h, w, 4],
        "MIRROR_PAD": [[0, 0], [1, h % 3], [w - 2, 2], [0, 0]],
        "PAD": [[0, 0], [w % 2, 1], [0, h], [0, 0]],
    }
    if op.code in stated:
        op.inputs[1] = integers(stated[op.code])
    if op.code == "TRANSPOSE_CONV":
        op.inputs[0] = integers([1, h, w, 4])
    if op.code == "BATCH_MATMUL":
        op.options["adjY"] = True
    (op.output.shape,) = op.definition.infer(op)
    return replace(graph, dims=DIMS)


@functools.cache
def single_ops():
    rng, found = np.random.default_rng(0), []
    for code in test_ops.CODES:
        for dtype in ("float32", "int8", "int16"):
            graph = test_ops.random_op(code, dtype, None, rng)
            if graph.ops[0].has(test_ops.Trait.ELEMENTWISE) or (code, dtype) in test_ops.FAULTY:
                continue
            if code.startswith("RESIZE") and dtype == "float32":
                graph.ops[0].options |= {"alignCorners": True, "halfPixelCenters": False}
            # The runtime may lack the pair, and blocks do not divide every size.
            with suppress(RuntimeError, ValueError), silenced_output():
                graph = resized(graph)
                cases = (test_ops.case_of(fixed_at(graph, choice), rng, 1) for choice in CHOICES)
                found.append([replace(case, graph=graph) for case in cases])
    return by_size(found)


def test_single_ops(micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")
    assert len(single_ops()[0]) >= 80
    assert_all_right("gcc", *single_ops())
