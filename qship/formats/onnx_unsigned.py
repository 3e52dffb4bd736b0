"""Signed 8-bit tensors become unsigned ones, which hold the same real values.

onnxruntime fuses a quantised layer into an integer kernel. On x86 without VNNI its kernel for signed
weights saturates, and is off by dozens of steps. The one for unsigned weights is exact.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from qship.formats.onnx_subgraphs import names_read

# These give the place of each operand of weights in an operator on integers, and that of its zero point.
_WEIGHTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), ((3, 5),)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"), ((1, 3),)),
    "MatMulIntegerToFloat": ((1, 5),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "QAttention": ((1, 7),),
}
# An operator's input is of the type of the zero point in this place, unless it rounds the input itself.
_INPUT_ZEROS = {"QLinearConv": 2, "QLinearMatMul": 2, "QGemm": 2, "MatMulInteger": 2, "ConvInteger": 2}
_INPUT_ZEROS |= {"MatMulIntegerToFloat": 4, "QAttention": 6}


def has_integer_operators(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _WEIGHTS for node in model.graph.node)


def with_unsigned_integers(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            stored[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    signed = {name: tensor for name, tensor in stored.items() if tensor.data_type == TensorProto.INT8}
    conversions = [
        node
        for node in graph.node
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and set(node.input[2:]) & signed.keys()
    ]
    # Integers that anything else reads must keep their type.
    kept = {name for node in graph.node if node.op_type != "DequantizeLinear" for name in node.input}
    kept |= {x.input[0] for x in graph.node if x.op_type == "DequantizeLinear" and x not in conversions}
    kept |= {value.name for value in graph.output}
    rounded = {node.output[0] for node in conversions if node.op_type == "QuantizeLinear"} - kept
    moved: dict[str, None] = {}
    for node in conversions:
        integers = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
        if integers in rounded or integers in signed:
            for place in (0, 2) if integers in signed else (2,):
                moved[node.input[place]] = None
                node.input[place] += ".unsigned"
    for node in graph.node:
        for weights, zero_point in _WEIGHTS.get(node.op_type, ()):
            names = [*node.input, *[""] * 12]
            is_unsigned = node.op_type not in _INPUT_ZEROS or names[_INPUT_ZEROS[node.op_type]] not in signed
            if is_unsigned and {names[weights], names[zero_point]} <= signed.keys():
                for place in (weights, zero_point):
                    moved[node.input[place]] = None
                    node.input[place] += ".unsigned"
    for name in moved:
        values = numpy_helper.to_array(signed[name]).astype(np.int16) + 128
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.uint8), f"{name}.unsigned"))
    drop_unread(graph)
    graph.ClearField("value_info")
    return model


def drop_unread(graph: onnx.GraphProto) -> None:
    """onnxruntime warns of each constant that nothing reads."""
    read = {value.name for value in (*graph.input, *graph.output)}
    for index, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(node.output):
            del graph.node[index]
        else:
            read.update(filter(None, names_read(node)))
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in read:
            del graph.initializer[index]
