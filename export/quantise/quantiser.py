"""The quantiser's stages in their order: observe, equalise, place, round and assemble."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait
from export.quantise.assembly import Assembly
from export.quantise.builder import IntegerBuilder
from export.quantise.calibration import Calibration, Seen
from export.quantise.equalise import equalise
from export.quantise.flow import carries, compared, reaching, was_trained_quantised, weighted
from export.quantise.functions import with_lookups
from export.quantise.harm import harmless_layers
from export.quantise.placement import Placement, all_in_integers, place
from export.quantise.plan import ScalePlan
from export.quantise.ranges import implied_by_training, ranked_tensors
from export.quantise.rules import rule_of
from export.quantise.schemes import bearable_schemes
from export.quantise.tables import by_constant
from export.quantise.weights import Rounded, is_exact, round_layers, with_stored_weights
from qship import BadInputError
from qship.settings.precision import PRESETS, Preset, Scheme

_UNCALIBRATED = ("FAKE_QUANT", "CAST", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "LOGISTIC", "TANH", "SOFTMAX")
_MOST_TRIED = 100_000_000  # This bounds weights times modules, in the search for the costliest.


@dataclass(frozen=True)
class Choices:
    """What the stages chose, from which the quantised graph is assembled."""

    graph: Graph  # It is equalised, and still in float.
    weights: Mapping[Op, Rounded]
    placement: Placement | None  # There is none without integer arithmetic.
    notes: Counter[str]
    calibration: Calibration
    builder: type[IntegerBuilder]
    copies: Mapping[Op, Op]  # It leads from the caller's ops to those of this graph.

    def assembled(self) -> Graph:
        if not (placement := self.placement):
            return with_stored_weights(self.graph, self.weights)
        stored = {op: weights for op, weights in self.weights.items() if op not in placement.integer}
        assembly = Assembly(placement, self.weights, self.builder(placement.plan.dtype))
        return assembly.assemble(with_stored_weights(self.graph, stored))

    @property
    def is_calibrated(self) -> bool:
        """Whether the samples chose the scales of activations, which then suit only inputs like them."""
        if not (self.placement and was_trained_quantised(self.graph)):
            return bool(self.placement)
        learned = {*reaching(self.graph, "FAKE_QUANT"), *implied_by_training(self.graph)}
        rounding = (op for op in self.placement.integer if not carries(op) and op.code not in _UNCALIBRATED)
        return any(op.output not in learned for op in rounding)

    def costly_layers(self) -> str:
        """Names the three modules that cause the largest mean error when only they are quantised."""
        modules: dict[str, list[Op]] = {}
        for op in self.weights:
            modules.setdefault(op.output.source.rpartition("/")[0] or op.output.source, []).append(op)
        weights = sum(tensor.size for tensor in by_constant(self.graph))
        if was_trained_quantised(self.graph) or not 0 < weights * len(modules) <= _MOST_TRIED:
            return ""
        count = min(64, max(6, self.calibration.samples.count // 64))
        expected, costs = self.calibration.outputs(self.with_only([]), count), {}
        for name, ops in modules.items():
            pairs = zip(self.calibration.outputs(self.with_only(ops), count), expected, strict=True)
            with np.errstate(invalid="ignore"):
                costs[name] = max(
                    np.nan_to_num(np.abs(np.subtract(a, b, dtype=np.float32))).mean() for a, b in pairs
                )
        worst = sorted(costs, key=costs.__getitem__, reverse=True)[:3]
        named = [f"{'layer ' if name[:1].isdigit() else ''}{name}: {costs[name]:.1e}" for name in worst]
        return f"{', '.join(named)} (mean error with only that layer rounded)"

    def with_only(self, ops: Collection[Op]) -> Graph:
        """Gives the graph in which no other layer is rounded."""
        if placement := self.placement:
            placement = replace(
                placement, integer=placement.integer.intersection(ops), untied=(), io_type="float32"
            )
        return replace(self, weights={op: self.weights[op] for op in ops}, placement=placement).assembled()


def quantise(
    graph: Graph,
    schemes: Mapping[Op, Scheme],
    preset: Preset,
    io_type: str,
    calibration: Calibration,
    builder: type[IntegerBuilder],
    pinned: Collection[Op] = (),
    rounder: Callable[..., dict[Op, Rounded]] = round_layers,
) -> Choices:
    """Each layer gets its scheme, or stays in float32 if it cannot bear that. `preset` is the narrowest.

    The schemes of the `pinned` layers were chosen one by one, so only the gate judges their harm.
    """
    if not schemes and not preset.is_fully_integer:
        raise BadInputError(
            "The model has no conv, linear layer or table to make smaller.", "Use --precision fp32."
        )
    copies = {op: replace(op, inputs=list(op.inputs)) for op in graph.ops}  # Equalising changes them.
    schemes = {copies[op]: scheme for op, scheme in schemes.items()}
    graph = runnable = replace(graph, ops=list(copies.values()))
    if preset.is_fully_integer:
        graph = with_lookups(runnable, preset.activations, rule_of)
    notes: Counter[str] = Counter()

    seen = _observe(graph, runnable, preset, calibration)
    if preset.is_fully_integer:  # What it cannot compute is refused before more work is done.
        all_in_integers(graph, ScalePlan(graph, seen, preset.activations), preset)
    granted = bearable_schemes(graph, schemes, preset, seen)
    # A layer that is exact as it is, or that must stay so, is neither rescaled nor repeated.
    free = [op for op in weighted(graph) if op in granted or not schemes[op].is_rounded]
    free = (
        [op for op in free if not is_exact(op, seen if preset.is_integer else {})]
        if preset.has_integer_weights
        else []
    )
    inexact = [op for op in free if op in granted and granted[op].has_integer_weights]
    inexact = [op for op in inexact if granted[op].activations == preset.activations]
    scalings = equalise(graph, inexact, free, seen, preset, io_type, notes)
    placement = None
    if preset.is_integer:
        layers = [op for op in weighted(graph) if op in granted and granted[op].is_integer]
        wide = [op for op in layers if granted[op].activations != preset.activations]
        placement = place(graph, seen, layers, inexact, scalings, preset, io_type, notes, wide)
    plan = placement.plan if placement else None
    rounded = rounder(graph, granted, seen, plan, preset, calibration)
    weights = {copies[op]: rounded.pop(copies[op]) for op in pinned if copies[op] in rounded}
    while rounded:
        weights |= harmless_layers(graph, rounded, calibration)
        wider = _next_wider({op: each for op, each in rounded.items() if op not in weights}, preset)
        rounded = rounder(graph, wider, seen, plan, preset, calibration) if wider else {}

    if not preset.is_fully_integer:
        notes += _kept_wider(schemes, weights)
        if preset.is_integer and not weights:
            raise BadInputError("No layer of the model can be held in int8.", "Use --precision fp32.")
    return Choices(graph, weights, placement, notes, calibration, builder, copies)


def _next_wider(harmful: Mapping[Op, Rounded], preset: Preset) -> dict[Op, Scheme]:
    """Gives the schemes to try before float32."""
    tables = {rounded for op, rounded in harmful.items() if not op.has(Trait.WEIGHTED)}
    wider: dict[Op, Scheme] = {}
    for op, rounded in harmful.items():
        if rounded.scheme.weights == "int4" or rounded.scheme.is_dynamic:
            wider[op] = PRESETS["int8-weights"]
        elif rounded.scheme.weights == "int8" and rounded in tables and not preset.is_integer:
            wider[op] = PRESETS["fp16"]
    return wider


def _kept_wider(asked: Mapping[Op, Scheme], weights: Mapping[Op, Rounded]) -> Counter[str]:
    notes: Counter[str] = Counter()
    for op, scheme in asked.items():
        kind, got = "layer" if op.has(Trait.WEIGHTED) else "table", weights.get(op)
        if scheme.is_rounded and not got:
            notes[f"{kind} kept in fp32, to stay exact or finite"] += 1
        elif got and got.scheme.bits[1] > scheme.bits[1]:
            notes[f"{kind} kept in {got.scheme.weights.replace('float', 'fp')}"] += 1
        elif got and kind == "layer" and scheme.is_dynamic and not got.scheme.is_dynamic:
            notes["layer kept with float arithmetic"] += 1
    return notes


def _observe(graph: Graph, runnable: Graph, preset: Preset, calibration: Calibration) -> dict[Tensor, Seen]:
    """`runnable` is the graph with its lookups spelled out. Weights are not fitted to guessed inputs."""
    layers = weighted(graph)
    if preset.is_integer:
        watched = [*graph.inputs.values(), *(x for op in graph.ops for x in op.outputs)]
    elif layers and preset.has_integer_weights and calibration.shows_real_inputs:
        watched = [x for op in layers for x in (op.data, op.output)]
    else:
        return {}
    keep = {*compared(graph), *graph.outputs.values()}.intersection(op.output for op in layers)
    if not calibration.is_quick:
        keep.update(op.data for op in layers)
    seen = calibration.observe(runnable, watched, keep, ranked_tensors(graph))
    if calibration.samples.guessed and was_trained_quantised(graph):
        for x, (low, high) in implied_by_training(graph).items():
            seen[x] = replace(seen[x], lows=np.array([low]), highs=np.array([high]), least_top=low)
    return seen
