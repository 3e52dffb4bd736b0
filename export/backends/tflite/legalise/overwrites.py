"""Keeping LiteRT's own kernels from overwriting a tensor that is still needed.

Its planner lets a reshape share its input's memory, and lets arithmetic work in place on an operand that
has one reader. It counts the readers of that operand and of the memory's first owner, and of nothing in
between. So a result that was itself computed in place is lost if a reshape of it is worked on in turn.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from export.ir.graph import Graph, Op, Tensor, integers

_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX")


def without_overwrites(graph: Graph) -> Graph:
    """Each reshape of such a result is made from the one before, so that all but the last have two readers.

    Any other pass would undo that, so this one comes last, and leaves the given graph as it is.
    """
    outputs = set(graph.outputs.values())
    origins = {op.output: op.output for op in graph.ops if op.code in _IN_PLACE and op.output not in outputs}
    uses: defaultdict[Tensor, list[tuple[Op, Tensor]]] = defaultdict(list)
    for op in graph.ops:
        if op.code == "RESHAPE" and op.data in origins and op.output not in outputs:
            origins[op.output] = origins[op.data]
        else:
            for x in filter(origins.__contains__, op.inputs):
                uses[origins[x]].append((op, x))
    readers = Counter(x for op in graph.ops for x in op.inputs)
    latest = {
        origin: origin
        for origin, (*earlier, _) in uses.items()
        if any(op.code in _IN_PLACE and x is not origin and readers[x] == 1 for op, x in earlier)
    }
    ops: list[Op] = []

    def chained(x: Tensor) -> Tensor:
        if (origin := origins.get(x, x)) not in latest:
            return x
        if latest[origin].shape != x.shape:
            ops.append(Op("RESHAPE", [latest[origin], integers(x.shape)], [replace(x)]))
            latest[origin] = ops[-1].output
        return latest[origin]

    if not latest:
        return graph
    for op in graph.ops:
        if op.code != "RESHAPE" or origins.get(op.output) not in latest:
            inputs = list(map(chained, op.inputs))
            ops.append(replace(op, inputs=inputs))
    return replace(graph, ops=ops)
