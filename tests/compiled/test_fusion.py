"""What a layer takes over from the ops around it."""

import numpy as np
import pytest

from export.backends.compiled import compile_graph
from export.backends.compiled.machine import GENERIC
from export.ir.graph import Graph, Op, Tensor, constant
from tests.compiled.graphs import Chain
from tests.compiled.support import Case, assert_all_right, file_of, run_file


def test_an_integer_conv_takes_over_a_pad_in_float(micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")
    rng = np.random.default_rng(0)
    chain, x, padded = Chain(rng, "int8"), Tensor((1, 6, 7, 3), "float32"), Tensor((1, 8, 10, 3), "float32")
    chain.x, y = chain.tensor(padded.shape), chain.tensor((1, 6, 8, 5))
    ops = [
        Op("PAD", [x, constant([[0, 0], [0, 2], [2, 1], [0, 0]], "int32")], [padded]),
        Op("QUANTIZE", [padded], [chain.x]),
        Op(
            "CONV_2D",
            [chain.x, *chain.parameters((5, 3, 3, 3), 0)],
            [y],
            {"padding": "VALID", "strideH": 1, "strideW": 1},
        ),
    ]
    graph = Graph({"x": x}, {"y": y}, ops)
    assert len(compile_graph(graph, GENERIC, "net").steps) == 2
    inputs = [np.float32(rng.normal(0, 40, (3, *x.shape)) * chain.x.quantisation.scale)]
    expected = run_file("micro", (file := file_of(graph)).content, file.signature, inputs)
    assert len(np.unique(expected[0])) > 20
    assert_all_right("c", [Case("padded", graph, inputs, expected)])
