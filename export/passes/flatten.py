"""Let a linear layer read channels-last values as they lie, by reordering its weights."""

import math
from collections import Counter

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant
from export.ir.ops import Trait
from qship.arrays import Array


def fold_flatten_order(graph: Graph) -> Counter[str]:
    """Reaches through concatenations and activations. The transpose must keep the rows apart."""
    producers, ops, count = graph.producers(), [], 0
    rebuilt: dict[Tensor, tuple[Tensor, Array] | None] = {}

    def emit(like: Op, inputs: list[Tensor]) -> Tensor:
        output = Tensor(like.output.shape, like.output.dtype, source=like.output.source)
        ops.append(producers.setdefault(output, Op(like.code, inputs, [output], dict(like.options))))
        return output

    def untransposed(tensor: Tensor) -> tuple[Tensor, Array] | None:
        """Gives a stand-in for the matrix without the transpose, and where each of its columns was."""
        if tensor not in rebuilt:
            rebuilt[tensor] = (
                rebuild(producers[tensor]) if tensor in producers and len(tensor.shape) == 2 else None
            )
        return rebuilt[tensor]

    def rebuild(op: Op) -> tuple[Tensor, Array] | None:
        if op.code == "RESHAPE" and (before := producers.get(op.inputs[0])) and before.code == "TRANSPOSE":
            columns = _column_places(before, op.output.shape[1])
            return None if columns is None else (emit(op, [before.inputs[0], op.inputs[1]]), columns)
        if op.has(Trait.ACTIVATION) and (found := untransposed(op.inputs[0])):
            return emit(op, [found[0]]), found[1]
        if op.code == "CONCATENATION" and op.options["axis"] == 1 and any(map(untransposed, op.inputs)):
            parts = [untransposed(part) or (part, np.arange(part.shape[1])) for part in op.inputs]
            starts = np.cumsum([0] + [part.shape[1] for part in op.inputs])
            return emit(op, [part for part, _ in parts]), np.concatenate(
                [p[1] + s for p, s in zip(parts, starts, strict=False)]
            )
        return None

    stand_ins: dict[Op, tuple[Tensor, Array]] = {}
    for op in graph.ops:
        if (
            op.code == "FULLY_CONNECTED"
            and op.inputs[1].data is not None
            and (found := untransposed(op.data))
        ):
            stand_ins[op] = found
        ops.append(op)
    for weights, layers in graph.layers_by_weights().items():
        # Shared weights are reordered only if every use wants the same order. Otherwise they would be copied.
        if all(op in stand_ins and (stand_ins[op][1] == stand_ins[layers[0]][1]).all() for op in layers):
            reordered = constant(weights.values[:, stand_ins[layers[0]][1]])
            for op in layers:
                op.inputs[:2] = stand_ins[op][0], reordered
            count += len(layers)
    graph.ops = ops
    return Counter({"flatten order folded into weights": count})


def _column_places(transpose: Op, columns: int) -> Array | None:
    shape, axes = transpose.inputs[0].shape, transpose.inputs[1].values
    first = next((axis for axis in range(len(shape)) if math.prod(shape[axis:]) == columns), None)
    if first is None or list(axes[:first]) != list(range(first)):
        return None
    return np.argsort(np.arange(columns).reshape(shape[first:]).transpose(axes[first:] - first).ravel())
