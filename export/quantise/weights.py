"""Rounding each tensor of weights and each table, once for all the ops that use it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.nibbles import real_values
from export.ir.ops import Trait
from export.ir.qparams import LIMITS, QParams, spacing_of
from export.quantise.blocks import INT4, block_scales, block_size_for
from export.quantise.calibration import Calibration, Seen
from export.quantise.compensation import INT8, Limits, round_cancelling, round_compensating, round_plainly
from export.quantise.flow import before_layers, carried_to_outputs, compared, was_trained_quantised
from export.quantise.plan import ScalePlan
from export.quantise.tables import by_constant, constant_of, in_float16, looks_up_rows, stored_table
from qship.arrays import Array
from qship.settings.precision import Preset, Scheme

_MOST_COMPENSATED = 2**24  # More weights would take minutes, and their errors average out.
_UNEVEN_ROWS = 4
_STORED_AS = {"float16": Scheme("float16"), "int8": Scheme("int8"), "int4": Scheme("int4")}
_SHALLOWEST_DYNAMIC = 16  # With fewer weights in a row, rounding the input takes longer than the product.
FEW_VALUES = 64  # A layer with no more distinct weights or results counts, or matches patterns.
_BIAS_STEPS = {"int8": 2**24, "int16": 2**32}  # These leave room for an input at a finer scale than planned.


Uses = Sequence[tuple[Op, list[Array]]]  # These are the layers that share weights, with any known inputs.


@dataclass(frozen=True, eq=False)
class Rounded:
    weights: Tensor
    scheme: Scheme  # It may be wider than the one that was asked for.
    shift: Array | float = 0.0  # The bias takes this, the mean error of the rounding.

    @property
    def nbytes(self) -> int:
        """What the values and their scales take."""
        found = self.weights.quantisation
        scales = found.scale.size * (2 if found.scale.ndim == 2 else 4) if found else 0
        return self.weights.size * self.scheme.bits[1] // 8 + scales

    def rows(self, op: Op) -> Array:
        """The real values that the file will hold, laid out as by `rows_of`."""
        return _as_rows(real_values(self.weights), op)


def round_layers(
    graph: Graph,
    schemes: Mapping[Op, Scheme],
    seen: dict[Tensor, Seen],
    plan: ScalePlan | None,
    preset: Preset,
    calibration: Calibration,
) -> dict[Op, Rounded]:
    """Leaves out the layers and tables whose values would not stay finite, or exact where they must."""
    rounder = _Rounder(graph, seen, plan, preset, calibration)
    groups = [group for group in by_constant(graph).values() if group[0] in schemes]
    results = [(group, rounder.rounded(group, schemes[group[0]])) for group in groups]
    return {op: rounded for group, rounded in results if rounded for op in group}


class _Rounder:
    def __init__(
        self,
        graph: Graph,
        seen: dict[Tensor, Seen],
        plan: ScalePlan | None,
        preset: Preset,
        calibration: Calibration,
    ) -> None:
        self._seen, self._plan, self._preset, self._is_quick = seen, plan, preset, calibration.is_quick
        self._decisive, self._raw = compared(graph), before_layers(graph)
        self._is_learned, self._outputs = was_trained_quantised(graph), set(graph.outputs.values())
        self._shown = carried_to_outputs(graph)

    def rounded(self, group: list[Op], scheme: Scheme) -> Rounded | None:
        """The ops of a group read one constant."""
        if not (layers := [op for op in group if op.has(Trait.WEIGHTED)]):
            return self._table(group, scheme)
        if scheme.weights == "float16":
            halves = in_float16(layers[0].inputs[1].values)
            return Rounded(halves, scheme) if halves else None
        # What makes up for an error in a layer is one more error in the table that is tied to it.
        is_fitted = self._seen and not self._is_quick and layers == group
        uses = [(op, self._seen[op.data].kept if is_fitted else []) for op in layers]
        if self._plan and scheme.is_integer:
            scale = min(self._plan.own(op.data, scheme.activations).scale for op in layers)
            per_channel = layers == group and self._needs_scale_per_channel(layers)
            return _in_int8(uses, scheme, per_channel, scale * _BIAS_STEPS[scheme.activations])
        return self._between_floats(uses, scheme, all(op in layers or looks_up_rows(op) for op in group))

    def _table(self, readers: list[Op], scheme: Scheme) -> Rounded | None:
        stored = stored_table(
            readers,
            scheme.weights,
            is_exact=self._is_learned or any(op.has(Trait.COMPARES) for op in readers),
            is_shown=any(op.output in self._shown for op in readers),
            is_for_micro=self._preset.is_integer,
        )
        return Rounded(stored, _STORED_AS[stored.dtype]) if stored else None

    def _between_floats(self, uses: Uses, scheme: Scheme, may_have_blocks: bool) -> Rounded | None:
        layers = [op for op, _ in uses]
        if not np.isfinite(rows := rows_of(layers[0])).all():
            return None
        is_compared = not self._seen and any(op.output in self._decisive for op in layers)
        if is_compared and len(np.unique(rows)) <= FEW_VALUES:
            rounded = _in_int8(uses, Scheme("int8"), per_channel=True)
            return rounded if np.array_equal(rounded.rows(layers[0]), rows) else None
        if scheme.bits == (32, 8) and not scheme.is_dynamic and (unsigned := with_zero_point(layers[0])):
            return Rounded(unsigned, Scheme("int8"))
        # Unseen inputs may have columns of any scale, which one step for a whole row would drown.
        is_unknown = not self._seen and any(op.data in self._raw for op in layers)
        may_round_inputs = all(map(_is_one_product, layers)) and not is_unknown
        if scheme.weights == "int4" and may_round_inputs and may_have_blocks and (blocks := _in_int4(uses)):
            return blocks
        return _in_int8(
            uses, Scheme("int8", is_dynamic=scheme.is_dynamic and may_round_inputs), per_channel=True
        )

    def _needs_scale_per_channel(self, layers: list[Op]) -> bool:
        first = layers[0]
        if first.code != "FULLY_CONNECTED":
            return True
        if self._is_learned and exact_scales(rows_of(first), by_row=True) is not None:
            return True
        may_be_a_conv = self._preset.is_fully_integer and len(layers) == 1
        return may_be_a_conv and _has_uneven_rows(first, first.output in self._outputs)


def _is_one_product(op: Op) -> bool:
    """Runtimes have dynamic and int4 kernels only for a layer that is one matrix product."""
    weights = op.inputs[1]
    is_ungrouped = op.code == "CONV_2D" and weights.shape[-1] == op.data.shape[-1]
    is_deep = weights.size >= _SHALLOWEST_DYNAMIC * weights.shape[0]
    return is_deep and (is_ungrouped or op.code == "FULLY_CONNECTED")


def with_stored_weights(graph: Graph, layers: Mapping[Op, Rounded]) -> Graph:
    """Those ops take and give floats. All but the dynamic layers read their constant through a DEQUANTIZE."""
    ops = []
    widened: dict[Rounded, Tensor] = {}
    for op in graph.ops:
        if layer := layers.get(op):
            new, old = layer.weights, constant_of(op)
            if not (layer.scheme.is_dynamic and op.has(Trait.WEIGHTED)):
                if layer not in widened:
                    widened[layer] = Tensor(new.shape, "float32", source="w")
                    ops.append(Op("DEQUANTIZE", [new], [widened[layer]]))
                new = widened[layer]
            op = replace(op, inputs=[new if x is old else x for x in op.inputs])
            if op.has(Trait.WEIGHTED):
                op.inputs[-1] = constant(op.inputs[-1].values + layer.shift)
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


def with_zero_point(op: Op) -> Tensor | None:
    """Holds exactly the weights that were rounded off centre, which no symmetric scale does."""
    values = op.inputs[1].values
    if not (spacing := spacing_of(values)) or _exact_scale(values) is not None:
        return None
    params = QParams.exact("int8", float(values.min()), float(values.max()), spacing)
    return params.constant(values) if params else None


def rows_of(op: Op) -> Array:
    """The weights, with a row for each output channel."""
    return _as_rows(op.inputs[1].values, op)


def _as_rows(weights: Array, op: Op) -> Array:
    moved = np.moveaxis(weights, op.definition.channel_axis, 0)
    return moved.reshape(len(moved), -1)


def exact_scales(rows: Array, by_row: bool) -> Array | None:
    """The scales at which int8 holds the weights exactly, as it does 0/1 matrices and learned integers."""
    if (scale := _exact_scale(rows)) is not None:
        return np.full(len(rows), scale or 1, np.float32)
    if not by_row:
        return None
    scales = []
    for row in rows:
        if (scale := _exact_scale(row)) is None:
            return None
        scales.append(scale)
    return np.array([scale or max(scales) for scale in scales], np.float32)


def _exact_scale(weights: Array) -> float | None:
    if not (spacing := spacing_of(weights)):
        return spacing
    # Training may use -128, which TFLite's kernels may not. Such a weight moves by one step.
    below, above = round(-float(weights.min()) / spacing), round(float(weights.max()) / spacing)
    if (count := max(below - (below == INT8[1] + 1), above)) > INT8[1]:
        return None
    return spacing / 2 ** math.floor(math.log2(INT8[1] / count))


def _has_uneven_rows(op: Op, is_last: bool) -> bool:
    """Inside a network a few weak rows hardly count. In the last layer each is an answer."""
    largest = _largest(rows_of(op))
    weak = largest[largest > 0].min(initial=np.inf) if is_last else np.median(largest)
    return bool(largest.max() > _UNEVEN_ROWS * weak)


def _largest(rows: Array) -> Array:
    return np.maximum(rows.max(axis=1), -rows.min(axis=1))


def _in_int8(uses: Uses, scheme: Scheme, per_channel: bool, bias_unit: float = math.inf) -> Rounded:
    """`bias_unit` times a row's scale must hold its bias."""
    op = uses[0][0]
    rows, axis = rows_of(op), op.definition.channel_axis
    exact, largest = exact_scales(rows, per_channel), _largest(rows)
    biases = np.max([np.abs(layer.inputs[-1].values) for layer, _ in uses], axis=0)
    scales = np.maximum(largest / INT8[1], largest.max() * 1e-8) if exact is None else exact
    scales = np.maximum(scales, biases / bias_unit).astype(np.float32)
    scales = scales if per_channel else np.full_like(scales, scales.max())
    shift: Array | float = 0.0
    if exact is None:
        whole, shift = _rounded_well(uses, scales[:, None], INT8)
    else:
        multiplies_integers = scheme.is_integer or scheme.is_dynamic
        whole = round_plainly(rows, scales[:, None], INT8 if multiplies_integers else LIMITS["int8"])
    shape = op.inputs[1].shape
    data = np.moveaxis(whole.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)
    one_scale = not per_channel or (op.code == "FULLY_CONNECTED" and (scales == scales[0]).all())
    quantisation = Quantisation(scales[:1]) if one_scale else Quantisation(scales, axis=axis)
    return Rounded(Tensor(shape, "int8", data, quantisation=quantisation), scheme, shift)


