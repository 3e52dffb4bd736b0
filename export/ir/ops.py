"""Every op that a graph may hold. Names, operand order and attributes are those of TFLite's schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any


class Trait(Flag):
    NONE = 0
    MOVES = auto()  # Each output value is one of the data's, or padding. So any type and grid will do.
    SELECTS = auto()  # Likewise, but which one depends on the values.
    ELEMENTWISE = auto()  # Each output cell depends on that cell of the operands, which broadcast.
    ACTIVATION = auto()  # An elementwise function of one operand, as follows a layer.
    COMPARES = auto()  # Gives booleans.
    REDUCES = auto()  # Over the axes in its second operand.
    WEIGHTED = auto()  # Its second operand is the weights, and its last the bias.
    FUSES = auto()  # A RELU or RELU6 after it may become its fusedActivationFunction.
    INTEGERS = auto()  # Lowering also gives it whole numbers as int32, which wrap on overflow.


@dataclass(frozen=True)
class OpDef:
    # The operands that carry values are x, y and parts. A last name may end in ? (optional) or * (many).
    operands: tuple[str, ...]
    traits: Trait
    attributes: Mapping[str, Any]  # With the value that one has when it is left out.
    channel_axis: int = 0  # The weights' axis of output channels.
    many_outputs: bool = False

    @property
    def data_operand(self) -> int:
        return self.operands.index("x") if "x" in self.operands else 0


OPS: dict[str, OpDef] = {}


def _define(
    codes: str, operands: str, traits: Trait = Trait.NONE, channel_axis: int = 0, **attributes: Any
) -> None:
    for code in codes.split():
        splits = code in ("SPLIT", "SPLIT_V", "UNPACK", "TOPK_V2")
        OPS[code] = OpDef(tuple(operands.split()), traits, attributes, channel_axis, splits)


_FUSED: dict[str, Any] = {"fusedActivationFunction": "NONE"}
_WINDOW: dict[str, Any] = {"padding": "SAME", "strideH": 1, "strideW": 1, **_FUSED}
_DILATED: dict[str, Any] = {**_WINDOW, "dilationHFactor": 1, "dilationWFactor": 1}
_POOL: dict[str, Any] = {**_WINDOW, "filterHeight": 1, "filterWidth": 1}
_RESIZE: dict[str, Any] = {"alignCorners": False, "halfPixelCenters": False}
_MASKS: dict[str, Any] = dict.fromkeys(
    ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask", "offset"), 0
)
_LAYER = Trait.WEIGHTED | Trait.FUSES
_EACH, _WHOLE = Trait.ELEMENTWISE, Trait.ELEMENTWISE | Trait.INTEGERS
_ACTIVATION, _MOVES = Trait.ELEMENTWISE | Trait.ACTIVATION, Trait.MOVES | Trait.INTEGERS

# Layers. Images are (batch, height, width, channels). A CONV_2D has groups if its weights take fewer
# channels than x has. A FULLY_CONNECTED reads x as rows, whatever its shape.
_define("CONV_2D", "x weights bias?", _LAYER, quantizedBiasType="FLOAT32", **_DILATED)
_define("DEPTHWISE_CONV_2D", "x weights bias?", _LAYER, channel_axis=3, depthMultiplier=1, **_DILATED)
_define("TRANSPOSE_CONV", "shape weights x bias?", Trait.WEIGHTED, quantizedBiasType="FLOAT32", **_WINDOW)
_define(
    "FULLY_CONNECTED", "x weights bias?", _LAYER, keepNumDims=False, quantizedBiasType="FLOAT32", **_FUSED
)
_define("BATCH_MATMUL", "x y", adjX=False, adjY=False)
_define("MAX_POOL_2D", "x", Trait.SELECTS, **_POOL)
_define("AVERAGE_POOL_2D L2_POOL_2D", "x", **_POOL)
_define("RESIZE_BILINEAR", "x size", **_RESIZE)
_define("RESIZE_NEAREST_NEIGHBOR", "x size", Trait.MOVES, **_RESIZE)
_define("SOFTMAX", "x", beta=1.0)  # These three work along the last axis.
_define("LOG_SOFTMAX", "x")
_define("L2_NORMALIZATION", "x", **_FUSED)

# Elementwise.
_define("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LOGISTIC TANH ELU HARD_SWISH", "x", _ACTIVATION)
_define("LEAKY_RELU", "x", _ACTIVATION, alpha=0.0)
_define("GELU", "x", _ACTIVATION, approximate=False)
_define("CEIL COS EXP FLOOR LOG ROUND RSQRT SIGN SIN SQRT SQUARE", "x", _EACH)
_define("ABS NEG ZEROS_LIKE", "x", _WHOLE)
_define("ADD SUB", "x y", _WHOLE | Trait.FUSES, potScaleInt16=True, **_FUSED)
_define("MUL DIV", "x y", _WHOLE | Trait.FUSES, **_FUSED)  # On integers, DIV rounds towards zero.
_define("FLOOR_MOD", "x y", _WHOLE)  # The result has the sign of y.
_define("MAXIMUM MINIMUM", "x y", _WHOLE | Trait.SELECTS)
_define("FLOOR_DIV POW PRELU SQUARED_DIFFERENCE", "x y", _EACH)
_define("ADD_N", "parts*", _EACH)
_define("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", "x y", _WHOLE | Trait.COMPARES)
_define("LOGICAL_AND LOGICAL_OR", "x y", _EACH)
_define("LOGICAL_NOT", "x", _EACH)
_define("SELECT SELECT_V2", "condition x y", _WHOLE | Trait.SELECTS)
_define("CAST", "x", _WHOLE)  # To the output's type. Floats round towards zero.
_define("QUANTIZE DEQUANTIZE", "x", _EACH)
_define("FAKE_QUANT", "x", _EACH, min=0.0, max=0.0, numBits=8)  # A learned grid, which quantising takes away.

# Along axes.
_define("MEAN", "x axes", Trait.REDUCES, keepDims=False)
_define("SUM", "x axes", Trait.REDUCES | Trait.INTEGERS, keepDims=False)
_define("REDUCE_MAX REDUCE_MIN", "x axes", Trait.REDUCES | Trait.INTEGERS | Trait.SELECTS, keepDims=False)
_define("ARG_MAX ARG_MIN", "x axis", Trait.INTEGERS, outputType="INT32")  # The first among equals.
_define("CUMSUM", "x axis", Trait.INTEGERS, exclusive=False, reverse=False)

# Movement.
_define("RESHAPE", "x shape?", _MOVES)  # The output's own shape is the one that counts.
_define("TRANSPOSE", "x axes", _MOVES)
_define("CONCATENATION", "parts*", _MOVES, axis=0, **_FUSED)
_define("SPLIT", "axis x", _MOVES, numSplits=1)
_define("STRIDED_SLICE", "x begin end strides", _MOVES, **_MASKS)
_define("REVERSE_V2", "x axes", _MOVES)
_define("GATHER", "x indices", _MOVES, axis=0, batchDims=0)
_define("PAD", "x pads", _MOVES)
_define("PADV2", "x pads y", _MOVES)
_define("MIRROR_PAD", "x pads", _MOVES, mode="REFLECT")
_define("SHAPE", "x", outType="INT32")  # Only with an open batch.

# Movement as other converters write it.
_define("SQUEEZE", "x", Trait.MOVES, squeezeDims=None)
_define("EXPAND_DIMS", "x axis", Trait.MOVES)
_define("SLICE", "x begin size", Trait.MOVES)
_define("SPLIT_V", "x sizes axis", Trait.MOVES, numSplits=1)
_define("PACK", "parts*", Trait.MOVES, axis=0, valuesCount=0)
_define("UNPACK", "x", Trait.MOVES, axis=0, num=0)
_define("TILE", "x repeats", Trait.MOVES)
_define("BROADCAST_TO", "x shape", Trait.MOVES)
_define("GATHER_ND", "x indices", Trait.MOVES)
_define("EMBEDDING_LOOKUP", "indices x", Trait.MOVES)
_define("DEPTH_TO_SPACE SPACE_TO_DEPTH", "x", Trait.MOVES, blockSize=1)
_define("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "x blocks pads", Trait.MOVES)
_define("FILL", "shape x", Trait.MOVES)

# Other ops of other converters.
_define("REDUCE_PROD REDUCE_ANY REDUCE_ALL", "x axes", Trait.REDUCES, keepDims=False)
_define("ONE_HOT", "indices depth on off", axis=0)
_define("TOPK_V2", "x k")
