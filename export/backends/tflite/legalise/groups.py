"""Grouped convolutions, which TensorFlow Lite before 2.9 and some delegates lack."""

from collections import Counter

import numpy as np

from export.ir.builder import GraphBuilder, rebuild
from export.ir.graph import Graph, Op, Tensor, constant


def split_groups(graph: Graph) -> Counter[str]:
    g = GraphBuilder(graph)

    def replacement(op: Op) -> list[Tensor] | None:
        if op.code != "CONV_2D" or op.data.shape[3] == op.inputs[1].shape[3]:
            return None
        return [_as_depthwise(g, op) if op.inputs[1].shape[3] == 1 else _group_by_group(g, op)]

    return rebuild(g, replacement)


def _as_depthwise(g: GraphBuilder, op: Op) -> Tensor:
    g.notes["grouped conv as depthwise with a multiplier"] += 1
    x, weights, bias = op.inputs
    operands, multiplier = [x, g.transposed(weights, (3, 1, 2, 0)), bias], weights.shape[0] // x.shape[3]
    return g.emit("DEPTHWISE_CONV_2D", operands, **op.options, depthMultiplier=multiplier)


def _group_by_group(g: GraphBuilder, op: Op) -> Tensor:
    g.notes["grouped conv as split, convolve and concatenate"] += 1
    x, weights, bias = op.inputs
    groups = x.shape[3] // weights.shape[3]
    # Padding each group by itself is quicker, as XNNPACK folds a PAD into the one conv that reads it.
    pad = g.producers.get(x)
    pad = pad if pad and pad.code == "PAD" and pad.data.shape[3] == x.shape[3] else None
    whole = pad.data if pad else x
    parts = g.emit_many("SPLIT", [constant(3, "int32"), whole], numSplits=groups)
    results = []
    for part, *own in zip(parts, *(np.split(each.values, groups) for each in (weights, bias)), strict=True):
        padded = g.emit("PAD", [part, pad.inputs[1]]) if pad else part
        results.append(g.emit("CONV_2D", [padded, *map(constant, own)], **op.options))
    return g.emit("CONCATENATION", results, axis=3)