def _in_int4(uses: Uses) -> Rounded | None:
    op, kept = uses[0]
    rows, shape, importance = rows_of(op), op.inputs[1].shape, None
    if kept:
        variances = np.concatenate([x.reshape(-1, shape[-1]) for x in kept]).var(axis=0)
        importance = np.resize(variances + 0.01 * variances.mean(), rows.shape[1])
    size = block_size_for(rows.shape[1])
    if not size or (scales := block_scales(rows, size, importance)) is None:
        return None
    whole, shift = _rounded_well(uses, scales, INT4)
    weights = Tensor(shape, "int4", whole.reshape(shape), quantisation=Quantisation(scales))
    return Rounded(weights, Scheme("int4"), shift)


def _rounded_well(uses: Uses, steps: Array, limits: Limits) -> tuple[Array, Array | float]:
    """Gives the whole numbers, and what the bias must take."""
    op, kept = uses[0]
    rows = rows_of(op)
    if not kept:
        channels = 1 if op.code == "DEPTHWISE_CONV_2D" else op.inputs[1].shape[-1]
        return round_cancelling(rows, steps, channels, limits), 0.0
    if op.code == "TRANSPOSE_CONV" or rows.size > _MOST_COMPENSATED:
        return round_plainly(rows, steps, limits), 0.0
    return round_compensating(uses, rows, steps, limits)
