"""`x[mask] = value` as a Where.

Exporters write it as a scatter to the mask's NonZero cells, whose number depends on the data. That is
the same as choosing between two whole tensors, if the value is one number or was itself computed cell
by cell from `y[mask]`.
"""

import math

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

_SIZING = ("Reshape", "Expand", "Slice", "Identity")  # They only fit the value to the number of cells.
_CELLWISE = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Exp"),
    *("Sqrt", "Pow", "Relu", "Tanh", "Sigmoid", "Cast"),
)


def masks_as_where(graph: onnx.GraphProto) -> list[NodeProto]:
    """Gives the graph's nodes with those scatters replaced. What fed them is left for pruning."""
    makers = {name: node for node in graph.node for name in node.output}
    dims = {tensor.name: tensor.dims for tensor in graph.initializer}
    dims |= {
        n.output[0]: n.attribute[0].t.dims
        for n in graph.node
        if n.op_type == "Constant" and n.attribute[0].name == "value"
    }
    nodes: list[NodeProto] = []

    def through(name: str, *op_types: str) -> str | None:
        for op_type in op_types:
            if name not in makers or makers[name].op_type != op_type:
                return None
            name = makers[name].input[0]
        return name

    def mask_of(indices: str) -> str | None:
        return through(indices, "Transpose", "NonZero")

    def whole(value: str, mask: str) -> str | None:
        """Gives the value for every cell, not only the masked ones."""
        if value in dims:
            return value if math.prod(dims[value]) == 1 else None
        node = makers.get(value)
        if node and node.op_type in _SIZING:
            return whole(node.input[0], mask)
        if node and node.op_type == "GatherND" and (read := mask_of(node.input[1])):
            return node.input[0] if read in (mask, through(mask, "Expand")) else None
        if (
            node
            and node.op_type in _CELLWISE
            and all(operands := [whole(name, mask) or "" for name in node.input])
        ):
            nodes.append(helper.make_node(node.op_type, operands, [f"{value}.whole{len(nodes)}"], node.name))
            nodes[-1].attribute.extend(node.attribute)
            return nodes[-1].output[0]
        return None

    for node in graph.node:
        # Exporters reshape the value to the number of cells.
        flat = node.op_type == "ScatterND" and any(through(node.input[2], op) for op in ("Reshape", "Slice"))
        reduces = any(attribute.s != b"none" for attribute in node.attribute)
        if (
            flat
            and not reduces
            and (mask := mask_of(node.input[1]))
            and (value := whole(node.input[2], mask))
        ):
            nodes += _on_leading_axes(mask, node.input[0], fitted := f"{node.output[0]}.mask")
            nodes.append(helper.make_node("Where", [fitted, value, node.input[0]], node.output, node.name))
        else:
            nodes.append(node)
    return nodes


def _on_leading_axes(mask: str, data: str, result: str) -> list[NodeProto]:
    """A mask of fewer axes indexes the data's first ones, where broadcasting would take its last."""
    nodes = [helper.make_node("Constant", [], [f"{result}.step"], value=numpy_helper.from_array(np.array(1)))]
    for name, end in ((mask, "start"), (data, "stop")):
        nodes.append(helper.make_node("Shape", [name], [f"{result}.{end}.shape"]))
        nodes.append(helper.make_node("Size", nodes[-1].output, [f"{result}.{end}"]))
    nodes.append(
        helper.make_node("Range", [f"{result}.{x}" for x in ("start", "stop", "step")], [f"{result}.axes"])
    )
    return [*nodes, helper.make_node("Unsqueeze", [mask, f"{result}.axes"], [result])]
