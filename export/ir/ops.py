"""Every op that a graph may hold. Names, operand order and attributes are those of TFLite's schema."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from export.ir import intervals, loops, shapes
from export.ir.curves import gelu
from export.ir.intervals import LARGEST_FLOAT, Bounds, absolute, clipped, hull, product, total
from export.ir.sizes import largest
from qship.arrays import Array, Shape

if TYPE_CHECKING:
    from export.ir.graph import Op


class Trait(Flag):
    NONE = 0
    MOVES = auto()  # Each output value is one of the data's, or padding. So any type and scale will do.
    SELECTS = auto()  # Each output value is one of the operands', and which one depends on the values.
    ELEMENTWISE = auto()  # Each output cell depends on that cell of the operands, which broadcast.
    ACTIVATION = auto()  # It is an elementwise function of one operand, such as follows a layer.
    COMPARES = auto()  # It gives booleans.
    REDUCES = auto()  # It reduces the axes in its second operand.
    WEIGHTED = auto()  # Its second operand is the weights, and its last the bias.
    FUSES = auto()  # A RELU or RELU6 after it may become its fusedActivationFunction.
    INTEGERS = auto()  # Lowering also gives it whole numbers as int32, which wrap on overflow.


@dataclass(frozen=True)
class OpDef:
    # The operands that carry values are x, y and parts. A last name may end in ? (optional) or * (many).
    operands: tuple[str, ...]
    traits: Trait
    attributes: Mapping[str, Any]  # Each has the value that it takes when it is left out.
    infer: Callable[[Op], list[Shape]]  # Gives the shapes of the outputs.
    # An elementwise op computes its result from the op and an array for each operand.
    evaluate: Callable[..., Array] | None = None
    # Bounds the result, from the op and the bounds of each carried operand. None stands for any value.
    bounds: Callable[..., Bounds | None] | None = None
    channel_axis: int = 0  # This axis of the weights holds the output channels.

    @property
    def data_operand(self) -> int:
        return self.operands.index("x") if "x" in self.operands else 0


OPS: dict[str, OpDef] = {}
# An op may end in one of these, as its fusedActivationFunction. All but NONE are ops too.
CLAMPS: dict[str, Bounds] = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def _define(
    codes: str,
    operands: str,
    infer: Callable[[Op], list[Shape]],
    traits: Trait = Trait.NONE,
    evaluate: Callable[..., Array] | None = None,
    bounds: Callable[..., Bounds | None] | None = None,
    channel_axis: int = 0,
    **attributes: Any,
) -> None:
    if bounds is None and traits & (Trait.MOVES | Trait.SELECTS):
        bounds = _within_operands
    definition = OpDef(tuple(operands.split()), traits, attributes, infer, evaluate, bounds, channel_axis)
    OPS.update(dict.fromkeys(codes.split(), definition))


def _elementwise(
    codes: str,
    operands: str,
    evaluate: Callable[..., Array] | None,
    bounds: Callable[..., Bounds | None] | None = None,
    traits: Trait = Trait.NONE,
    **attributes: Any,
) -> None:
    _define(codes, operands, shapes.broadcast, traits | Trait.ELEMENTWISE, evaluate, bounds, **attributes)


def _numpy(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda op, *operands: function(*operands)


def _clamp(op: Op, x: Array) -> Array:
    return x.clip(*CLAMPS[op.code])


def _clamp_bounds(op: Op, x: Bounds) -> Bounds:
    return clipped(x, *CLAMPS[op.code])


def _within_operands(op: Op, *operands: Bounds) -> Bounds:
    return hull(*operands)


def _linear_bounds(op: Op, x: Bounds) -> Bounds | None:
    weights, bias = op.inputs[1].data, op.inputs[-1].data
    if weights is None or bias is None or (x[0] < 0 and x[1] > intervals.LARGEST_INT32):
        return None  # Such bounds would not be worth a pass over the weights.
    return total(
        product(product(x, intervals.extent(weights)), (1, weights.shape[1])), intervals.extent(bias)
    )


def _matmul_bounds(op: Op, x: Bounds, y: Bounds) -> Bounds:
    return product(product(x, y), (1, max(map(largest, op.data.shape[-2:]))))


def _product_bounds(op: Op, x: Bounds, y: Bounds) -> Bounds:
    return product(absolute(x), absolute(x)) if op.inputs[0] is op.inputs[1] else product(x, y)


def _quotient_bounds(op: Op, x: Bounds, y: Bounds) -> Bounds:
    return intervals.whole_quotient(x, y) if op.output.dtype == "int32" else intervals.quotient(x, y)


def _remainder_bounds(op: Op, x: Bounds, y: Bounds) -> Bounds:
    gap = 1 if op.output.dtype == "int32" else 0
    return min(y[0] + gap, 0), max(y[1] - gap, 0)


def _rounded_bounds(op: Op, x: Bounds) -> Bounds:
    return float(np.floor(x[0])), float(np.ceil(x[1]))


def _sum_bounds(op: Op, x: Bounds) -> Bounds:
    count = math.prod(op.data.shape[axis] for axis in shapes.numbers(op.inputs[1]))
    return product(x, (1 if op.code == "SUM" else 0, largest(count)))


def _index_bounds(op: Op, x: Bounds) -> Bounds:
    return 0, largest(op.data.shape[op.inputs[1].values.item()]) - 1


_FUSED: dict[str, Any] = {"fusedActivationFunction": "NONE"}
_BIASED: dict[str, Any] = {"quantizedBiasType": "FLOAT32", **_FUSED}
_WINDOW: dict[str, Any] = {"padding": "SAME", "strideH": 1, "strideW": 1, **_FUSED}
_DILATED: dict[str, Any] = {**_WINDOW, "dilationHFactor": 1, "dilationWFactor": 1}
_POOL: dict[str, Any] = {**_WINDOW, "filterHeight": 1, "filterWidth": 1}
_RESIZE: dict[str, Any] = {"alignCorners": False, "halfPixelCenters": False}
_SUMMED: dict[str, Any] = {"potScaleInt16": True, **_FUSED}
_MASKS: dict[str, Any] = dict.fromkeys(
    ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask", "offset"), 0
)
_LAYER, _ARITHMETIC = Trait.WEIGHTED | Trait.FUSES, Trait.INTEGERS | Trait.FUSES
_MOVES, _SELECTS = Trait.MOVES | Trait.INTEGERS, Trait.SELECTS | Trait.INTEGERS
_ACTIVATION = Trait.ACTIVATION

# Layers. Images are (batch, height, width, channels). A CONV_2D has groups if its weights take fewer
# channels than x has. A FULLY_CONNECTED reads x as rows, whatever its shape.
_OPERANDS = "x weights bias?"
_define("CONV_2D", _OPERANDS, shapes.conv, _LAYER, **_DILATED | _BIASED)
_define("DEPTHWISE_CONV_2D", _OPERANDS, shapes.conv, _LAYER, channel_axis=3, depthMultiplier=1, **_DILATED)
_define(
    "TRANSPOSE_CONV", "shape weights x bias?", shapes.transposed_conv, Trait.WEIGHTED, **_WINDOW | _BIASED
)
_define(
    "FULLY_CONNECTED", _OPERANDS, shapes.linear, _LAYER, None, _linear_bounds, keepNumDims=False, **_BIASED
)
_define("BATCH_MATMUL", "x y", shapes.matmul, bounds=_matmul_bounds, adjX=False, adjY=False)
_define("MAX_POOL_2D", "x", shapes.pool, Trait.SELECTS, **_POOL)
_define("AVERAGE_POOL_2D", "x", shapes.pool, bounds=_within_operands, **_POOL)
_define("L2_POOL_2D", "x", shapes.pool, **_POOL)
_define("RESIZE_BILINEAR", "x size", shapes.resize, bounds=_within_operands, **_RESIZE)
_define("RESIZE_NEAREST_NEIGHBOR", "x size", shapes.resize, Trait.MOVES, **_RESIZE)

# These three work along the last axis.
_define("SOFTMAX", "x", shapes.same, bounds=lambda op, x: (0, 1), beta=1.0)
_define("LOG_SOFTMAX", "x", shapes.same, bounds=lambda op, x: (x[0] - x[1] - 32, 0))
_define("L2_NORMALIZATION", "x", shapes.same, **_FUSED)

# Elementwise functions of one operand.
_elementwise("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1", "x", _clamp, _clamp_bounds, _ACTIVATION)
_elementwise("LOGISTIC", "x", lambda op, x: 1 / (1 + np.exp(-x)), lambda op, x: (0, 1), _ACTIVATION)
_elementwise("TANH", "x", _numpy(np.tanh), lambda op, x: (-1, 1), _ACTIVATION)
_elementwise("ELU", "x", lambda op, x: np.maximum(x, np.expm1(np.minimum(x, 0))), None, _ACTIVATION)
_elementwise("HARD_SWISH", "x", lambda op, x: x * np.clip(x / 6 + 0.5, 0, 1), None, _ACTIVATION)
_elementwise(
    "GELU", "x", lambda op, x: gelu(x, op.option("approximate")), None, _ACTIVATION, approximate=False
)
_elementwise(
    "LEAKY_RELU", "x", lambda op, x: np.where(x > 0, x, x * op.option("alpha")), None, _ACTIVATION, alpha=0.0
)
_elementwise("CEIL", "x", _numpy(np.ceil), _rounded_bounds)
_elementwise("FLOOR", "x", _numpy(np.floor), _rounded_bounds)
_elementwise("ROUND", "x", _numpy(np.rint), _rounded_bounds)
_elementwise("SIGN", "x", _numpy(np.sign))
_elementwise("SIN", "x", _numpy(np.sin), lambda op, x: (-1, 1))
_elementwise("COS", "x", _numpy(np.cos), lambda op, x: (-1, 1))
_elementwise("EXP", "x", _numpy(np.exp), lambda op, x: (math.exp(min(x[0], 88)), math.exp(min(x[1], 89))))
_elementwise("LOG", "x", _numpy(np.log), lambda op, x: intervals.logarithm(x))
_elementwise("SQRT", "x", _numpy(np.sqrt), lambda op, x: (math.sqrt(max(x[0], 0)), math.sqrt(max(x[1], 0))))
_elementwise("RSQRT", "x", lambda op, x: 1 / np.sqrt(x), lambda op, x: (0, LARGEST_FLOAT))
_elementwise("SQUARE", "x", _numpy(np.square))
_elementwise("ABS", "x", _numpy(np.abs), lambda op, x: absolute(x), Trait.INTEGERS)
_elementwise("NEG", "x", _numpy(np.negative), lambda op, x: (-x[1], -x[0]), Trait.INTEGERS)
_elementwise("ZEROS_LIKE", "x", _numpy(np.zeros_like), lambda op, x: (0, 0), Trait.INTEGERS)

# Elementwise arithmetic. On integers, DIV rounds towards zero. FLOOR_MOD's result has the sign of y.
_elementwise("ADD", "x y", _numpy(np.add), lambda op, x, y: total(x, y), _ARITHMETIC, **_SUMMED)
_elementwise(
    "SUB", "x y", _numpy(np.subtract), lambda op, x, y: total(x, (-y[1], -y[0])), _ARITHMETIC, **_SUMMED
)
_elementwise("MUL", "x y", _numpy(np.multiply), _product_bounds, _ARITHMETIC, **_FUSED)
_elementwise("DIV", "x y", _numpy(np.divide), _quotient_bounds, _ARITHMETIC, **_FUSED)
_elementwise("FLOOR_DIV", "x y", _numpy(np.floor_divide))
_elementwise("FLOOR_MOD", "x y", _numpy(np.mod), _remainder_bounds, Trait.INTEGERS)
_elementwise(
    "MAXIMUM", "x y", _numpy(np.maximum), lambda op, x, y: (max(x[0], y[0]), max(x[1], y[1])), _SELECTS
)
_elementwise(
    "MINIMUM", "x y", _numpy(np.minimum), lambda op, x, y: (min(x[0], y[0]), min(x[1], y[1])), _SELECTS
)
_elementwise("POW", "x y", _numpy(np.power), lambda op, x, y: intervals.power(x, y))
_elementwise("PRELU", "x y", lambda op, x, y: np.where(x > 0, x, x * y))
_elementwise("SQUARED_DIFFERENCE", "x y", lambda op, x, y: np.square(x - y))
_elementwise("ADD_N", "parts*", lambda op, *parts: sum(parts[1:], parts[0]))

# Elementwise logic. The condition of a SELECT may pick whole rows.
for _code in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
    _elementwise(_code, "x y", _numpy(getattr(np, _code.lower())), None, Trait.INTEGERS | Trait.COMPARES)
_elementwise("LOGICAL_AND", "x y", _numpy(np.logical_and))
_elementwise("LOGICAL_OR", "x y", _numpy(np.logical_or))
_elementwise("LOGICAL_NOT", "x", _numpy(np.logical_not))
_elementwise("SELECT_V2", "condition x y", _numpy(np.where), None, _SELECTS)
_define("SELECT", "condition x y", shapes.same, _SELECTS | Trait.ELEMENTWISE)

# Conversions to the output's type. CAST rounds floats towards zero.
_elementwise("CAST", "x", lambda op, x: x, _within_operands, Trait.INTEGERS)
_elementwise("QUANTIZE DEQUANTIZE", "x", None)
# Quantising takes this learned scale away.
_elementwise("FAKE_QUANT", "x", None, min=0.0, max=0.0, numBits=8)

# Along axes. ARG_MAX and ARG_MIN give the first among equals.
_define("MEAN", "x axes", shapes.reduction, Trait.REDUCES, bounds=_within_operands, keepDims=False)
_define("SUM", "x axes", shapes.reduction, Trait.REDUCES | Trait.INTEGERS, bounds=_sum_bounds, keepDims=False)
_define("REDUCE_MAX REDUCE_MIN", "x axes", shapes.reduction, Trait.REDUCES | _SELECTS, keepDims=False)
_define(
    "ARG_MAX ARG_MIN", "x axis", shapes.reduction, Trait.INTEGERS, None, _index_bounds, outputType="INT32"
)
_define("CUMSUM", "x axis", shapes.same, Trait.INTEGERS, bounds=_sum_bounds, exclusive=False, reverse=False)

# Movement. The TFLite writer adds SHAPE where a size varies.
_define("RESHAPE", "x shape?", shapes.reshape, _MOVES)
_define("TRANSPOSE", "x axes", shapes.transpose, _MOVES)
_define("CONCATENATION", "parts*", shapes.concatenation, _MOVES, axis=0, **_FUSED)
_define("SPLIT", "axis x", shapes.split, _MOVES, numSplits=1)
_define("STRIDED_SLICE", "x begin end strides", shapes.strided_slice, _MOVES, **_MASKS)
_define("REVERSE_V2", "x axes", shapes.same, _MOVES)
_define("GATHER", "x indices", shapes.gather, _MOVES, axis=0, batchDims=0)
_define("PAD", "x pads", shapes.pad, _MOVES, bounds=lambda op, x: hull(x, (0, 0)))
_define("PADV2", "x pads y", shapes.pad, _MOVES)
_define("MIRROR_PAD", "x pads", shapes.pad, _MOVES, mode="REFLECT")
_define("DEPTH_TO_SPACE", "x", shapes.depth_to_space, Trait.MOVES, blockSize=1)
_define("SPACE_TO_DEPTH", "x", shapes.space_to_depth, Trait.MOVES, blockSize=1)
_define("SHAPE", "x", lambda op: [(len(op.data.shape),)], outType="INT32")

# Gives the places of the boxes that are kept, best first and padded with zeros, and their count. A box is
# dropped if its score is not over the one threshold, or if it overlaps a better one by at least the other.
SUPPRESSION = "NON_MAX_SUPPRESSION_V4"
_define(
    SUPPRESSION,
    "boxes scores most iou_threshold score_threshold",
    shapes.suppression,
    bounds=lambda op: (0, largest(op.data.shape[0])),
)

# Loops, which `loops.py` describes. They are no ops of TFLite: its writer makes a WHILE of them.
_define("SCAN", "length states*", loops.scan_shapes, reverse=False)
_define("END_SCAN", "step length results*", loops.end_shapes, states=0)

# Most of the rest come only from other converters.
_define("SQUEEZE", "x", shapes.squeeze, Trait.MOVES, squeezeDims=None)
_define("EXPAND_DIMS", "x axis", shapes.expand_dims, Trait.MOVES)
_define("SLICE", "x begin size", shapes.plain_slice, Trait.MOVES)
_define("SPLIT_V", "x sizes axis", shapes.uneven_split, Trait.MOVES, numSplits=1)
_define("PACK", "parts*", shapes.pack, Trait.MOVES, axis=0, valuesCount=0)
_define("UNPACK", "x", shapes.unpack, Trait.MOVES, axis=0, num=0)
_define("TILE", "x repeats", shapes.tile, Trait.MOVES)
_define("BROADCAST_TO", "x shape", shapes.stated, Trait.MOVES)
_define("FILL", "shape x", shapes.stated, Trait.MOVES)
_define("GATHER_ND", "x indices", shapes.gather_by_tuples, Trait.MOVES)
_define("EMBEDDING_LOOKUP", "indices x", shapes.embedding, Trait.MOVES)
_define("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "x blocks pads", shapes.batch_blocks, Trait.MOVES)
_define("REDUCE_PROD REDUCE_ANY REDUCE_ALL", "x axes", shapes.reduction, Trait.REDUCES, keepDims=False)
_define("ONE_HOT", "indices depth on off", shapes.one_hot, axis=0)
_define("TOPK_V2", "x k", shapes.top_k)
