"""What each precision costs each layer: its bytes, its work in floats, and the error that it alone causes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from export.ir.graph import Graph, Op
from export.ir.ops import Trait
from export.ir.sizes import largest
from export.quantise.calibration import Calibration
from export.quantise.frontier import Option
from export.quantise.harm import judged_tensors
from export.quantise.precisions import Quantiser
from export.quantise.quantiser import Choices
from export.quantise.scores import multiply_adds
from export.quantise.tables import by_constant
from qship import BadInputError
from qship.arrays import Array
from qship.settings.precision import PRESETS, Scheme

# These bound the trials of one precision: layers times weights, and layers times samples times work.
_MOST_LOADED, _MOST_WORK = 1e9, 1e11
_LOADED_IN_A_SECOND, _WORK_IN_A_SECOND = 5e6, 5e9  # These give a rough time for all precisions.
_FEWEST_UNITS, _MOST_UNITS = 12, 160
_FEWEST_SAMPLES, _MOST_SAMPLES = 6, 128
_WORK_OF_A_VALUE, _WORK_OF_A_CALL = 16, 2e6  # In multiply-adds.
_DYNAMIC_FLOAT_WORK = 0.7  # Such a layer reads and writes floats, and no accelerator takes it as int8.
_FLOAT_WORK = {"int8": 0.0, "int16": 0.6, "float32": 1.0}
_FLOAT_NOISE = 1e-4  # Variation under this share of a value is mostly float32's own rounding.
_UNSEEN_PROBABILITY = 1e-3
_RUINED = 1e4


class Sensitivity:
    """Layers are rounded to suit the quantiser's samples, and their errors are measured on `scoring`."""

    def __init__(self, quantiser: Quantiser, scoring: Calibration, kept: Mapping[Op, str]) -> None:
        self._quantiser, self._scoring, self._kept = quantiser, scoring, kept
        self.units = _units(quantiser.graph, kept)
        self._work = sum(_work(op) for unit in self.units for op in unit) or 1
        self.multiply_adds = sum(_multiply_adds(op) for unit in self.units for op in unit)
        self.weights = sum(tensor.size for tensor in by_constant(quantiser.graph))
        self._choices: dict[str, Choices | None] = {}
        self._options: dict[tuple[int, str], Option | None] = {}
        calls = _MOST_WORK / len(self.units) / (self._work + _WORK_OF_A_CALL)
        self._count = int(np.clip(calls, _FEWEST_SAMPLES, _MOST_SAMPLES))
        work = min(self._count, scoring.samples.count) * self._work
        self.cost = len(self.units) * (self.weights / _LOADED_IN_A_SECOND + work / _WORK_IN_A_SECOND)

    def options(self, precisions: Sequence[str]) -> list[list[Option]]:
        """For each unit, those of the precisions that it can bear, or the one that --keep gave it."""
        found = []
        for index, unit in enumerate(self.units):
            names = [self._kept[unit[0]]] if unit[0] in self._kept else precisions
            for name in names:
                if (index, name) not in self._options:
                    self._options[index, name] = self._option(unit, name)
            options = [option for name in names if (option := self._options[index, name])]
            found.append(options or [self._unrounded(unit, names[-1])])
        return found

    def _option(self, unit: list[Op], precision: str) -> Option | None:
        if not PRESETS[precision].is_rounded:
            return self._unrounded(unit, precision)
        if not (choices := self._in(precision)):
            return None
        ops = [choices.copies[op] for op in unit]
        if not all(op in choices.weights for op in ops):
            return None
        rounded = [choices.weights[op] for op in ops]
        is_fallback = all(each.scheme.weights != PRESETS[precision].weights for each in rounded)
        if is_fallback and unit[0] not in self._kept:
            return None
        shares = [_share_in_floats(each.scheme) for each in rounded]
        return Option(
            precision,
            sum(each.nbytes for each in set(rounded)),
            sum(_multiply_adds(op) for op, each in zip(unit, rounded, strict=True) if each.scheme.is_integer),
            sum(share * self._share_of_work(op) for op, share in zip(unit, shares, strict=True)),
            partial(self._error, choices, ops),
        )

    def _unrounded(self, unit: list[Op], precision: str) -> Option:
        size = 4 * sum(tensor.size for tensor in by_constant(Graph(ops=unit)))
        return Option(precision, size, 0, sum(map(self._share_of_work, unit)), float)

    def _share_of_work(self, op: Op) -> float:
        """A layer in floats also parts the integer ops around it, however small it is."""
        layers = sum(map(len, self.units))
        return 0.8 * _work(op) / self._work + 0.2 * op.has(Trait.WEIGHTED) / layers

    def _in(self, precision: str) -> Choices | None:
        """Every layer in that precision. Without real samples, those that it may harm are left out."""
        if precision not in self._choices:
            try:
                self._choices[precision] = self._quantiser.throughout(precision)
            except BadInputError:
                self._choices[precision] = None
        return self._choices[precision]

    @cached_property
    def _expected(self) -> list[Array]:
        return self._scoring.outputs(_judged(self._quantiser.graph), self._count)

    def _error(self, choices: Choices, ops: list[Op]) -> float:
        graph = replace(choices, graph=_judged(choices.graph, self._quantiser.graph)).with_only(ops)
        pairs = zip(self._scoring.outputs(graph, self._count), self._expected, strict=True)
        return max((max(_squared_errors(*pair)) for pair in pairs), default=0.0)


