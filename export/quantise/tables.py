"""The large constants that are no layer's weights, such as embedding tables. Each has a scheme too."""

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait

_FEWEST_VALUES = 1024  # A smaller constant would hardly pay for its scales and for the op that widens it.


def constant_of(op: Op) -> Tensor | None:
    """A layer's weights, or the table that another op reads."""
    if op.has(Trait.WEIGHTED):
        return op.inputs[1]
    constants = [x for x in op.inputs if x.data is not None and x.dtype == "float32"]
    return max((x for x in constants if x.size >= _FEWEST_VALUES), key=lambda x: x.size, default=None)


def roundable(graph: Graph) -> list[Op]:
    """The ops that take a scheme: the layers, and the readers of tables."""
    return [op for op in graph.ops if constant_of(op)]


def by_constant(graph: Graph) -> dict[Tensor, list[Op]]:
    """Those ops in groups that are rounded together. A table and the head that is tied to it are one."""
    groups: dict[Tensor, list[Op]] = {}
    for op in graph.ops:
        if tensor := constant_of(op):
            groups.setdefault(tensor, []).append(op)
    return groups
