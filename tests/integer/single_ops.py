"""The smallest file for each op and type, to ask a real runtime or compiler whether it takes the pair."""

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.ops import OPS, Trait

IMAGE = (1, 4, 4, 4)
_POOL = {"padding": "VALID", "strideH": 2, "strideW": 2, "filterHeight": 2, "filterWidth": 2}
_SLIDE = {"padding": "SAME", "strideH": 1, "strideW": 1}
_PADS = [[0, 0], [1, 1], [1, 1], [0, 0]]
# Operands (x is data, w weights, b their bias, k one value; lists are int32), the output's shape, options.
_FORMS = {
    "CONV_2D": (["x", "w", "b"], IMAGE, _SLIDE),
    "DEPTHWISE_CONV_2D": (["x", "w", "b"], IMAGE, {**_SLIDE, "depthMultiplier": 1}),
    "TRANSPOSE_CONV": ([list(IMAGE), "w", "x", "b"], IMAGE, _SLIDE),
    "FULLY_CONNECTED": (["x", "w", "b"], (16, 4), {"keepNumDims": False}),
    "BATCH_MATMUL": (["x", "x"], IMAGE, {"adjX": False}),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"), (["x"], (1, 2, 2, 4), _POOL)),
    **dict.fromkeys(
        ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
        (["x", [8, 8]], (1, 8, 8, 4), {"halfPixelCenters": True, "alignCorners": False}),
    ),
    "SOFTMAX": (["x"], IMAGE, {"beta": 1.0}),
    "LOG_SOFTMAX": (["x"], IMAGE, {}),
    "L2_NORMALIZATION": (["x"], IMAGE, {"fusedActivationFunction": "NONE"}),
    "LEAKY_RELU": (["x"], IMAGE, {"alpha": 0.1}),
    "GELU": (["x"], IMAGE, {"approximate": False}),
    **dict.fromkeys(("ADD", "SUB"), (["x", "x"], IMAGE, {"potScaleInt16": False})),
    **dict.fromkeys(("MUL", "DIV"), (["x", "x"], IMAGE, {"fusedActivationFunction": "NONE"})),
    "ADD_N": (["x", "x"], IMAGE, {}),
    **dict.fromkeys(("SELECT", "SELECT_V2"), (["condition", "x", "x"], IMAGE, {})),
    **dict.fromkeys(
        ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), (["x", [1, 2]], (1, 1, 1, 4), {"keepDims": True})
    ),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), (["x", 3], IMAGE[:3], {"outputType": "INT32"})),
    "CUMSUM": (["x", 3], IMAGE, {"reverse": False}),
    "RESHAPE": (["x", [1, 64]], (1, 64), {}),
    "TRANSPOSE": (["x", [0, 3, 1, 2]], IMAGE, {}),
    "CONCATENATION": (["x", "x"], (1, 4, 4, 8), {"axis": 3}),
    "SPLIT": ([3, "x"], IMAGE, {"numSplits": 1}),
    "SPLIT_V": (["x", [4], 3], IMAGE, {"numSplits": 1}),
    "STRIDED_SLICE": (["x", [0] * 4, [1, 2, 4, 4], [1] * 4], (1, 2, 4, 4), {"beginMask": 0}),
    "SLICE": (["x", [0] * 4, [1, 2, 4, 4]], (1, 2, 4, 4), {}),
    "REVERSE_V2": (["x", [2]], IMAGE, {}),
    "GATHER": (["x", [1, 0]], (1, 2, 4, 4), {"axis": 1}),
    "GATHER_ND": (["x", [[0, 1]]], (1, 4, 4), {}),
    "PAD": (["x", _PADS], (1, 6, 6, 4), {}),
    "PADV2": (["x", _PADS, "k"], (1, 6, 6, 4), {}),
    "MIRROR_PAD": (["x", _PADS], (1, 6, 6, 4), {"mode": "REFLECT"}),
    "SQUEEZE": (["x"], IMAGE[1:], {"squeezeDims": [0]}),
    "EXPAND_DIMS": (["x", 0], (1, *IMAGE), {}),
    "PACK": (["x", "x"], (2, *IMAGE), {"valuesCount": 2}),
    "UNPACK": (["x"], IMAGE[1:], {"num": 1}),
    "TILE": (["x", [1, 1, 1, 2]], (1, 4, 4, 8), {}),
    "BROADCAST_TO": (["x", [2, 4, 4, 4]], (2, 4, 4, 4), {}),
    "DEPTH_TO_SPACE": (["x"], (1, 8, 8, 1), {"blockSize": 2}),
    "SPACE_TO_DEPTH": (["x"], (1, 2, 2, 16), {"blockSize": 2}),
    "SPACE_TO_BATCH_ND": (["x", [2, 2], [[0, 0], [0, 0]]], (4, 2, 2, 4), {}),
    "BATCH_TO_SPACE_ND": (["x", [1, 1], [[0, 0], [0, 0]]], IMAGE, {}),
}
CODES = sorted({*_FORMS, *(code for code, op in OPS.items() if Trait.ELEMENTWISE in op.traits)})
_WEIGHT_SHAPES = {"FULLY_CONNECTED": (4, 4), "DEPTHWISE_CONV_2D": (1, 1, 1, 4)}
_RESULT_GRIDS = {
    ("SOFTMAX", "int8"): (2**-8, -128),
    ("LOGISTIC", "int8"): (2**-8, -128),
    ("TANH", "int8"): (2**-7, 0),
    ("L2_NORMALIZATION", "int8"): (2**-7, 0),
    ("LOG_SOFTMAX", "int8"): (2**-4, 127),
    **{(code, "int16"): (2**-15, 0) for code in ("SOFTMAX", "LOGISTIC", "TANH")},
}


def _grid(dtype, step=2**-4, zero=0):
    return Quantisation(np.float32([step]), zero) if dtype in ("int8", "uint8", "int16") else None


def single_op(code, dtype, result=None):
    names, shape, options = _FORMS.get(code) or (["x"] * len(OPS[code].operands), IMAGE, {})
    inputs, grid = {}, _grid(dtype)

    def operand(name):
        if not isinstance(name, str):
            return constant(name, "int32")
        if name in ("x", "condition"):
            tensor = Tensor(IMAGE, dtype, quantisation=grid) if name == "x" else Tensor(IMAGE, "bool")
            return inputs.setdefault(f"x{len(inputs)}", tensor)
        size, stored, step = {
            "w": (_WEIGHT_SHAPES.get(code, (4, 1, 1, 4)), "int8", 2**-4),
            "b": ((4,), "int64" if dtype == "int16" else "int32", 2**-8),
            "k": ((), dtype, 2**-4),
        }[name]
        tensor = constant(np.ones(size), stored if grid else dtype)
        tensor.quantisation = _grid(dtype, step)
        return tensor

    op = Op(code, list(map(operand, names)), [], dict(options))
    usual = {
        "ARG_MAX": "int32",
        "ARG_MIN": "int32",
        "DEQUANTIZE": "float32",
        "CAST": "float32",
        "QUANTIZE": "int8",
    }
    result = result or ("bool" if op.has(Trait.COMPARES) else usual.get(code, dtype))
    kind = "int16" if (code, result) == ("QUANTIZE", "int32") else result  # It needs a scale.
    op.outputs = [Tensor(shape, result, quantisation=_grid(kind, *_RESULT_GRIDS.get((code, dtype), ())))]
    return Graph(inputs, {"y": op.output}, [op])
