"""The ops' shape rules, evaluations and bounds, held against LiteRT."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from export.backends.tflite.writer import write_tflite
from export.ir.builder import GraphBuilder
from export.ir.graph import Tensor, constant
from export.ir.intervals import extent
from export.ir.ops import OPS
from export.ir.validation import InvalidGraphError, validate
from tests.integer.single_ops import CODES, single_op
from tests.lowering.direct import run_on

X = (2, 7, 6, 4)
_STRIDED = {"strideH": 2, "strideW": 3}
_DILATED = {**_STRIDED, "dilationHFactor": 3, "dilationWFactor": 1}
# A tuple is the shape of an input, an array is weights, and anything else is an int32 constant.
SHAPED = [
    ("CONV_2D", [X, np.ones((5, 2, 3, 4)), np.ones(5)], {"padding": "SAME", **_DILATED}),
    ("CONV_2D", [X, np.ones((6, 2, 3, 2)), np.ones(6)], {"padding": "VALID", **_DILATED}),
    ("DEPTHWISE_CONV_2D", [X, np.ones((1, 3, 2, 8)), np.ones(8)], {"depthMultiplier": 2, **_DILATED}),
    ("TRANSPOSE_CONV", [[2, 14, 18, 3], np.ones((3, 3, 3, 4)), X], {"padding": "SAME", **_STRIDED}),
    ("FULLY_CONNECTED", [X, np.ones((3, 8)), np.ones(3)], {"keepNumDims": False}),
    ("FULLY_CONNECTED", [X, np.ones((3, 4)), np.ones(3)], {"keepNumDims": True}),
    ("BATCH_MATMUL", [X, (1, 5, 6)], {"adjX": True, "adjY": True}),
    ("MAX_POOL_2D", [X], {"padding": "VALID", "filterHeight": 3, "filterWidth": 4, **_STRIDED}),
    ("MEAN", [X, [-1, 1, 3]], {"keepDims": False}),
    ("ARG_MAX", [X, -2], {"outputType": "INT32"}),
    ("RESHAPE", [X, [3, -1, 2]], {}),
    ("SQUEEZE", [(1, 3, 1, 1)], {"squeezeDims": [-1, 0]}),
    ("EXPAND_DIMS", [X, -2], {}),
    ("TRANSPOSE", [X, [3, 0, 2, 1]], {}),
    ("CONCATENATION", [X, (2, 7, 1, 4)], {"axis": -2}),
    ("PACK", [(3, 4), (3, 4)], {"axis": -1, "valuesCount": 2}),
    ("UNPACK", [X], {"axis": -1, "num": 4}),
    ("SPLIT", [-2, X], {"numSplits": 3}),
    ("SPLIT_V", [X, [2, -1, 1], 1], {"numSplits": 3}),
    ("STRIDED_SLICE", [X, [0, -2, 1], [1, 0, 99], [1, -2, 2]], {"shrinkAxisMask": 1, "endMask": 2}),
    ("STRIDED_SLICE", [X, [0, 0, 1], [0, 0, 3], [1, 1, 1]], {"ellipsisMask": 1, "newAxisMask": 2}),
    ("SLICE", [X, [1, 2, 0, 1], [1, -1, 3, -1]], {}),
    ("GATHER", [X, [[0, 1, 2], [2, 1, 0]]], {"axis": 2, "batchDims": 1}),
    ("GATHER", [X, 1], {"axis": -1}),
    ("GATHER_ND", [X, [[[0, 1]], [[1, 1]]]], {}),
    ("EMBEDDING_LOOKUP", [[0, 1, 1], (2, 5)], {}),
    ("SPACE_TO_BATCH_ND", [X, [2, 3], [[1, 0], [2, 1]]], {}),
    ("BATCH_TO_SPACE_ND", [(6, 2, 3, 4), [2, 3], [[1, 0], [2, 1]]], {}),
    ("TOPK_V2", [X, 3], {}),
]


@pytest.mark.parametrize(("code", "operands", "options"), SHAPED)
def test_litert_finds_the_same_shapes(code, operands, options):
    g = GraphBuilder()
    inputs = [
        g.graph.inputs.setdefault(f"x{place}", Tensor(x, "float32"))
        if isinstance(x, tuple)
        else constant(x, "float32" if isinstance(x, np.ndarray) else "int32")
        for place, x in enumerate(operands)
    ]
    outputs = g.emit_many(code, inputs, **options)
    inferred = [y.shape for y in outputs]
    if code != "SLICE":  # For this op, LiteRT checks the sizes in the file.
        for y in outputs:
            y.shape = (1,) * len(y.shape)  # So LiteRT cannot take the sizes from the file.
    if code in ("ARG_MAX", "TOPK_V2"):
        outputs[-1].dtype = "int32"
    g.graph.outputs = {f"y{place}": y for place, y in enumerate(outputs)}
    interpreter = Interpreter(
        model_content=write_tflite(g.graph), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert [tuple(y["shape"]) for y in interpreter.get_output_details()] == inferred


@pytest.mark.parametrize("code", CODES)
def test_the_validator_sees_any_wrong_shape(code):
    graph = single_op(code, "float32")
    validate(graph)
    (op,) = graph.ops
    op.outputs = [replace(op.output, shape=(*op.output.shape, 1))]  # It holds as many values.
    with pytest.raises(InvalidGraphError, match="should give the shape"):
        validate(graph)


@pytest.mark.parametrize("code", [code for code, definition in OPS.items() if definition.evaluate])
def test_evaluation_and_bounds_agree_with_litert(code):
    graph = single_op(code, "bool" if code.startswith("LOGICAL") else "float32")
    (op,), rng = graph.ops, np.random.default_rng(0)
    least = 0.1 if code in ("LOG", "POW", "RSQRT", "SQRT") else -8
    arrays = [
        rng.random(x.shape) < 0.5 if x.dtype == "bool" else rng.uniform(least, 8, x.shape).astype(x.dtype)
        for x in op.inputs
    ]
    (result,) = run_on("litert-reference", graph, arrays)
    np.testing.assert_allclose(op.evaluate(*arrays), result, rtol=1e-5, atol=1e-6)
    if bounds := op.bounds(*(extent(arrays[op.inputs.index(x)]) for x in op.carried)):
        result = result.astype(np.float64)
        slack = 1e-5 * np.abs(result)
        assert ((bounds[0] <= result + slack) & (result - slack <= bounds[1])).all()
