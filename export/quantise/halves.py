"""Weights in float16, for the layers that lose nothing that shows."""

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant
from export.quantise.calibration import Calibration
from export.quantise.flow import after_layers, before_layers
from export.quantise.stored import with_stored_weights
from export.quantise.weights import Rounded
from qship.arrays import Array

_LARGEST = float(np.finfo(np.float16).max)
_FAINT = 2.0**-17  # Below this, float16 is out by over 0.4%, and at 3e-8 it has only 0.
_HARMLESS = 2e-3  # Of an output's size.


def halved_layers(graph: Graph, calibration: Calibration) -> dict[Op, Rounded]:
    """Faint weights may meet large values. At the model's ends nothing bounds those. Inside it, faint
    weights are mostly those of dead channels, which a run shows."""
    inputs, outputs = before_layers(graph), after_layers(graph, set(graph.outputs.values()))
    layers: dict[Op, Rounded] = {}
    doubtful: dict[Op, Rounded] = {}
    for weights, uses in graph.layers_by_weights().items():
        by_input, by_output = _reaches(weights, uses[0])
        if not by_output.max() <= _LARGEST or _is_faint(by_output.max(keepdims=True)):
            continue
        if any(
            (op.data in inputs and _is_faint(by_input)) or (op.output in outputs and _is_faint(by_output))
            for op in uses
        ):
            continue
        halved = dict.fromkeys(uses, Rounded(constant(weights.values, "float16")))
        (doubtful if _is_faint(by_input) or _is_faint(by_output) else layers).update(halved)
    if doubtful:
        trial = with_stored_weights(graph, doubtful)
        if all(map(_is_close, *(calibration.outputs(each, 8) for each in (trial, graph)))):
            layers |= doubtful
    return layers


def _reaches(weights: Tensor, op: Op) -> tuple[Array, Array]:
    """The largest weight of each input channel, and of each output channel."""
    axes, values = range(len(weights.shape)), weights.values
    by_input, by_output = (
        np.maximum(values.max(axis=others), -values.min(axis=others))
        for kept in (axes[-1], op.definition.channel_axis)
        for others in [tuple(axis for axis in axes if axis != kept)]
    )
    return by_input, by_output


def _is_faint(reaches: Array) -> bool:
    return bool(((reaches > 0) & (reaches < _FAINT)).any())


def _is_close(actual: Array, expected: Array) -> bool:
    size = np.abs(expected[np.isfinite(expected)].astype(np.float32))
    return np.allclose(actual, expected, _HARMLESS, _HARMLESS * np.median(size) if size.size else 0, True)