def _judged(graph: Graph, original: Graph | None = None) -> Graph:
    return replace(graph, outputs={f"out{i}": x for i, x in enumerate(judged_tensors(original or graph))})


def _units(graph: Graph, kept: Mapping[Op, str]) -> list[list[Op]]:
    """The ops that get one precision: the users of a constant, and in a large network their neighbours."""
    groups = by_constant(graph)
    weights = sum(tensor.size for tensor in groups)
    most = np.clip(_MOST_LOADED // weights, _FEWEST_UNITS, _MOST_UNITS)
    together, units, members = math.ceil(len(groups) / most), list[list[Op]](), 0
    for uses in groups.values():
        if units and members < together and kept.get(uses[0]) == kept.get(units[-1][0]):
            units[-1], members = units[-1] + uses, members + 1
        else:
            units, members = [*units, uses], 1
    return units


def _multiply_adds(op: Op) -> int:
    return largest(multiply_adds(op)) if op.has(Trait.WEIGHTED) else 0


def _work(op: Op) -> int:
    return _multiply_adds(op) + _WORK_OF_A_VALUE * largest(op.output.size) * op.has(Trait.WEIGHTED)


def _share_in_floats(scheme: Scheme) -> float:
    if scheme.is_dynamic or scheme.weights == "int4":
        return _DYNAMIC_FLOAT_WORK
    return _FLOAT_WORK[scheme.activations]


def _squared_errors(actual: Array, expected: Array) -> Iterator[float]:
    """Over the variance: for the whole output, and then on average over the slices along each axis."""
    finite = np.isfinite(expected)
    actual, expected = (np.where(finite, each, 0).astype(np.float64) for each in (actual, expected))
    if not np.isfinite(actual).all():
        yield _RUINED
        return
    errors = np.square(actual - expected).mean(axis=0)
    variances = expected.var(axis=0) + np.square(_FLOAT_NOISE * expected).mean(axis=0) + 1e-30
    variances += (
        _UNSEEN_PROBABILITY**2 * ((expected >= 0) & (expected <= 1)).all(axis=0) * (expected.max() > 0.1)
    )
    yield min(errors.mean() / variances.mean(), _RUINED)
    for axis in range(errors.ndim):
        others = tuple(other for other in range(errors.ndim) if other != axis)
        shares = errors.mean(axis=others) / variances.mean(axis=others)
        yield float(np.minimum(shares, _RUINED).mean())
