"""Random chains of layers give Micro's outputs bit for bit on integers, and LiteRT's on floats.

QSHIP_RANDOM_LAYERS=20 runs that many batches.
"""

import functools
import os

import numpy as np
import pytest

from tests.compiled.graphs import Chain, random_values
from tests.compiled.support import Case, assert_all_right, file_of, run_file

KINDS = (
    [("int8", "")] * 4
    + [("int16", "")] * 2
    + [("float32", x) for x in ("float32",) * 3 + ("float16", "int8")]
)


@functools.cache
def cases(batch):
    found = []
    for seed, (dtype, weights) in enumerate(KINDS * 3, 1000 * batch):
        rng = np.random.default_rng(seed)
        graph = Chain(rng, dtype, weights).graph
        file, inputs = file_of(graph), [random_values(rng, graph.inputs["x"])]
        expected = run_file("litert-reference" if weights else "micro", file.content, file.signature, inputs)
        name = f"seed {seed}, {dtype}, {' '.join(op.code for op in graph.ops)}"
        found.append(Case(name, graph, inputs, expected, 1e-5 if weights else 0))
    return found


@pytest.mark.parametrize("target", ["clang", "portable", "c", "cortex-m4", "wasm", "wasm-simd"])
@pytest.mark.parametrize("batch", range(int(os.environ.get("QSHIP_RANDOM_LAYERS", "1"))))
def test_random_layers(batch, target, micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")
    assert_all_right(target, cases(batch))
