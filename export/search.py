"""Choosing a precision for each layer, by trying files in a rehearsal of the gate."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile

from export.backends.interface import Backend, Job, Row
from export.ir.graph import Graph
from export.quantise.calibration import FEWEST_SAMPLES
from export.quantise.flow import was_trained_quantised
from export.quantise.frontier import Frontier, Option, Plan
from export.quantise.keeping import as_patterns, kept_precisions, layer_names
from export.quantise.precisions import Quantiser
from export.quantise.sensitivity import Sensitivity
from export.quantise.tables import roundable
from export.rehearsal import Rehearsal
from qship.formats.model_file import ModelFile
from qship.settings.exporting import GraphSettings
from qship.settings.precision import PRESETS, narrowest

_NOT_THE_ROUNDING = 1e-4  # Integer arithmetic that fails with so small a squared error is given up.
# Each time that the gate refuses a file, the squared error is divided by the next of these.
_STEPS_BACK = 1.3, 2, 4, 4
_MOST_NAMED = 5
_WIDTHS = ("int4-weights", "int8-full", "int8", "int8-dynamic", "int16x8", "int8-weights", "fp16", "fp32")


class Search:
    """Finds plans, each of which gives every layer a precision."""

    def __init__(self, graph: Graph, rehearsal: Rehearsal, backend: Backend, job: Job) -> None:
        assert isinstance(backend.settings, GraphSettings)
        self._rehearsal, self._backend, self._job, self._settings = rehearsal, backend, job, backend.settings
        target, states = backend.quantiser_target(job.workers), rehearsal.evidence.states
        quantiser = Quantiser(graph, self._settings, rehearsal.fitting, target, states, remembers=True)
        self.has_real_samples = rehearsal.fitting.is_real
        self._quantiser = quantiser
        self._kept = kept_precisions(quantiser.graph, self._settings.kept)
        self._sensitivity = Sensitivity(
            quantiser, replace(quantiser.calibration, samples=rehearsal.scoring), self._kept
        )
        self._file = cache(self._write)

    @classmethod
    def of(cls, graph: Graph, rehearsal: Rehearsal, backend: Backend, job: Job) -> "Search | None":
        """There is nothing to choose without weights or samples, or where training has chosen."""
        if was_trained_quantised(graph) or not roundable(graph) or rehearsal.scoring.count < FEWEST_SAMPLES:
            return None
        return cls(graph, rehearsal, backend, job)

    @property
    def cost(self) -> float:
        """Roughly the seconds that a search takes."""
        return self._sensitivity.cost

    def plans(self, precisions: Sequence[str], bisections: int = 3) -> Iterator[Plan]:
        """The first is the smallest that passes with the margin. Wider ones follow, for the gate."""
        floats = [name for name in precisions if not PRESETS[name].is_integer]
        has_integers = len(floats) < len(precisions)
        ladders = [(precisions, _NOT_THE_ROUNDING if has_integers and floats else 0.0)]
        if has_integers and floats and self._settings.stored_type == "float32":
            ladders.append((floats, 0.0))
        for names, least_error in ladders:
            frontier = self._frontier(names, minds_speed=True)
            plan = frontier.first_passing(self._passes, least_error, bisections)
            for step in _STEPS_BACK:
                if plan:
                    yield plan
                    plan = frontier.after(plan, step)

    def fitting(self, precisions: Sequence[str], most: int) -> Plan:
        """Gives the plan with the least error within that size, whatever its speed, or else the smallest."""
        frontier = self._frontier(precisions, minds_speed=False)
        first = next(iter(frontier))
        plans = [first, *takewhile(lambda plan: plan.size <= most, frontier)]
        return plans[max(0, bisect_right(plans, most, key=self.size) - 1)]

    def size(self, plan: Plan) -> int:
        return self._backend.size(self._file(plan))

    def settings(self, plan: Plan) -> GraphSettings:
        """Gives settings that make the plan's file with no search."""
        names, wanted = layer_names(self._quantiser.graph), dict[str, str]()
        for unit, option in zip(self._sensitivity.units, plan.options, strict=True):
            wanted.update((names[op], option.precision) for op in unit)
        precision = narrowest(wanted.values())
        if self._settings.preset.is_fully_integer:
            precision = self._settings.precision
        elif PRESETS[precision].is_integer or self._settings.stored_type != "float32":
            precision = "int8"
        # A weight that no pattern names might be kept in float32 after all, by the check of its harm.
        is_final = PRESETS[precision].is_integer or not PRESETS[precision].is_rounded
        usual = "int8" if precision == "int8-full" else precision
        keep = tuple(as_patterns(wanted, usual if is_final else None))
        return replace(self._settings, precision=precision, keep=keep)  # type: ignore[arg-type]

    def rows(self, plan: Plan, has_margin: bool) -> list[Row]:
        """Tells what was chosen, and what the wider layers bought."""
        names, units = layer_names(self._quantiser.graph), self._sensitivity.units
        counts = Counter[str]()
        for unit, option in zip(units, plan.options, strict=True):
            counts[option.precision] += len({names[op] for op in unit})
        usual = max(counts, key=counts.__getitem__)
        chosen = ", ".join(f"{name} x{count}" for name, count in counts.most_common())
        if in_integers := sum(option.multiply_adds for option in plan.options):
            share = in_integers / self._sensitivity.multiply_adds
            chosen += f"; {share:.0%} of multiply-adds in integers"
        wide: list[tuple[str, Option, Option]] = []
        for unit, option, choices in zip(
            units, plan.options, self._sensitivity.options([usual]), strict=True
        ):
            if _is_wider(option.precision, usual) and option.error < choices[0].error:
                label = " to ".join(dict.fromkeys([names[unit[0]], names[unit[-1]]]))
                wide.append((label, option, choices[0]))
        wide.sort(key=lambda each: each[1].error - each[2].error)
        lines = [
            f"{name} in {option.precision}: {_off_by(narrow.error)} -> {_off_by(option.error)}"
            for name, option, narrow in wide[:_MOST_NAMED]
        ]
        if wide:
            before = plan.error + sum(narrow.error - option.error for _, option, narrow in wide)
            added = max(0, sum(option.size - narrow.size for _, option, narrow in wide))
            gain = f"from about {_off_by(before)} to {_off_by(plan.error)} of what the outputs vary by"
            lines.insert(0, f"{len(wide)} above {usual}, for {added:,} bytes more: the error falls {gain}")
        wide_rows = [("" if index else "kept wide", line) for index, line in enumerate(lines)]
        return [("chosen", chosen), *wide_rows, ("searched", self._rehearsal.described(has_margin))]

    def _frontier(self, precisions: Sequence[str], minds_speed: bool) -> Frontier:
        return Frontier(self._sensitivity.options(precisions), self._sensitivity.weights, minds_speed)

    def _write(self, plan: Plan) -> ModelFile:
        quantised = self._quantiser.at(self.settings(plan))
        return self._backend.write(quantised.graph, quantised.contract, self._job)

    def _passes(self, plan: Plan) -> bool:
        return self._rehearsal.passes(self._file(plan))


def _is_wider(precision: str, other: str) -> bool:
    """int4 weights count as narrower than int8 ones, whatever the arithmetic."""
    return _WIDTHS.index(precision) > _WIDTHS.index(other)


def _off_by(squared_error: float) -> str:
    return f"{math.sqrt(max(squared_error, 0)):.1%}"
