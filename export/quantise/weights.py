"""Rounding each tensor of weights, once for all the layers that use it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.qparams import QParams, spacing_of
from export.quantise.calibration import Calibration, Seen
from export.quantise.compensation import LARGEST_WEIGHT, round_cancelling, round_compensating, round_plainly
from export.quantise.flow import compared, was_trained_quantised
from export.quantise.plan import ScalePlan
from qship.arrays import Array
from qship.settings.precision import Preset, Scheme

_MOST_COMPENSATED = 2**24  # More weights would take minutes, and their errors average out.
_UNEVEN_ROWS = 4
FEW_VALUES = 64  # A layer with no more distinct weights or results counts, or matches patterns.
_BIAS_STEPS = {"int8": 2**24, "int16": 2**32}  # These leave room for an input at a finer scale than planned.


@dataclass(frozen=True, eq=False)
class Rounded:
    weights: Tensor
    shift: Array | float = 0.0  # The bias takes this, the mean error of the rounding.

    def rows(self, op: Op) -> Array:
        """The real values that the file will hold, laid out as by `rows_of`."""
        rows, quantisation = _as_rows(self.weights, op).astype(np.float32), self.weights.quantisation
        return rows * quantisation.scale[:, None] if quantisation else rows


def round_layers(
    graph: Graph,
    schemes: Mapping[Op, Scheme],
    seen: dict[Tensor, Seen],
    plan: ScalePlan | None,
    preset: Preset,
    calibration: Calibration,
) -> dict[Op, Rounded]:
    """Leaves out the layers whose weights would not stay finite, or exact where they must."""
    decisive, is_learned = compared(graph), was_trained_quantised(graph)

    def rounded(layers: list[Op]) -> Rounded | None:
        first, scheme = layers[0], schemes[layers[0]]
        if scheme.weights == "float16":
            with np.errstate(over="ignore"):
                halves = constant(first.inputs[1].values, "float16")
            return Rounded(halves) if np.isfinite(halves.values).all() else None
        if not seen:
            return _without_samples(layers, not decisive.isdisjoint(op.output for op in layers))
        uses = [(op, [] if calibration.is_quick else seen[op.data].kept) for op in layers]
        if not (plan and scheme.is_integer):
            return _in_int8(uses, per_channel=True)
        is_last = first.output in graph.outputs.values()
        per_channel = (
            first.code != "FULLY_CONNECTED"
            or (is_learned and exact_scales(rows_of(first), by_row=True) is not None)
            or (preset.is_fully_integer and len(layers) == 1 and _has_uneven_rows(first, is_last))
        )
        scale = min(plan.own(op.data).scale for op in layers)
        return _in_int8(uses, per_channel, scale * _BIAS_STEPS[scheme.activations])

    shared = [uses for uses in graph.layers_by_weights().values() if uses[0] in schemes]
    return {op: weights for uses in shared if (weights := rounded(uses)) for op in uses}


def _without_samples(layers: list[Op], is_compared: bool) -> Rounded | None:
    if not np.isfinite(rows := rows_of(layers[0])).all():
        return None
    rounded = _in_int8([(op, []) for op in layers], per_channel=True)
    must_be_exact = is_compared and len(np.unique(rows)) <= FEW_VALUES
    return None if must_be_exact and not np.array_equal(rounded.rows(layers[0]), rows) else rounded


def with_stored_weights(graph: Graph, layers: Mapping[Op, Rounded]) -> Graph:
    """Those layers compute in float. Runtimes unpack their weights once, when they load the file."""
    ops = []
    unpacked: dict[Rounded, Tensor] = {}
    for op in graph.ops:
        if layer := layers.get(op):
            if layer not in unpacked:
                unpacked[layer] = Tensor(layer.weights.shape, "float32", source="w")
                ops.append(Op("DEQUANTIZE", [layer.weights], [unpacked[layer]]))
            bias = constant(op.inputs[-1].values + layer.shift)
            op = replace(op, inputs=[op.inputs[0], unpacked[layer], *op.inputs[2:-1], bias])
        ops.append(op)
    return replace(graph, ops=ops)


def is_exact(op: Op, seen: dict[Tensor, Seen]) -> bool:
    """Whether int8 computes the layer to the last bit. Without samples, only its weights are judged."""
    if not seen:
        return exact_scales(rows_of(op), by_row=True) is not None
    for each in (seen[op.data], seen[op.output]):
        if each.spacing is None or (each.spacing * 2**10) % 1:  # float32 must hold the scale as it is.
            return False
        if each.spacing and not QParams.exact("int8", 2 * each.low, 2 * each.high, each.spacing):
            return False
    return exact_scales(rows_of(op), by_row=False) is not None


def rows_of(op: Op) -> Array:
    """The weights, with a row for each output channel."""
    return _as_rows(op.inputs[1], op)


def _as_rows(weights: Tensor, op: Op) -> Array:
    moved = np.moveaxis(weights.values, op.definition.channel_axis, 0)
    return moved.reshape(len(moved), -1)


def exact_scales(rows: Array, by_row: bool) -> Array | None:
    """The scales at which int8 holds the weights exactly, as it does 0/1 matrices and learned integers."""
    if (scale := _exact_scale(rows)) is not None:
        return np.full(len(rows), scale or 1, np.float32)
    scales = []
    for row in rows if by_row else ():
        if (scale := _exact_scale(row)) is None:
            return None
        scales.append(scale)
    return np.array([scale or max(scales) for scale in scales], np.float32) if scales else None


def _exact_scale(weights: Array) -> float | None:
    if not (spacing := spacing_of(weights)):
        return spacing
    # Training may use -128, which TFLite's kernels may not. Such a weight moves by one step.
    below, above = round(-float(weights.min()) / spacing), round(float(weights.max()) / spacing)
    if (count := max(below - (below == LARGEST_WEIGHT + 1), above)) > LARGEST_WEIGHT:
        return None
    return spacing / 2 ** math.floor(math.log2(LARGEST_WEIGHT / count))


def _has_uneven_rows(op: Op, is_last: bool) -> bool:
    """Inside a network a few weak rows hardly count. In the last layer each is an answer."""
    largest = _largest(rows_of(op))
    weak = largest[largest > 0].min(initial=np.inf) if is_last else np.median(largest)
    return bool(largest.max() > _UNEVEN_ROWS * weak)


def _largest(rows: Array) -> Array:
    return np.maximum(rows.max(axis=1), -rows.min(axis=1))


def _in_int8(
    uses: Sequence[tuple[Op, list[Array]]], per_channel: bool, bias_unit: float = math.inf
) -> Rounded:
    """`uses` are the layers, with any known inputs. `bias_unit` times a row's scale must hold its bias."""
    op = uses[0][0]
    rows, axis = rows_of(op), op.definition.channel_axis
    exact, largest = exact_scales(rows, per_channel), _largest(rows)
    biases = np.max([np.abs(layer.inputs[-1].values) for layer, _ in uses], axis=0)
    scales = np.maximum(largest / LARGEST_WEIGHT, largest.max() * 1e-8) if exact is None else exact
    scales = np.maximum(scales, biases / bias_unit).astype(np.float32)
    scales = scales if per_channel else np.full_like(scales, scales.max())
    shift: Array | float = 0.0
    if exact is None and uses[0][1] and op.code != "TRANSPOSE_CONV" and rows.size <= _MOST_COMPENSATED:
        whole, shift = round_compensating(uses, rows, scales)
    elif exact is None and not uses[0][1]:
        whole = round_cancelling(
            rows, scales, 1 if op.code == "DEPTHWISE_CONV_2D" else op.inputs[1].shape[-1]
        )
    else:
        whole = round_plainly(rows, scales)
    shape = op.inputs[1].shape
    data = np.moveaxis(whole.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)
    one_scale = not per_channel or (op.code == "FULLY_CONNECTED" and (scales == scales[0]).all())
    quantisation = Quantisation(scales[:1]) if one_scale else Quantisation(scales, axis=axis)
    return Rounded(Tensor(shape, "int8", data, quantisation=quantisation), shift)
