"""Fold a constant scale or shift per channel, such as batch norm's, into the layer before it."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from export.ir.graph import Graph, Op, constant
from export.ir.ops import Trait
from qship.arrays import Array


class _Step(NamedTuple):
    op: Op
    amounts: Array  # One for each channel.


def fold_scales_and_shifts(graph: Graph) -> Counter[str]:
    """It acts where nothing else reads the layer's output, and before any activation is fused."""
    readers, folded = graph.readers(), set()

    def sole_reader(op: Op) -> Op | None:
        return readers[op.output][0] if len(readers[op.output]) == 1 else None

    def last_of(layer: Op) -> Op:
        """Finds the layer, or the reshape that gives its rows their axes back."""
        op = sole_reader(layer)
        return (
            op if op and op.code == "RESHAPE" and op.output.shape[-1:] == layer.output.shape[-1:] else layer
        )

    def next_step(layer: Op) -> _Step | None:
        x, op = last_of(layer).output, sole_reader(last_of(layer))
        if op is None or op.code not in ("ADD", "SUB", "MUL", "DIV") or op.output.shape != x.shape:
            return None
        other = op.inputs[0 if op.code in ("ADD", "MUL") and op.inputs[1] is x else 1]
        if (
            other.data is None or other.size not in (1, *other.shape[-1:])
            or any(each.activation != "NONE" for each in (layer, op))
            or not np.isfinite(other.data).all() or (op.code == "DIV" and not other.data.all())
        ):  # fmt: skip
            return None
        return _Step(op, np.broadcast_to(other.data.ravel(), x.shape[-1]))

    def absorb(layer: Op, op: Op) -> None:
        last = last_of(layer)
        op.output.source, last.outputs = last.output.source, op.outputs
        folded.add(op)

    def fold_shifts(layer: Op) -> _Step | None:
        while (step := next_step(layer)) and step.op.code in ("ADD", "SUB"):
            shift = step.amounts if step.op.code == "ADD" else -step.amounts
            layer.inputs[-1] = constant(layer.inputs[-1].values + shift)
            absorb(layer, step.op)
        return step

    for layers in graph.layers_by_weights().values():
        if not all(map(_is_plain_float, layers)):
            continue
        # Shared weights take a scale only if every use has the same one. Otherwise they would be copied.
        while len(steps := list(filter(None, map(fold_shifts, layers)))) == len(layers):
            first, amounts = steps[0]
            if any(op.code != first.code or (others != amounts).any() for op, others in steps):
                break
            factors = amounts if first.code == "MUL" else 1 / amounts
            scale_outputs(layers[0], factors)
            for layer in layers[1:]:
                layer.inputs[1] = layers[0].inputs[1]
                layer.inputs[-1] = constant(layer.inputs[-1].values * factors)
            for layer, step in zip(layers, steps, strict=True):
                absorb(layer, step.op)
    graph.ops = [op for op in graph.ops if op not in folded]
    return Counter()


def _is_plain_float(layer: Op) -> bool:
    operands = (layer.inputs[1], layer.inputs[-1])
    return len(layer.inputs) == len(layer.definition.operands) and all(
        x.data is not None and x.dtype == "float32" for x in operands
    )


def scale_outputs(layer: Op, factors: Array) -> None:
    assert layer.has(Trait.WEIGHTED)
    weights, bias = layer.inputs[1].values, layer.inputs[-1].values
    shape = [-1 if axis == layer.definition.channel_axis else 1 for axis in range(weights.ndim)]
    layer.inputs[1], layer.inputs[-1] = constant(weights * factors.reshape(shape)), constant(bias * factors)
