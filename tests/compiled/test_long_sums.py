"""Small terms do not vanish beside a large total."""

import numpy as np
import pytest

from export.ir.builder import GraphBuilder, add_output
from export.ir.graph import Graph, Tensor, integers
from tests.compiled.support import Case, assert_all_right


def case_of(code, x, expected, *axes):
    g = GraphBuilder(Graph({"x": Tensor(x.shape, "float32")}))
    add_output(g, "y", g.emit(code, [g.graph.inputs["x"], *map(integers, axes)]))
    return Case(f"{code} of {x.shape}", g.graph, [x[None].astype(np.float32)], [expected[None]], 3e-6)


@pytest.mark.parametrize("target", ["gcc", "wasm"])
def test_long_sums_keep_their_digits(target):
    scores, image = np.full((2, 6625), -17.0), np.full((20000, 19), 0.1)
    scores[:, 0] = 0
    probabilities = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    cases = [case_of("SOFTMAX", scores, probabilities), case_of("MEAN", image, image.mean(0), [0])]
    assert_all_right(target, cases)
