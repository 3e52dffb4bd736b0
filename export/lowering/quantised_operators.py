"""ONNX's operators on integers, as float operators between DequantizeLinear and QuantizeLinear.

The lowering turns each such pair into a scale that the quantiser keeps, and finds the weights' scales again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from export.lowering.folding import attributes_of

Scales = Sequence[str]  # These are the names of a scale and a zero point.
# These give some of their first operand's values, so they may as well work on the real ones.
_CARRYING = (
    *("DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GlobalMaxPool", "Identity"),
    *("MaxPool", "Pad", "ReduceMax", "ReduceMin", "Reshape", "Resize", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_EXPANSIONS: dict[str, Callable[["_Rewriter", NodeProto], None]] = {}


def with_float_operators(nodes: list[NodeProto]) -> list[NodeProto]:
    """What fed the replaced nodes is left for pruning."""
    if not any(node.op_type in (*_EXPANSIONS, "DequantizeLinear") for node in nodes):
        return nodes
    rewriter = _Rewriter(nodes)
    for node in nodes:
        rewriter.rewrite(node)
    return rewriter.nodes


class _Rewriter:
    def __init__(self, nodes: list[NodeProto]) -> None:
        self.nodes: list[NodeProto] = []
        self.makers = {name: node for node in nodes for name in node.output}
        self._scales: dict[str, Scales] = {}  # Those of each result of a QuantizeLinear.

    def rewrite(self, node: NodeProto) -> None:
        self._node = node
        is_known = node.domain in ("", "ai.onnx", "com.microsoft")
        if is_known and node.op_type in _EXPANSIONS:
            _EXPANSIONS[node.op_type](self, node)
        elif is_known and node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            self._conversion(node)
        elif not node.domain and node.op_type in _CARRYING and node.input[0] in self._scales:
            self._carry(node)
        elif not (node.op_type == "Mul" and self._scaled_product(node)):
            self.nodes.append(node)

    def emit(self, op_type: str, *inputs: str, to: Sequence[str] = (), **attributes: Any) -> str:
        """The new node stands in the module of the one that it replaces."""
        outputs = to or [f"{self._node.output[0]}.step{len(self.nodes)}"]
        node = helper.make_node(op_type, inputs, outputs, self._node.name, **attributes)
        node.metadata_props.extend(self._node.metadata_props)
        self.nodes.append(node)
        return outputs[0]

    def constant(self, values: Any, dtype: str = "float32") -> str:
        return self.emit("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def cast(self, name: str, kind: int = TensorProto.FLOAT, to: Sequence[str] = ()) -> str:
        result = self.emit("Cast", name, to=to)
        self.nodes[-1].attribute.append(helper.make_attribute("to", kind))
        return result

    def real(self, name: str, scale: str, zero_point: str = "", *, axis: int = 0) -> str:
        """A table is dequantised before its rows are picked, so that the quantiser sees one table."""
        if gather := self._lookup(name):
            table = self.real(gather.input[0], scale, zero_point)
            return self.emit("Gather", table, gather.input[1], **attributes_of(gather))
        scales = [self.emit("Squeeze", each) for each in (scale, zero_point) if each]
        return self.emit("DequantizeLinear", name, *scales, axis=axis)

    def _lookup(self, name: str) -> NodeProto | None:
        maker = self.makers.get(name)
        return maker if maker and maker.op_type == "Gather" and maker.input[0] not in self.makers else None

    def rounded(self, name: str, scales: Scales, to: str) -> None:
        self.emit("QuantizeLinear", name, *scales, to=[to])
        self._scales[to] = scales

    def _conversion(self, node: NodeProto) -> None:
        x, *scales = node.input
        if node.op_type == "DequantizeLinear" and self._lookup(x) and not node.attribute:
            self.emit("Identity", self.real(x, *scales[:2]), to=node.output)
            return
        self.emit(node.op_type, *node.input, to=node.output, **attributes_of(node))
        if node.op_type == "QuantizeLinear" and "axis" not in attributes_of(node):
            self._scales[node.output[0]] = scales

    def _carry(self, node: NodeProto) -> None:
        (x, *rest), scales = node.input, self._scales[node.input[0]]
        if node.op_type == "Pad" and attributes_of(node).get("mode", "constant") == "constant":
            if len(rest) < 2 or not rest[1]:  # It pads with the stored 0, which is no real 0.
                self.nodes.append(node)
                return
            rest[1] = self.real(rest[1], *scales)
        carried = list(node.output) if node.op_type == "Split" else [node.output[0]]
        reals = [f"{name}.real" for name in carried]
        outputs = [*reals, *node.output[len(reals) :]]
        self.emit(node.op_type, self.real(x, *scales), *rest, to=outputs, **attributes_of(node))
        for real, name in zip(reals, carried, strict=True):
            self.rounded(real, scales, name)

    def _scaled_product(self, node: NodeProto) -> bool:
        """Replaces Mul(Cast(an integer product), Mul(the scales of its operands)) with a float product."""
        for first, second in (node.input, reversed(node.input)):
            cast, scales = self.makers.get(first), self.makers.get(second)
            product = cast and cast.op_type == "Cast" and self.makers.get(cast.input[0])
            if not (product and product.op_type in _PRODUCTS and scales and scales.op_type == "Mul"):
                continue
            (a, b, a_zero, b_zero), (a_scale, b_scale) = _padded(product, 4), scales.input
            if self.unrounded(a, b_scale, a_zero):
                a_scale, b_scale = b_scale, a_scale
            self._node, axis = product, 0 if product.op_type == "ConvInteger" else -1
            x = self.unrounded(a, a_scale, a_zero) or self.real(a, a_scale, a_zero, axis=-2)
            weights = self.unrounded(b, b_scale, b_zero) or self.real(b, b_scale, b_zero, axis=axis)
            self.emit(_PRODUCTS[product.op_type], x, weights, to=node.output, **attributes_of(product))
            return True
        return False

    def unrounded(self, *integers_scale_and_zero: str) -> str | None:
        """The input of the DynamicQuantizeLinear that gave these. The file's layer will round it itself."""
        maker = self.makers.get(integers_scale_and_zero[0])
        is_dynamic = maker and maker.op_type == "DynamicQuantizeLinear"
        return (
            maker.input[0]
            if maker and is_dynamic and tuple(maker.output) == integers_scale_and_zero
            else None
        )


