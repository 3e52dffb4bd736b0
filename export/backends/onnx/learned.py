"""A network that was quantised in PyTorch rounds its weights on each call. The file stores the result."""

import onnx
from onnx import numpy_helper

from export.lowering.folding import fold
from qship.arrays import Array
from qship.formats.onnx_unsigned import drop_unread

_PREPARING = ("Constant", "Identity", "Cast", "Reshape", "Transpose", "Clip", "Min", "Max", "Sub", "Mul")


def with_stored_integers(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    opset = max(x.version for x in model.opset_import if x.domain in ("", "ai.onnx"))
    stored, makers = {x.name: x for x in graph.initializer}, {node.output[0]: node for node in graph.node}
    constants = {"", *stored}
    for node in graph.node:
        if node.op_type in (*_PREPARING, "QuantizeLinear") and not node.domain and constants >= {*node.input}:
            constants.add(node.output[0])

    def value(name: str) -> Array | None:
        if not name or name in stored:
            return numpy_helper.to_array(stored[name]) if name else None
        return fold(makers[name], list(map(value, makers[name].input)), opset)[0]

    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "QuantizeLinear" and (name := node.output[0]) in constants:
            graph.initializer.append(numpy_helper.from_array(value(name), name))  # type: ignore[arg-type]
            del graph.node[index]
    drop_unread(graph)
    return model
