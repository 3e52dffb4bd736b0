"""Every op in every type that Micro runs it in, on random grids."""

import functools
import itertools
import os
from contextlib import suppress

import numpy as np
import pytest

from export.backends.compiled.builder import RULES
from export.ir.loops import LOOP_OPS
from export.ir.ops import OPS, Trait
from export.lowering.from_tflite import read_graph
from qship.terminal.console import silenced_output
from tests.compiled.graphs import random_grid, random_values
from tests.compiled.support import Case, assert_all_right, file_of, run_file
from tests.integer.single_ops import CODES, single_op

ONE_GRID = ("AVERAGE_POOL_2D", "L2_POOL_2D", "RESIZE_BILINEAR", "RELU6", "ZEROS_LIKE", "CAST", "ADD_N")
FIXED_OUTPUT = ("SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION", "LOG_SOFTMAX")
POSITIVE = ("LOG", "SQRT", "RSQRT", "POW", "DIV", "FLOOR_DIV", "FLOOR_MOD")
# Micro counts a zero point twice, overflows, or never prepares the op. LiteRT's integer powers do not wrap.
FAULTY = {("ADD_N", "int8"), ("CUMSUM", "int8"), ("DIV", "int8"), ("GREATER", "int16"), ("POW", "int32")}


def test_every_op_has_a_rule():
    assert RULES.keys() - {"ATTENTION", "NORMALISATION"} == OPS.keys() - set(LOOP_OPS)


def random_op(code, dtype, result, rng):
    graph = single_op(code, dtype, result)
    (op,) = graph.ops
    if code == "FAKE_QUANT":
        op.options |= {
            "min": -rng.uniform(0, 3),
            "max": rng.uniform(1, 3),
            "numBits": int(rng.integers(4, 9)),
        }
    if op.data.quantisation and not op.has(Trait.WEIGHTED):
        shared = op.has(Trait.MOVES | Trait.SELECTS) or code in ONE_GRID
        grid = random_grid(rng, dtype)
        for tensor in op.inputs if code in FIXED_OUTPUT else op.inputs + op.outputs:
            if tensor.quantisation:
                tensor.quantisation = grid if shared else random_grid(rng, tensor.dtype)
    return graph


def case_of(graph, rng, calls=12):
    (op,) = graph.ops
    code, dtype = op.code, op.data.dtype
    inputs = [random_values(rng, tensor, calls) for tensor in graph.inputs.values()]
    if code in POSITIVE:
        zero = [x.quantisation.zero_point if x.quantisation else 0 for x in graph.inputs.values()]
        inputs[-1] = np.maximum(inputs[-1], zero[-1] + 1).astype(dtype)
    file = file_of(graph)
    expected = run_file(
        "micro" if op.data.quantisation else "litert-reference", file.content, file.signature, inputs
    )
    tolerance = 2e-6 if expected[0].dtype == "float32" else code == "LOG_SOFTMAX"  # It goes through float.
    return Case(f"{code} on {dtype}", read_graph(file), inputs, expected, tolerance)


@functools.cache
def cases(seed):
    rng, found = np.random.default_rng(seed), []
    ends = [(code, None) for code in CODES] + [
        ("QUANTIZE", "int16"),
        ("QUANTIZE", "uint8"),
        ("CAST", "int32"),
    ]
    for (code, result), dtype in itertools.product(ends, ("float32", "int8", "int16", "int32", "bool")):
        if code.startswith("LOGICAL") != (dtype == "bool") or (code, dtype) in {
            *FAULTY,
            ("QUANTIZE", "int32"),
            ("FAKE_QUANT", "int32"),
        }:
            continue
        with suppress(RuntimeError, ValueError), silenced_output():  # That runtime lacks the pair.
            found.append(case_of(random_op(code, dtype, result, rng), rng))
    return found


@pytest.mark.parametrize("target", ["gcc", "wasm"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("QSHIP_RANDOM_LAYERS", "1"))))
def test_single_ops(seed, target, micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")
    assert len(cases(seed)) >= 200
    assert_all_right(target, cases(seed))


def test_sums_in_int16_are_micro_s_on_many_values(micro):
    """A factor that is rounded to float32 first changes one value in some thousands."""
    if not micro:
        pytest.skip("Micro has no build for this platform")
    rng = np.random.default_rng(5)
    assert_all_right(
        "c", [case_of(random_op(code, "int16", None, rng), rng, 200) for code in ("SUB", "ADD") * 2]
    )
