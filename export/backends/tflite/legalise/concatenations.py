"""Concatenations of more parts than Micro takes."""

from collections import Counter
from collections.abc import Sequence

from export.ir.builder import GraphBuilder, rebuild
from export.ir.graph import Graph, Op, Tensor
from qship.runtimes.portability import MICRO_MOST_CONCATENATED


def limit_concatenations(graph: Graph) -> Counter[str]:
    g = GraphBuilder(graph)

    def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) > MICRO_MOST_CONCATENATED:
            rest, groups = list(parts), list[Tensor]()
            while len(rest) > 1 and (excess := len(groups) + len(rest) - MICRO_MOST_CONCATENATED) > 0:
                count = min(excess + 1, MICRO_MOST_CONCATENATED)
                groups.append(joined(rest[:count], axis))
                del rest[:count]
            return joined(groups + rest, axis)
        return g.emit("CONCATENATION", parts, axis=axis) if len(parts) > 1 else parts[0]

    def replacement(op: Op) -> list[Tensor] | None:
        too_many = op.code == "CONCATENATION" and len(op.inputs) > MICRO_MOST_CONCATENATED
        return [joined(op.inputs, op.option("axis"))] if too_many else None

    return rebuild(g, replacement)