def _expands(*op_types: str) -> Callable[[Callable[[_Rewriter, NodeProto], None]], None]:
    return lambda function: _EXPANSIONS.update(dict.fromkeys(op_types, function))


def _padded(node: NodeProto, count: int) -> list[str]:
    return [*node.input, *[""] * count][:count]


@_expands("QLinearConv")
def _conv(r: _Rewriter, node: NodeProto) -> None:
    x, x_scale, x_zero, w, w_scale, w_zero, *y_scales, bias = _padded(node, 9)
    attributes = attributes_of(node)
    if attributes.pop("channels_last", 0):
        r.nodes.append(node)
        return
    operands = [r.real(x, x_scale, x_zero), r.real(w, w_scale, w_zero)]
    if bias:
        operands.append(r.emit("Mul", r.cast(bias), r.emit("Mul", x_scale, w_scale)))
    r.rounded(r.emit("Conv", *operands, **attributes), y_scales, node.output[0])


@_expands("QLinearMatMul", "QLinearAdd", "QLinearMul")
def _binary(r: _Rewriter, node: NodeProto) -> None:
    a, a_scale, a_zero, b, b_scale, b_zero, *y_scales = node.input
    operands = r.real(a, a_scale, a_zero, axis=-2), r.real(b, b_scale, b_zero, axis=-1)
    r.rounded(r.emit(node.op_type.removeprefix("QLinear"), *operands), y_scales, node.output[0])


@_expands("QGemm")
def _gemm(r: _Rewriter, node: NodeProto) -> None:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = _padded(node, 9)
    attributes = attributes_of(node)
    operands = [r.real(a, a_scale, a_zero), r.real(b, b_scale, b_zero, axis=1 - attributes.get("transB", 0))]
    if bias:
        operands.append(r.emit("Mul", r.cast(bias), r.emit("Mul", a_scale, b_scale)))
    result = r.emit("Gemm", *operands, beta=attributes.get("alpha", 1.0), **attributes)
    if y_scale:
        r.rounded(result, (y_scale, y_zero), node.output[0])
    else:
        r.emit("Identity", result, to=node.output)


