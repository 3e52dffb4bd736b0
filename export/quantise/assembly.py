"""Building the graph around rounded layers. Its ends and its other ops stay float, and so stay exact."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from export.ir.graph import WEIGHTED, Graph, Op, Quantisation, Tensor, constant
from export.quantise.weights import RoundedLayer

# These only move values, so they keep their input's grid.
_MOVING = ("RESHAPE", "TRANSPOSE", "PAD", "MAX_POOL_2D", "STRIDED_SLICE")
_SHIFTS = 4


def with_integer_layers(
    graph: Graph,
    layers: Mapping[Op, RoundedLayer],
    grids: Mapping[Tensor, Quantisation],
    refined: Collection[Op],
) -> Graph:
    ops: list[Op] = []
    integers: dict[Tensor, Tensor] = {}  # The int8 form of each float tensor that has one.
    only_integer: set[Tensor] = set()

    def as_integer(tensor: Tensor) -> Tensor:
        if tensor not in integers:
            integers[tensor] = replace(tensor, dtype="int8", quantisation=grids[tensor])
            ops.append(Op("QUANTIZE", [tensor], [integers[tensor]]))
        return integers[tensor]

    def as_float(tensor: Tensor) -> Tensor:
        if tensor in only_integer:
            only_integer.remove(tensor)
            ops.append(Op("DEQUANTIZE", [integers[tensor]], [tensor]))
        return tensor

    computed_as_integer: set[Tensor] = set()
    for op in graph.ops:
        inputs, grid = list(op.inputs), grids.get(op.output)
        if op in layers:
            place = WEIGHTED[op.code][0]
            inputs[place], inputs[1] = as_integer(inputs[place]), layers[op].weights
            inputs[-1] = _integer_bias(layers[op], inputs[place])
            if op in refined:
                ops += _refined(replace(op, inputs=inputs), layers[op], grids[op.output])
                continue
        elif op.code in _MOVING and inputs[0] in computed_as_integer:
            inputs[0] = integers[inputs[0]]
            grid = inputs[0].quantisation
        elif op.code == "ADD" and grid and computed_as_integer.issuperset(inputs):
            inputs = [integers[tensor] for tensor in inputs]
        else:
            inputs = [as_float(tensor) for tensor in inputs]
            ops.append(replace(op, inputs=inputs))
            continue
        integers[op.output] = replace(op.output, dtype="int8", quantisation=grid)
        only_integer.add(op.output)
        computed_as_integer.add(op.output)
        ops.append(replace(op, inputs=inputs, outputs=[integers[op.output]]))
    for tensor in graph.outputs.values():
        as_float(tensor)
    return replace(graph, ops=ops)


def _refined(op: Op, layer: RoundedLayer, grid: Quantisation) -> list[Op]:
    """Close scores tie in 8 bits. So a small last layer runs several times on the same weights, each time
    shifted by a fraction of a step, and the mean of the results has that much finer steps."""
    ops: list[Op] = []

    def emit(code: str, *inputs: Tensor) -> Tensor:
        options = {} if code == "DEQUANTIZE" else {"fusedActivationFunction": "NONE"}
        ops.append(Op(code, list(inputs), [replace(op.output)], options))
        return ops[-1].output

    parts = []
    for shift in (np.arange(_SHIFTS) + 0.5) / _SHIFTS - 0.5:
        bias = _integer_bias(replace(layer, bias=layer.bias + shift * grid.scale), op.data)
        ops.append(
            replace(
                op,
                inputs=[*op.inputs[:-1], bias],
                outputs=[replace(op.output, dtype="int8", quantisation=grid)],
            )
        )
        parts.append(emit("DEQUANTIZE", ops[-1].output))
    emit("MUL", functools.reduce(functools.partial(emit, "ADD"), parts), constant(1 / _SHIFTS))
    ops[-1].outputs = op.outputs
    return ops


def _integer_bias(layer: RoundedLayer, x: Tensor) -> Tensor:
    assert x.quantisation
    assert layer.weights.quantisation
    steps = x.quantisation.scale * layer.weights.quantisation.scale
    whole = np.clip(np.rint(layer.bias.astype(np.float64) / steps), 1 - 2**31, 2**31 - 1).astype(np.int32)
    return Tensor(whole.shape, "int32", whole, quantisation=Quantisation(steps))


def with_stored_weights(graph: Graph, layers: Mapping[Op, RoundedLayer]) -> Graph:
    """Float arithmetic on small weights. Runtimes unpack them once, when they load the file."""
    ops = []
    for op in graph.ops:
        if layer := layers.get(op):
            weights = Tensor(layer.weights.shape, "float32", source="w")
            ops.append(Op("DEQUANTIZE", [layer.weights], [weights]))
            op = replace(op, inputs=[op.inputs[0], weights, *op.inputs[2:-1], constant(layer.bias)])
        ops.append(op)
    return replace(graph, ops=ops)
