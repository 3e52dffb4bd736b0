"""Questions about where values come from and where they go."""

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait


def computed(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.data is None]


def carries(op: Op) -> bool:
    """Each result is one of its operands' values, or a bound. So one grid serves it on both sides, and
    an operand may as well be clamped to the range of the results."""
    return op.has(Trait.MOVES | Trait.SELECTS) or op.code in ("RELU", "RELU6")


def after_layers(graph: Graph, found: set[Tensor]) -> set[Tensor]:
    """`found`, and all that flows into it without passing a layer."""
    for op in reversed(graph.ops):
        if not op.has(Trait.WEIGHTED) and found.intersection(op.outputs):
            found.update(op.inputs)
    return found


def before_layers(graph: Graph) -> set[Tensor]:
    """The inputs, and all that comes of them without passing a layer."""
    found = set(graph.inputs.values())
    for op in graph.ops:
        if not op.has(Trait.WEIGHTED) and found.intersection(op.inputs):
            found.update(op.outputs)
    return found


def reaching(graph: Graph, code: str, *through: str) -> set[Tensor]:
    """The tensors whose values are carried to an op of that code, perhaps also through those others."""
    found: set[Tensor] = set()
    for op in reversed(graph.ops):
        if op.code == code or (op.output in found and (carries(op) or op.code in through)):
            found.update(op.carried)
    return found
