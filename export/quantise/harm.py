"""Choosing the layers and tables that stay wider than was asked, by what rounding does to the outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait
from export.ir.sizes import largest
from export.quantise.calibration import FEWEST_SAMPLES, Calibration
from export.quantise.flow import after_layers, weighted
from export.quantise.fragile import fragile_layers
from export.quantise.scores import multiply_adds
from export.quantise.tables import by_constant
from export.quantise.weights import Rounded, with_stored_weights
from qship.arrays import Array

# The mean error that a layer may cause, as a share of what the outputs vary by.
_HARMLESS = {"float16": 0.005, "int8": 0.04, "int4": 0.15}
_SLICE_ALLOWANCE = 3  # The worst of many slices is always worse than the whole.
_FLOAT_NOISE = 1e-4  # Variation under this share of an output's size is mostly float32's own rounding.
_GUESSED_VARIATION = 0.5  # Noise may hardly move an output, so this share of its size is assumed.
_GUESSED_PROBABILITY = 0.01  # On noise a detector may stay near 1e-9, where errors do not matter.
_MOST_SAMPLES, _MOST_VALUES, _MOST_MULTIPLY_ADDS = 256, 4e6, 1e10  # These bound one trial.


def harmless_layers(
    graph: Graph, layers: Mapping[Op, Rounded], calibration: Calibration
) -> dict[Op, Rounded]:
    """Leaves out the layers between floats, and the tables, whose rounding would harm the outputs."""
    kept = {op: rounded for op, rounded in layers.items() if rounded.scheme.is_integer}
    for dtype, limit in _HARMLESS.items():
        if stored := {op: x for op, x in layers.items() if op not in kept and x.scheme.weights == dtype}:
            kept |= _within(limit, graph, stored, calibration)
    return kept


def _within(
    limit: float, graph: Graph, layers: Mapping[Op, Rounded], calibration: Calibration
) -> dict[Op, Rounded]:
    """Real samples decide alone. Guessed ones can only add to the layers that their weights rule out."""
    is_real = calibration.shows_real_inputs
    with_weights = {op: rounded for op, rounded in layers.items() if op.has(Trait.WEIGHTED)}
    fragile = set() if is_real else fragile_layers(graph, with_weights, limit)
    candidates = [
        uses for uses in by_constant(graph).values() if uses[0] in layers and fragile.isdisjoint(uses)
    ]
    if not candidates:
        return {}
    judged = replace(graph, outputs={f"out{i}": x for i, x in enumerate(judged_tensors(graph))})
    count = _affordable_samples(judged)
    expected = calibration.outputs(judged, count)

    def harmless(groups: list[list[Op]]) -> dict[Op, Rounded]:
        """It bisects, so that an ordinary network takes one trial."""
        rounded = {op: layers[op] for uses in groups for op in uses}
        actual = calibration.outputs(with_stored_weights(judged, rounded), count)
        pairs = zip(actual, expected, strict=True)
        if all(harm <= limit for pair in pairs for harm in _harms(*pair, is_real)):
            return rounded
        if len(groups) == 1:
            return {}
        return harmless(groups[: len(groups) // 2]) | harmless(groups[len(groups) // 2 :])

    return harmless(candidates)


def judged_tensors(graph: Graph) -> list[Tensor]:
    """A close decision flips at any precision, so the scores behind it are judged in its place."""
    outputs = graph.outputs.values()
    decided = after_layers(graph, {x for x in outputs if x.dtype != "float32"})
    scores = [op.output for op in weighted(graph) if op.output in decided]
    return list(dict.fromkeys([*(x for x in outputs if x.dtype == "float32"), *scores])) or list(outputs)


def _affordable_samples(graph: Graph) -> int:
    values = sum(largest(x.size) for x in (*graph.inputs.values(), *graph.outputs.values()))
    work = 1 + sum(largest(multiply_adds(op)) for op in weighted(graph))
    return int(max(FEWEST_SAMPLES, min(_MOST_SAMPLES, _MOST_VALUES / values, _MOST_MULTIPLY_ADDS / work)))


def _harms(actual: Array, expected: Array, is_real: bool) -> Iterator[float]:
    """The error over the variation, for the whole output and then for its worst slice along each axis."""
    finite = np.isfinite(expected)
    actual, expected = (np.where(finite, each, 0).astype(np.float64) for each in (actual, expected))
    errors, deviations = np.abs(actual - expected), np.abs(expected - expected.mean(axis=0))
    least = np.abs(expected).mean(axis=0) * (_FLOAT_NOISE if is_real else _GUESSED_VARIATION)
    if not is_real and 0 <= expected.min() <= expected.max() <= 1:
        least = np.maximum(least, _GUESSED_PROBABILITY)
    variation = np.maximum(deviations.mean(axis=0), least)
    variation += np.finfo(np.float32).tiny  # An output may always be 0.
    yield errors.mean() / variation.mean()
    for axis in range(variation.ndim):
        others = [other for other in range(variation.ndim) if other != axis]
        # The median passes over a unit that seldom fires, and whose few values say little.
        typical = np.median(errors.mean(axis=tuple(other + 1 for other in others)), axis=0)
        yield (typical / variation.mean(axis=tuple(others))).max() / _SLICE_ALLOWANCE
