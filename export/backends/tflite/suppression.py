"""TFLite's NMS takes equal scores in any order. Its TOPK_V2 is stable, so that sorts them first."""

from dataclasses import replace

from export.ir.builder import GraphBuilder
from export.ir.graph import Graph, Op, constant, integers
from export.ir.ops import SUPPRESSION


def with_stable_suppression(graph: Graph) -> Graph:
    if all(op.code != SUPPRESSION for op in graph.ops):
        return graph
    b = GraphBuilder(replace(graph, ops=[]))
    for op in graph.ops:
        if op.code == SUPPRESSION:
            _emit_in_order(b, op)
        else:
            b.add(op)
    return b.graph


def _emit_in_order(b: GraphBuilder, op: Op) -> None:
    boxes, scores, most, overlap, least = op.inputs
    # A NaN, which is no candidate, would upset the sort.
    is_candidate = b.emit("GREATER", [scores, least], "bool")
    keys = b.emit("SELECT_V2", [is_candidate, scores, least])
    ordered, order = b.emit_many("TOPK_V2", [keys, integers(scores.shape[0])])
    order.dtype = "int32"
    # The candidates count down to 1, and the others are 0.
    ones = b.converted(b.emit("GREATER", [ordered, least], "bool"), "float32")
    ranks = b.emit("CUMSUM", [ones, constant(0, "int32")], reverse=True)
    operands = [b.emit("GATHER", [boxes, order], axis=0), ranks, most, overlap, constant(0.5)]
    places = replace(op.output)
    b.add(Op(SUPPRESSION, operands, [places, op.outputs[1]]))
    b.add(Op("GATHER", [order, places], [op.output], {"axis": 0}))
