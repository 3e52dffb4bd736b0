"""A loop keeps only the steps' results that are read."""

from collections import Counter
from collections.abc import Sequence

from export.ir.builder import GraphBuilder, rebuild
from export.ir.graph import Graph, Op, Tensor
from export.ir.loops import has_loops, nested, scans_in
from export.ir.shapes import numbers


def drop_unread_sequences(graph: Graph) -> Counter[str]:
    """The last row of a recurrent layer's output is its last state, and often no other row is read."""
    if not has_loops(graph.ops):
        return Counter()
    g, producers = GraphBuilder(graph), graph.producers()
    last_rows = {
        sequence: state.last
        for scan in scans_in(nested(graph.ops))
        for item, sequence in scan.sequences
        for state in scan.states
        if state.next is item and not scan.reverse
    }

    def replacement(op: Op) -> Sequence[Tensor] | None:
        if op.code != "STRIDED_SLICE":
            return None
        x = op.data
        while x in producers and producers[x].code == "RESHAPE":
            x = producers[x].data
        if x in last_rows and op.output.size == last_rows[x].size and _takes_last_row(op, x.shape[0]):
            return [g.reshaped(last_rows[x], op.output.shape)]
        return None

    notes = rebuild(g, replacement)
    graph.drop_unused_ops()
    readers = graph.readers()
    for op in graph.ops:
        if op.code == "END_SCAN":
            kept = [place for place, x in enumerate(op.outputs) if place < op.option("states") or readers[x]]
            op.inputs[2:], op.outputs = [op.inputs[2 + x] for x in kept], [op.outputs[x] for x in kept]
    return notes


def _takes_last_row(op: Op, length: int) -> bool:
    axis, size = next(((axis, size) for axis, size in enumerate(op.data.shape) if size != 1), (0, 1))
    others = [
        (a, b) for at, (a, b) in enumerate(zip(op.data.shape, op.output.shape, strict=True)) if at != axis
    ]
    return (
        size == length
        and all(a == b for a, b in others)
        and not op.option("beginMask") >> axis & 1
        and numbers(op.inputs[1])[axis] in (-1, length - 1)
        and min(numbers(op.inputs[3])) > 0
    )
