"""Fuse RELU and RELU6 into the op that computes their input."""

from collections import Counter

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait


def fuse_activations(graph: Graph) -> Counter[str]:
    """Reaches through reshapes, and through a concatenation whose every part can take it."""
    producers, readers, fused = graph.producers(), graph.readers(), set()

    def takers(tensor: Tensor) -> list[Op] | None:
        op = producers.get(tensor)
        if op is None or len(readers[tensor]) != 1:
            return None
        if op.code in ("RESHAPE", "CONCATENATION"):
            parts = list(map(takers, op.carried))
            return [taker for part in parts for taker in part or ()] if all(parts) else None
        return [op] if op.has(Trait.FUSES) and op.activation == "NONE" else None

    for op in graph.ops:
        if op.code in ("RELU", "RELU6") and (found := takers(op.inputs[0])):
            for taker in found:
                taker.options["fusedActivationFunction"] = op.code
            producer = producers[op.output] = producers[op.inputs[0]]
            op.output.source, producer.outputs = op.inputs[0].source, op.outputs
            fused.add(op)
    graph.ops = [op for op in graph.ops if op not in fused]
    return Counter({"activation fused": len(fused)})