@_expands(*(f"QLinear{x}" for x in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")))
def _unary(r: _Rewriter, node: NodeProto) -> None:
    x, x_scale, x_zero, *y_scales = node.input
    attributes = attributes_of(node)
    attributes.pop("opset", None)  # It is the model's own.
    if attributes.pop("channels_last", 0):
        r.nodes.append(node)
        return
    result = r.emit(node.op_type.removeprefix("QLinear"), r.real(x, x_scale, x_zero), **attributes)
    r.rounded(result, y_scales, node.output[0])


@_expands("QLinearConcat")
def _concat(r: _Rewriter, node: NodeProto) -> None:
    parts = [r.real(*node.input[at : at + 3]) for at in range(2, len(node.input), 3)]
    r.rounded(r.emit("Concat", *parts, **attributes_of(node)), node.input[:2], node.output[0])


@_expands("QLinearWhere")
def _where(r: _Rewriter, node: NodeProto) -> None:
    condition, x, x_scale, x_zero, y, y_scale, y_zero, *scales = node.input
    result = r.emit("Where", condition, r.real(x, x_scale, x_zero), r.real(y, y_scale, y_zero))
    r.rounded(result, scales, node.output[0])


@_expands(*_PRODUCTS)
def _integer_product(r: _Rewriter, node: NodeProto) -> None:
    """It stays only where its result is not simply scaled. float32 holds the sums exactly up to 2^24."""
    a, b, a_zero, b_zero = _padded(node, 4)
    axes = (0, 0) if node.op_type == "ConvInteger" else (-2, -1)
    operands = []
    for name, zero, axis in zip((a, b), (a_zero, b_zero), axes, strict=True):
        if zero and zero not in r.makers:
            ones = r.emit("Add", r.emit("Mul", r.cast(zero), r.constant(0)), r.constant(1))
            operands.append(r.real(name, ones, zero, axis=axis))
        else:
            operands.append(r.emit("Sub", r.cast(name), r.cast(zero)) if zero else r.cast(name))
    product = r.emit(_PRODUCTS[node.op_type], *operands, **attributes_of(node))
    r.cast(product, TensorProto.INT32, to=node.output)


@_expands("DynamicQuantizeLinear")
def _dynamic_rounding(r: _Rewriter, node: NodeProto) -> None:
    (x,), (y, scale, zero_point) = node.input, node.output
    zero, top = r.constant(0), r.constant(255)
    low = r.emit("Min", r.emit("ReduceMin", x, keepdims=0), zero)
    span = r.emit("Sub", r.emit("Max", r.emit("ReduceMax", x, keepdims=0), zero), low)
    r.emit("Where", r.emit("Greater", span, zero), r.emit("Div", span, top), r.constant(1), to=[scale])
    offset = r.emit("Round", r.emit("Div", r.emit("Neg", low), scale))
    whole = r.emit("Add", r.emit("Round", r.emit("Div", x, scale)), offset)
    r.cast(offset, TensorProto.UINT8, to=[zero_point])
    r.cast(r.emit("Min", r.emit("Max", whole, zero), top), TensorProto.UINT8, to=[y])


@_expands("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _fused_product(r: _Rewriter, node: NodeProto) -> None:
    if node.op_type == "DynamicQuantizeMatMul":
        x, b, b_scale, b_zero, bias = _padded(node, 5)
    else:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = _padded(node, 7)
        x = r.unrounded(a, a_scale, a_zero) or r.real(a, a_scale, a_zero)
    product = r.emit("MatMul", x, r.unrounded(b, b_scale, b_zero) or r.real(b, b_scale, b_zero, axis=-1))
    r.emit(*(("Add", product, bias) if bias else ("Identity", product)), to=node.output)


@_expands("MatMulNBits")
def _product_with_blocks(r: _Rewriter, node: NodeProto) -> None:
    """Its weights are (output, block, byte), and its zero points are packed like them."""
    (x, packed, scales, zeros, groups, bias), sizes = _padded(node, 6), attributes_of(node)
    if groups or sizes["bits"] != 4:
        r.nodes.append(node)
        return

    def shaped(name: str, *shape: int) -> str:
        return r.emit("Reshape", name, r.constant(shape, "int64"))

    def first(name: str, count: int) -> str:
        return r.emit("Slice", name, *(r.constant([each], "int64") for each in (0, count, 1)))

    def nibbles(name: str) -> str:
        places = r.emit("Div", shaped(r.cast(name), -1, 1), r.constant([1, 16]))
        return shaped(r.emit("Mod", r.emit("Floor", places), r.constant(16), fmod=1), sizes["N"], -1)

    blocks = sizes["N"], -(-sizes["K"] // sizes["block_size"])
    offsets = shaped(first(nibbles(zeros), blocks[1]), *blocks, 1) if zeros else r.constant(8)
    centred = r.emit("Sub", shaped(nibbles(packed), *blocks, -1), offsets)
    rows = first(shaped(r.emit("Mul", centred, shaped(scales, *blocks, 1)), sizes["N"], -1), sizes["K"])
    product = r.emit("MatMul", x, r.emit("Transpose", rows))
    r.emit(*(("Add", product, bias) if bias else ("Identity", product)), to=node.output)


@_expands("DynamicQuantizeLSTM")
def _lstm(r: _Rewriter, node: NodeProto) -> None:
    """Its weights are (direction, input, gate), with a scale for each direction and perhaps each gate."""

    def real(weights: str, scale: str, zero_point: str) -> str:
        by_input = r.emit("Transpose", r.cast(weights), perm=[1, 2, 0])
        offset, step = (r.emit("Transpose", r.cast(each)) for each in (zero_point, scale))
        return r.emit("Transpose", r.emit("Mul", r.emit("Sub", by_input, offset), step), perm=[2, 1, 0])

    x, w, state_weights, *rest = node.input[:8]
    weights = real(w, *node.input[8:10]), real(state_weights, *node.input[10:12])
    r.emit("LSTM", x, *weights, *rest, to=node.output, **attributes_of(node))
