"""Questions about where values come from and where they go."""

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import SUPPRESSION, Trait


def computed(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.data is None]


def weighted(graph: Graph) -> list[Op]:
    return [op for op in graph.ops if op.has(Trait.WEIGHTED)]


def was_trained_quantised(graph: Graph) -> bool:
    return any(op.code == "FAKE_QUANT" for op in graph.ops)


def carries(op: Op) -> bool:
    """Each result is one of its operands' values, or a bound. So one scale serves it on both sides, and
    an operand may as well be clamped to the range of the results."""
    return op.has(Trait.MOVES | Trait.SELECTS) or op.code in ("RELU", "RELU6")


def after_layers(graph: Graph, found: set[Tensor]) -> set[Tensor]:
    """`found`, and all that flows into it without passing a layer."""
    for op in reversed(graph.ops):
        if not op.has(Trait.WEIGHTED) and found.intersection(op.outputs):
            found.update(op.inputs)
    return found


def around_suppression(graph: Graph) -> set[Op]:
    """Gives the ops from a detector's last layers on. They hold pixels beside scores, and so need floats."""
    later: set[Tensor] = set()
    for op in graph.ops:
        if op.code == SUPPRESSION or (not op.has(Trait.WEIGHTED) and later.intersection(op.inputs)):
            later.update(op.outputs)
    found = after_layers(graph, later) if later else later
    return {op for op in graph.ops if not op.has(Trait.WEIGHTED) and found.intersection(op.outputs)}


def compared(graph: Graph) -> set[Tensor]:
    """The tensors that flow into a comparison without passing a layer."""
    return after_layers(graph, {x for op in graph.ops if op.has(Trait.COMPARES) for x in op.inputs})


def before_layers(graph: Graph) -> set[Tensor]:
    """The inputs, and all that comes of them without passing a layer, or an op whose results are known."""
    found = set(graph.inputs.values())
    for op in graph.ops:
        is_known = op.code == "SOFTMAX" or (op.code == "GATHER" and op.data.data is not None)
        if not (op.has(Trait.WEIGHTED) or is_known) and found.intersection(op.inputs):
            found.update(op.outputs)
    return found


def carried_to_outputs(graph: Graph) -> set[Tensor]:
    """The tensors whose values show in an output as they are."""
    found = set(graph.outputs.values())
    for op in reversed(graph.ops):
        if carries(op) and found.intersection(op.outputs):
            found.update(op.carried)
    return found


def reaching(graph: Graph, code: str, *through: str) -> set[Tensor]:
    """The tensors whose values are carried to an op of that code, perhaps also through those others."""
    found: set[Tensor] = set()
    for op in reversed(graph.ops):
        if op.code == code or (op.output in found and (carries(op) or op.code in through)):
            found.update(op.carried)
    return found
