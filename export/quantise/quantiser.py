"""A float graph at a lower precision: calibrate, balance, round the weights, and choose what is integer."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant
from export.ir.ops import Trait
from export.ir.qparams import QParams
from export.quantise.assembly import IntegerAssembly
from export.quantise.balance import balance_channels, balance_weights
from export.quantise.calibration import Calibration, Seen
from export.quantise.columns import even_out_columns
from export.quantise.flow import after_layers, carries, reaching
from export.quantise.functions import with_lookups
from export.quantise.harm import harmless_layers, shows_real_inputs
from export.quantise.placement import all_in_integers, around_layers
from export.quantise.plan import GridPlan
from export.quantise.ranges import implied_by_training, ranked_tensors
from export.quantise.scores import often_ties, worth_repeating
from export.quantise.stored import with_stored_weights
from export.quantise.weights import Rounded, exact_steps, has_uneven_rows, round_weights, rows_of
from qship import BadInputError
from qship.settings.precision import FULLY_INTEGER, USUAL_ENDS

_FEW_VALUES = 64
_BIAS_STEPS = {"int8": 2**24, "int16": 2**32}  # With room for an input on a finer grid than planned.
_WITHOUT_A_GRID = ("FAKE_QUANT", "CAST", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "LOGISTIC", "TANH", "SOFTMAX")
_MOST_TRIED = 100_000_000  # Weights times modules, in the search for the costliest.


def was_trained_quantised(graph: Graph) -> bool:
    return any(op.code == "FAKE_QUANT" for op in graph.ops)


class Quantiser:
    def __init__(
        self, graph: Graph, precision: str, ends: str | None, calibration: Calibration, quick: bool = False
    ) -> None:
        """`quick` serves to learn the size: it rounds without samples."""
        self._graph = replace(graph, ops=[replace(op, inputs=list(op.inputs)) for op in graph.ops])
        self._precision, self._calibration, self._quick = precision, calibration, quick
        self._ends = ends or USUAL_ENDS.get(precision, "float32")
        self._dtype = "int16" if precision == "int16x8" else "int8"
        self._learned = was_trained_quantised(graph)
        self._plan: GridPlan | None = None
        self._integer: set[Op] = set()
        self._shifted: list[Op] = []
        self._untied: list[Op] = []
        self.notes: Counter[str] = Counter()
        weighted = [op for op in self._graph.ops if op.has(Trait.WEIGHTED)]
        if not weighted and precision not in FULLY_INTEGER:
            raise BadInputError(
                "The model has no conv or linear layer to make smaller.", "Use --precision fp32."
            )
        if precision == "fp16":
            self._layers = self._halved()
        elif precision == "int8-weights" and not shows_real_inputs(calibration):
            self._layers = self._in_int8_without_samples()
        else:
            self._layers = self._in_int8()
        if not self._plan:
            self._layers = harmless_layers(self._graph, self._layers, precision, calibration)
        if precision not in FULLY_INTEGER:
            self.notes["layer kept in fp32, to stay exact or finite"] = len(weighted) - len(self._layers)
        if precision == "int8" and not self._layers:
            raise BadInputError("No layer of the model can be held in int8.", "Use --precision fp32.")

    @property
    def is_calibrated(self) -> bool:
        """Whether the samples chose the scales of activations, which then suit only inputs like them."""
        if not self._learned:
            return bool(self._plan)
        learned = {*reaching(self._graph, "FAKE_QUANT"), *implied_by_training(self._graph)}
        rounding = (op for op in self._integer if not carries(op) and op.code not in _WITHOUT_A_GRID)
        return any(op.output not in learned for op in rounding)

    def graph(self) -> Graph:
        if not self._plan:
            return with_stored_weights(self._graph, self._layers)
        assembly = IntegerAssembly(self._plan, self._layers, self._integer)
        return assembly.assemble(self._graph, self._ends, self._shifted, self._untied)

    def costly_layers(self) -> str:
        """The mean output error with one module quantised at a time, for the worst three."""
        modules: dict[str, list[Op]] = {}
        for op in self._layers:
            modules.setdefault(op.output.source.rpartition("/")[0] or op.output.source, []).append(op)
        weights = sum(tensor.size for tensor in self._graph.layers_by_weights())
        if self._learned or not 0 < weights * len(modules) <= _MOST_TRIED:
            return ""
        count = min(64, max(6, self._calibration.samples.count // 64))
        expected, costs = self._calibration.outputs(self._with_only([]), count), {}
        for name, ops in modules.items():
            pairs = zip(self._calibration.outputs(self._with_only(ops), count), expected, strict=True)
            with np.errstate(invalid="ignore"):
                costs[name] = max(
                    np.nan_to_num(np.abs(np.subtract(a, b, dtype=np.float32))).mean() for a, b in pairs
                )
        worst = sorted(costs, key=costs.__getitem__, reverse=True)[:3]
        named = [f"{'layer ' * name[:1].isdigit()}{name}: {costs[name]:.1e}" for name in worst]
        return f"{', '.join(named)} (mean error with only that layer rounded)"

    def _with_only(self, ops: Collection[Op]) -> Graph:
        layers = {op: self._layers[op] for op in ops}
        if not self._plan:
            return with_stored_weights(self._graph, layers)
        return IntegerAssembly(self._plan, layers, ops).assemble(self._graph, shifted=self._shifted)

    def _halved(self) -> dict[Op, Rounded]:
        layers: dict[Op, Rounded] = {}
        for weights, uses in self._graph.layers_by_weights().items():
            with np.errstate(over="ignore"):
                halves = constant(weights.values, "float16")
            if np.isfinite(halves.values).all():
                layers.update(dict.fromkeys(uses, Rounded(halves)))
        return layers

    def _in_int8_without_samples(self) -> dict[Op, Rounded]:
        """What is fitted to guessed inputs may be wrong on real ones, so the weights alone decide."""
        graph = self._graph
        shared = [uses for x, uses in graph.layers_by_weights().items() if np.isfinite(x.values).all()]
        alone = [uses[0] for uses in shared if len(uses) == 1]
        balance_weights(graph, [op for op in alone if exact_steps(rows_of(op), by_row=True) is None])
        layers: dict[Op, Rounded] = {}
        compared = _compared(graph)
        for uses in shared:
            rounded, rows = round_weights([(op, []) for op in uses], per_channel=True), rows_of(uses[0])
            # A layer that counts or matches patterns must be exact for the comparison that reads it.
            counts = any(op.output in compared for op in uses) and len(np.unique(rows)) <= _FEW_VALUES
            if not counts or np.array_equal(rounded.rows(uses[0]), rows):
                layers.update(dict.fromkeys(uses, rounded))
        return layers

    def _in_int8(self) -> dict[Op, Rounded]:
        runnable, is_full = self._graph, self._precision in FULLY_INTEGER
        graph = self._graph = with_lookups(runnable, self._dtype) if is_full else runnable
        weighted = [op for op in graph.ops if op.has(Trait.WEIGHTED)]
        compared = _compared(graph)
        watched = [x for op in weighted for x in (op.data, op.output)]
        if self._precision in USUAL_ENDS:
            watched = [*graph.inputs.values(), *(x for op in graph.ops for x in op.outputs)]
        keep = {op.data for op in weighted if not self._quick}
        keep |= {*compared, *graph.outputs.values()}.intersection(op.output for op in weighted)
        seen = self._calibration.observe(runnable, watched, keep, ranked_tensors(graph))
        if self._learned and self._calibration.samples.guessed:
            for x, (low, high) in implied_by_training(graph).items():
                seen[x] = replace(seen[x], lows=np.array([low]), highs=np.array([high]), least_top=low)
        if is_full:
            all_in_integers(graph, GridPlan(graph, seen, self._dtype), self._precision)
        floating = set() if is_full else self._must_stay_float(weighted, seen, compared)
        shared = [uses for uses in graph.layers_by_weights().values() if floating.isdisjoint(uses)]
        chosen = {op for uses in shared for op in uses}
        layers = [op for op in weighted if op in chosen]
        inexact = [op for op in layers if not _is_exact(op, seen)]
        # Scaling would copy shared weights, and move learned ones off their grids.
        alone = {uses[0] for uses in shared if len(uses) == 1 and not self._learned}
        scalable, scalings = [op for op in inexact if op in alone], []
        if (self._precision, self._ends) == ("int8", "float32"):
            scalings = even_out_columns(graph, scalable, seen)
            self.notes["output columns evened out"] = sum(op.code == "MUL" for op in scalings)
        scalings += balance_channels(graph, scalable, seen, self._precision)
        if self._precision in USUAL_ENDS:
            self._plan = GridPlan(graph, seen, self._dtype)
            self._place(self._plan, layers, inexact, scalings)
        return {op: rounded for uses in shared for rounded in [self._rounded(uses, seen)] for op in uses}

    def _must_stay_float(
        self, weighted: list[Op], seen: dict[Tensor, Seen], compared: set[Tensor]
    ) -> set[Op]:
        # A spectrum before its logarithm spans more powers of ten than 8 bits do.
        logged = reaching(self._graph, "LOG", "ADD", "MUL") if self._precision == "int8" else set()

        def counts_inexactly(op: Op) -> bool:
            """It counts or matches patterns, and a comparison reads the result."""
            return (
                op.output in compared
                and len(np.unique(np.concatenate(seen[op.output].kept).round(4))) <= _FEW_VALUES
                and not _is_exact(op, seen)
            )

        return {
            op
            for op in weighted
            if not (seen[op.data].is_finite and seen[op.output].is_finite)
            or (op.output in logged and seen[op.output].low >= 0)
            or counts_inexactly(op)
        }

    def _place(self, plan: GridPlan, layers: list[Op], inexact: list[Op], scalings: list[Op]) -> None:
        graph, is_full = self._graph, self._precision in FULLY_INTEGER
        ends = [*graph.inputs.values(), *graph.outputs.values()] if self._ends != "float32" else []
        if not all(map(plan.is_finite, ends)):
            raise BadInputError(
                f"An input or output holds NaN or infinity, and {self._ends} cannot.", "Leave out --io-type."
            )
        small = [] if self._learned or self._dtype == "int16" else worth_repeating(graph, inexact)
        plan.leave_room_after(small)
        if ends or is_full:
            self._untied = [op for op in small if often_ties(graph, op, plan)]
            self.notes["small last layer repeated to break ties"] = len(self._untied)
        else:
            self._shifted = small
            self.notes["small last layer repeated for finer steps"] = len(small)
        if is_full:
            self._integer = all_in_integers(graph, plan, self._precision)
        else:
            self._integer = around_layers(graph, plan, layers, {*scalings, *self._shifted}, ends)

    def _rounded(self, layers: list[Op], seen: dict[Tensor, Seen]) -> Rounded:
        uses, first = [(op, [] if self._quick else seen[op.data].kept) for op in layers], layers[0]
        if not self._plan:
            return round_weights(uses, per_channel=True)
        is_full, outputs = self._precision in FULLY_INTEGER, self._graph.outputs.values()
        per_channel = (
            first.code != "FULLY_CONNECTED"
            or (self._learned and exact_steps(rows_of(first), by_row=True) is not None)
            or (is_full and len(layers) == 1 and has_uneven_rows(first, first.output in outputs))
        )
        step = min(self._plan.own(op.data).scale for op in layers)
        return round_weights(uses, per_channel, step * _BIAS_STEPS[self._dtype])


def _compared(graph: Graph) -> set[Tensor]:
    return after_layers(graph, {x for op in graph.ops if op.has(Trait.COMPARES) for x in op.inputs})


def _is_exact(op: Op, seen: dict[Tensor, Seen]) -> bool:
    """To the last bit, which takes steps that float32 holds as they are."""
    for each in (seen[op.data], seen[op.output]):
        if each.spacing is None or (each.spacing * 2**10) % 1:
            return False
        if each.spacing and not QParams.exact("int8", 2 * each.low, 2 * each.high, each.spacing):
            return False
    return exact_steps(rows_of(op), by_row=False) is not None
