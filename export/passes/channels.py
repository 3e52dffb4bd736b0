"""Let a convolution write or read its channels in another order, by reordering its weights."""

from collections import Counter

import numpy as np

from export.ir.graph import Graph, Op, constant


def fold_channel_order(graph: Graph) -> Counter[str]:
    """A pixel shuffle needs such a GATHER. Weights with several uses stay as they are."""
    producers, readers, folded = graph.producers(), graph.readers(), set()

    def is_free(layer: Op) -> bool:
        return (
            layer.code == "CONV_2D" and layer.data.shape[3] == layer.inputs[1].shape[3]
            and layer.inputs[1].data is not None and len(readers[layer.inputs[1]]) <= 1
        )  # fmt: skip

    for op in graph.ops:
        order = op.inputs[1].data if op.code == "GATHER" and op.option("axis") == 3 else None
        if order is None or order.shape != op.data.shape[3:4] or sorted(order) != list(range(len(order))):
            continue
        before, (after, *others) = producers.get(op.data), readers[op.output]
        if before and is_free(before) and len(readers[op.data]) == 1:
            before.inputs[1:] = [constant(each.values[order]) for each in before.inputs[1:]]
            op.output.source, before.outputs, producers[op.output] = op.data.source, op.outputs, before
        elif after and is_free(after) and not others:
            after.inputs[:2] = op.data, constant(after.inputs[1].values[..., np.argsort(order)])
        else:
            continue
        folded.add(op)
    graph.ops = [op for op in graph.ops if op not in folded]
    return Counter()
