"""Float arithmetic on small weights. Runtimes unpack them once, when they load the file."""

from collections.abc import Mapping
from dataclasses import replace

from export.ir.graph import Graph, Op, Tensor, constant
from export.quantise.weights import Rounded


def with_stored_weights(graph: Graph, layers: Mapping[Op, Rounded]) -> Graph:
    ops = []
    unpacked: dict[Rounded, Tensor] = {}
    for op in graph.ops:
        if layer := layers.get(op):
            if layer not in unpacked:
                unpacked[layer] = Tensor(layer.weights.shape, "float32", source="w")
                ops.append(Op("DEQUANTIZE", [layer.weights], [unpacked[layer]]))
            bias = constant(op.inputs[-1].values + layer.shift)
            op = replace(op, inputs=[op.inputs[0], unpacked[layer], *op.inputs[2:-1], bias])
        ops.append(op)
    return replace(graph, ops=ops)
