"""Taking raw uint8 pixels. What is exact of their normalisation goes into the first layer."""

from collections import Counter
from dataclasses import replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant, fixed_at
from export.ir.ops import Trait
from export.quantise.equalise import scale_inputs
from export.quantise.weights import rows_of
from qship.arrays import Array
from qship.formats.contract import Contract, Port


def taking_pixels(graph: Graph, contract: Contract) -> tuple[Graph, Counter[str]]:
    notes: Counter[str] = Counter()
    if any(port.pixels for port in contract.inputs):
        ops = [replace(op, inputs=list(op.inputs)) for op in graph.ops]
        graph = replace(graph, inputs=dict(graph.inputs), ops=ops)
        notes.update(_normalise_inside(graph, port) for port in contract.inputs if port.pixels)
    return graph, notes


def _normalise_inside(graph: Graph, port: Port) -> str:
    """Padding is 0 after normalising, which no pixel is. So the mean folds only without padding."""
    assert port.normalisation
    image = graph.inputs[port.stored.name]
    graph.inputs[port.stored.name] = raw = replace(image, dtype="uint8")
    graph.ops.insert(0, Op("CAST", [raw], [image]))
    image.source = "pixels/Cast"
    amounts = port.normalisation.broadcast(port.real.unit_shape)
    mean, std = (each.ravel() if port.channels_last else each for each in amounts)
    x, layers, (means, stds) = _first_layers(graph, image, [mean, std])
    if not layers:
        rank = len(image.shape) if mean.ndim > 1 else 1
        mean, std = (each.reshape((1,) * (rank - each.ndim) + each.shape) for each in (mean, std))
        _apply(graph, _apply(graph, image, "SUB", mean) if mean.any() else image, "MUL", 1 / std)
        return "pixels normalised by ops of their own"
    folds_mean = all(op.data is x and _has_no_padding(op) for op in layers)
    for op in layers:
        scale_inputs(op, 1 / stds)
        if folds_mean:
            weighed = replace(op, inputs=list(op.inputs))
            scale_inputs(weighed, means)
            op.inputs[-1] = constant(op.inputs[-1].values - rows_of(weighed).sum(axis=1, dtype=np.float64))
    if folds_mean or not means.any():
        return "pixel normalisation folded into the first layer"
    _apply(graph, x, "SUB", means)
    return "pixel deviation folded into the first layer"


def _first_layers(graph: Graph, x: Tensor, amounts: list[Array]) -> tuple[Tensor, list[Op], list[Array]]:
    """The image as layers read it, those layers if nothing else does, and the amounts by channel."""
    readers, users = graph.readers(), graph.layers_by_weights()
    least = fixed_at(graph, {name: sizes[0] for name, sizes in graph.dims.items()})
    shapes = {op.output: twin.output.shape for op, twin in zip(graph.ops, least.ops, strict=True)}
    amounts = [np.broadcast_to(each, shapes[x]) for each in amounts]
    while len(readers[x]) == 1 and (op := readers[x][0]) and op.code in ("TRANSPOSE", "RESHAPE"):
        is_transpose = op.code == "TRANSPOSE"
        amounts = [
            a.transpose(op.inputs[1].values) if is_transpose else a.reshape(shapes[op.output])
            for a in amounts
        ]
        x = op.output
    layers = []
    for op in readers[x]:
        pads_image = op and op.code == "PAD" and op.output.shape[-1] == x.shape[-1]
        for layer in readers[op.output] if op and pads_image else [op]:
            if not layer or not layer.has(Trait.WEIGHTED) or len(users[layer.inputs[1]]) > 1:
                return x, [], amounts
            layers.append(layer)
    widths = {op.inputs[1].shape[-1] // op.options.get("depthMultiplier", 1) for op in layers}
    if len(widths) != 1 or (width := widths.pop()) % x.shape[-1]:
        return x, [], amounts
    rows = [each.reshape(-1, width) for each in amounts]
    return x, layers if all((each == each[0]).all() for each in rows) else [], [each[0] for each in rows]


def _has_no_padding(op: Op) -> bool:
    if op.code in ("FULLY_CONNECTED", "TRANSPOSE_CONV"):
        return op.code == "FULLY_CONNECTED"
    return op.option("padding") == "VALID" or op.inputs[1].shape[1:3] == (1, 1)


def _apply(graph: Graph, x: Tensor, code: str, amounts: Array) -> Tensor:
    """What produced x now produces the operand, so that readers of x get the result."""
    producer, operand = graph.producers()[x], replace(x)
    producer.outputs = [operand]
    op = Op(code, [operand, constant(amounts)], [x], {"fusedActivationFunction": "NONE"})
    graph.ops.insert(graph.ops.index(producer) + 1, op)
    return x
