"""Signed 8-bit tensors become unsigned ones, which hold the same real values.

onnxruntime fuses a quantised layer into an integer kernel. On x86 without VNNI its kernel for signed
weights saturates, and is off by dozens of steps. The one for unsigned weights is exact.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper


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
    for name in moved:
        values = numpy_helper.to_array(signed[name]).astype(np.int16) + 128
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.uint8), f"{name}.unsigned"))
    _drop_unread(
        graph, {*moved, *(x.input[0] for x in graph.node if x.op_type == "Identity" and x.output[0] in moved)}
    )
    graph.ClearField("value_info")
    return model


def _drop_unread(graph: onnx.GraphProto, names: set[str]) -> None:
    """onnxruntime warns of each constant that nothing reads."""
    read = {value.name for value in (*graph.input, *graph.output)}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.output[0] in names and node.output[0] not in read:
            del graph.node[index]
        else:
            read.update(node.input)
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in names and tensor.name not in read:
            del graph.initializer[index]
