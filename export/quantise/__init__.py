"""fp16 and int8 forms of a float graph."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from export.backends.tflite.writer import write_tflite
from export.ir.graph import WEIGHTED, Graph, Op, Quantisation, Tensor, constant
from export.quantise.assembly import with_integer_layers, with_stored_weights
from export.quantise.balance import balance_channels
from export.quantise.calibration import GraphRunner, observe
from export.quantise.grids import activation_grid, exact_grid
from export.quantise.weights import RoundedLayer, round_layer
from qship import BadInputError
from qship.arrays import Array
from qship.formats.contract import Contract, Port
from qship.settings.exporting import GraphSettings
from qship.settings.precision import Precision
from qship.signature import TensorSpec
from verify.samples import Samples

_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_FEW_VALUES = 64
_NEGLIGIBLE = 0.03  # Of all multiply-adds: what can run four times unnoticed.


@dataclass(frozen=True)
class Quantised:
    graph: Graph
    contract: Contract
    notes: Counter[str] = field(default_factory=Counter)
    doubts: list[str] = field(default_factory=list)  # Each becomes a warning.
    costly_layers: Callable[[], str] = str


def at_precision(graph: Graph, settings: GraphSettings, samples: Samples, run: GraphRunner) -> Quantised:
    inputs, outputs = (
        tuple(Port(TensorSpec(name, x.shape, x.dtype)) for name, x in ends.items())
        for ends in (graph.inputs, graph.outputs)
    )
    contract = Contract(inputs, outputs, settings.precision)
    if settings.precision == "fp32":
        return Quantised(graph, contract)
    quantiser = Quantiser(graph, settings.precision, run, samples)
    return Quantised(quantiser.graph(), contract, quantiser.notes, [], quantiser.costly_layers)


def smaller_precision(graph: Graph, settings: GraphSettings, samples: Samples, run: GraphRunner) -> str:
    """The remedy for a file that is over --max-size."""
    assert settings.max_size
    sizes = {}
    for precision in get_args(Precision)[1:]:
        if precision != settings.precision:
            sizes[precision] = len(
                write_tflite(Quantiser(graph, precision, run, samples, quick=True).graph())
            )
            if sizes[precision] <= settings.max_size:
                return f"--precision {precision} would fit, at about {sizes[precision]:,} bytes."
    smallest = min(sizes, key=sizes.__getitem__)
    return f"No other precision would fit: {smallest} takes about {sizes[smallest]:,} bytes."


class Quantiser:
    def __init__(
        self, graph: Graph, precision: str, run: GraphRunner, samples: Samples, quick: bool = False
    ) -> None:
        """`quick` serves to learn the size: it calibrates on a few samples and rounds plainly."""
        self._graph = replace(graph, ops=[replace(op, inputs=list(op.inputs)) for op in graph.ops])
        self._precision, self._run, self._samples = precision, run, samples
        self._grids: dict[Tensor, Quantisation] = {}
        self._refined: list[Op] = []
        self.notes: Counter[str] = Counter()
        weighted = [op for op in self._graph.ops if op.code in WEIGHTED]
        if not weighted:
            raise BadInputError(
                "The model has no conv or linear layer to make smaller.", "Use --precision fp32."
            )
        if precision == "fp16":
            self._layers = {op: half for op in weighted if (half := _halved(op))}
        else:
            sums = [
                op for op in self._graph.ops if op.code == "ADD" and all(x.data is None for x in op.inputs)
            ]
            watched = [x for op in weighted for x in (op.data, op.output)] + [op.output for op in sums]
            seen = observe(self._graph, watched, samples, run, 8 if quick else samples.count)
            self._layers = self._round_to_int8(weighted, seen, quick)
        self.notes["layer kept in fp32, to stay exact or finite"] = len(weighted) - len(self._layers)
        if not self._layers:
            raise BadInputError(f"No layer of the model can be held in {precision}.", "Use --precision fp32.")

    def graph(self, only: Collection[Op] | None = None) -> Graph:
        layers = {op: layer for op, layer in self._layers.items() if only is None or op in only}
        if self._precision == "int8":
            return with_integer_layers(self._graph, layers, self._grids, self._refined)
        return with_stored_weights(self._graph, layers)

    def costly_layers(self) -> str:
        """The mean output error with one module quantised at a time, for the worst three."""
        inputs = self._samples.first(min(64, max(6, self._samples.count // 64)))
        expected = self._run(self._graph, inputs)
        modules: dict[str, list[Op]] = {}
        for op in self._layers:
            modules.setdefault(op.output.source.rpartition("/")[0] or op.output.source, []).append(op)
        costs = {}
        for name, ops in modules.items():
            pairs = zip(self._run(self.graph(ops), inputs), expected, strict=True)
            with np.errstate(invalid="ignore"):
                costs[name] = max(
                    np.nan_to_num(np.abs(np.subtract(a, b, dtype=np.float32))).mean() for a, b in pairs
                )
        worst = sorted(costs, key=costs.__getitem__, reverse=True)[:3]
        return (
            ", ".join(f"{name} {costs[name]:.1e}" for name in worst)
            + " (mean error with only that layer rounded)"
        )

    def _round_to_int8(
        self, weighted: list[Op], seen: dict[Tensor, Array], quick: bool
    ) -> dict[Op, RoundedLayer]:
        compared = _compared_tensors(self._graph)

        def is_exact(op: Op) -> bool:
            return all(exact_grid(x, 2) for x in (seen[op.data], seen[op.output], op.inputs[1].values / 2))

        def must_stay_float(op: Op) -> bool:
            if not all(np.isfinite(seen[x]).all() for x in (op.data, op.output)):
                return True
            # It counts or matches patterns, and a comparison reads the result.
            return (
                op.output in compared
                and len(np.unique(seen[op.output].round(4))) <= _FEW_VALUES
                and not is_exact(op)
            )

        layers = [op for op in weighted if not must_stay_float(op)]
        inexact = [op for op in layers if not is_exact(op)]
        integer = self._precision == "int8"
        balance_channels(self._graph, inexact, seen, may_add_ops=integer)
        if not integer:
            return {op: round_layer(op, None if quick else seen[op.data], per_channel=True) for op in layers}
        ends = _read_by(self._graph, set(self._graph.outputs.values()))
        self._refined = _worth_repeating(inexact, ends)
        self.notes["small last layer repeated for finer steps"] = len(self._refined)
        for tensor, values in seen.items():
            if np.isfinite(values).all():
                self._grids[tensor] = exact_grid(values, headroom=2) or activation_grid(values)
        # Old runtimes have no grid per row for linear layers, and some ignore it in silence.
        return {
            op: round_layer(
                op,
                None if quick else seen[op.data],
                op.code != "FULLY_CONNECTED",
                self._grids[op.data].scale[0],
            )
            for op in layers
        }


def _worth_repeating(layers: list[Op], ends: set[Tensor]) -> list[Op]:
    """The last layers, as far back as they are negligible together. A fused ReLU halves the range already."""
    budget, chosen = _NEGLIGIBLE * sum(map(_multiply_adds, layers)), []
    for op in reversed(layers):
        if op.output in ends or op.options.get("fusedActivationFunction") == "NONE":
            if (budget := budget - _multiply_adds(op)) < 0:
                break
            chosen.append(op)
    return chosen


def _multiply_adds(op: Op) -> int:
    return math.prod(op.output.shape[:-1]) * op.inputs[1].values.size


def _halved(op: Op) -> RoundedLayer | None:
    weights = op.inputs[1].values
    if np.abs(weights).max() > np.finfo(np.float16).max:
        return None
    return RoundedLayer(constant(weights, "float16"), op.inputs[-1].values)


def _read_by(graph: Graph, found: set[Tensor]) -> set[Tensor]:
    """`found`, and all that flows into it without passing a layer."""
    for op in reversed(graph.ops):
        if op.code not in WEIGHTED and found.intersection(op.outputs):
            found.update(op.inputs)
    return found


def _compared_tensors(graph: Graph) -> set[Tensor]:
    return _read_by(graph, {tensor for op in graph.ops if op.code in _COMPARISONS for tensor in op.inputs})
