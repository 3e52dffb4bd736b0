"""Computing now what does not depend on the input: weights' preparation and shape arithmetic."""

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from export.lowering.value import UnsupportedError
from qship.errors import first_line

_RANDOM = ("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial")


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    attributes = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value = numpy_helper.to_array(value)
        attributes[attribute.name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return attributes


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_RANDOM)


def fold(node: onnx.NodeProto, inputs: list[Any], opset: int) -> list[Any]:
    """The commonest cases spare most models the import of ONNX's reference implementation."""
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [attributes_of(node)["value"]]
    if node.op_type == "Identity":
        return inputs
    if node.op_type == "ConstantOfShape":
        fill = attributes_of(node).get("value", np.zeros(1, np.float32))
        return [np.broadcast_to(fill.reshape(()), tuple(inputs[0]))]
    from onnx.reference import ReferenceEvaluator

    if node.op_type == "DequantizeLinear":  # It has no older version there, and the newer ones mean the same.
        opset = max(opset, 19)
    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    sources, targets = (
        [onnx.ValueInfoProto(name=name) for name in names if name] for names in (feeds, node.output)
    )
    try:
        with np.errstate(all="ignore"):
            results: Any = ReferenceEvaluator(
                onnx.helper.make_graph([node], "", sources, targets), opsets={"": opset}
            ).run(None, feeds)
    except Exception as error:
        raise UnsupportedError(f"constants that cannot be computed ({first_line(error, 100)})") from error
    return [result if isinstance(result, list) else np.asarray(result) for result in results]
