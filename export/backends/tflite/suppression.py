"""TFLite's NMS takes equal scores in any order, and keeps an empty box over and over. This mends both."""

from dataclasses import replace

from export.ir.builder import GraphBuilder
from export.ir.graph import Graph, Op, Tensor, constant, integers
from export.ir.ops import SUPPRESSION

_TINY, _FAR = 1e-30, 1e30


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
    # TOPK_V2 is stable, but a NaN, which is no candidate, would upset it.
    is_candidate = b.emit("GREATER", [scores, least], "bool")
    keys = b.emit("SELECT_V2", [is_candidate, scores, least])
    ordered, order = b.emit_many("TOPK_V2", [keys, integers(scores.shape[0])])
    order.dtype = "int32"
    # The candidates count down to 1, and the others are 0.
    ones = b.converted(b.emit("GREATER", [ordered, least], "bool"), "float32")
    ranks = b.emit("CUMSUM", [ones, constant(0, "int32")], reverse=True)
    operands = [
        _with_areas(b, b.emit("GATHER", [boxes, order], axis=0), ranks),
        ranks,
        most,
        overlap,
        constant(0.5),
    ]
    places = replace(op.output)
    b.add(Op(SUPPRESSION, operands, [places, op.outputs[1]]))
    b.add(Op("GATHER", [order, places], [op.output], {"axis": 0}))


def _with_areas(b: GraphBuilder, boxes: Tensor, ranks: Tensor) -> Tensor:
    """A kept box comes up again until it overlaps itself. So an empty one gets a place of its own."""
    first, second = b.emit_many("SPLIT", [constant(1, "int32"), boxes], numSplits=2)
    sides = b.emit_many("SPLIT", [constant(1, "int32"), b.emit("SUB", [second, first])], numSplits=2)
    areas = b.emit("ABS", [b.emit("MUL", sides)])
    bounds = (
        b.emit("GREATER", [areas, constant(_TINY)], "bool"),
        b.emit("LESS", [areas, constant(_FAR)], "bool"),
    )
    along = b.emit("MUL", [b.reshaped(ranks, areas.shape), constant([0, 1, 0, 1])])
    apart = b.emit("ADD", [along, constant([_FAR, 0, 2 * _FAR, 1])])
    return b.emit("SELECT_V2", [b.emit("LOGICAL_AND", bounds), boxes, apart])
