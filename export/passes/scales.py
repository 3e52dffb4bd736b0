"""Fold a constant scale or shift per channel, such as batch norm's, into the layer before it."""

from collections import Counter

import numpy as np

from export.ir.graph import WEIGHTED, Graph, Op, constant
from qship.arrays import Array


def fold_scales_and_shifts(graph: Graph) -> Counter[str]:
    """Only where nothing else reads the layer's output, and before any activation is fused."""
    producers, readers, folded = graph.producers(), graph.readers(), set()
    for op in graph.ops:
        if op.code not in ("ADD", "SUB", "MUL", "DIV"):
            continue
        x, other = (
            op.inputs[::-1] if op.code in ("ADD", "MUL") and op.inputs[0].data is not None else op.inputs
        )
        layer = producers.get(x)
        if (
            layer and layer.code in WEIGHTED and other.data is not None and len(readers[x]) == 1
            and op.output.shape == x.shape and other.data.size in (1, *other.shape[-1:])
            and all(each.options.get("fusedActivationFunction", "NONE") == "NONE" for each in (layer, op))
            and _absorb(layer, op.code, np.broadcast_to(other.data.ravel(), x.shape[-1]))
        ):  # fmt: skip
            op.output.source, layer.outputs, producers[op.output] = x.source, op.outputs, layer
            folded.add(op)
    graph.ops = [op for op in graph.ops if op not in folded]
    return Counter()


def _absorb(layer: Op, code: str, amounts: Array) -> bool:
    if not np.isfinite(amounts).all() or (code == "DIV" and not amounts.all()):
        return False
    if code in ("ADD", "SUB"):
        layer.inputs[-1] = constant(layer.inputs[-1].values + (amounts if code == "ADD" else -amounts))
    else:
        scale_outputs(layer, amounts if code == "MUL" else 1 / amounts)
    return True


def scale_outputs(layer: Op, factors: Array) -> None:
    weights, bias = layer.inputs[1].values, layer.inputs[-1].values
    shape = [-1 if axis == WEIGHTED[layer.code][1] else 1 for axis in range(weights.ndim)]
    layer.inputs[1], layer.inputs[-1] = constant(weights * factors.reshape(shape)), constant(bias * factors)
