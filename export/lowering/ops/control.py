"""Branches and loops"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from export.ir.graph import constant
from export.ir.sizes import Size, VaryingSizeError, largest, minimum
from export.lowering.arithmetic import add, compare, elementwise, select
from export.lowering.looping import Item, Results, scan
from export.lowering.movement import concatenate
from export.lowering.registry import fixed_ints, lowers
from export.lowering.subgraphs import Subgraph
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

_TRUE = np.array(True)
_MOST_STEPS = 2**20  # A larger count stands for none.
_MOST_COUNTED = 2**14


@lowers("If", limits="a computed condition needs sides of the same shapes")
def if_(g: Builder, condition: Item, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    if not isinstance(condition, Value):
        return then_branch() if condition.item() else else_branch()
    return _chosen(condition, then_branch.speculative(), else_branch.speculative())


def _chosen(condition: Value, ones: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """Unlike a product with a mask, a selection lets no NaN through from the side that is not taken."""
    results: list[Item] = []
    for one, other in zip(ones, others, strict=True):
        if isinstance(one, list) or one.shape != other.shape:
            if sizes := condition.tensor.sizes:
                raise VaryingSizeError(sizes[0])
            raise UnsupportedError(
                "sides that give different shapes",
                "Give both the same. If an input decides the side, --pin NAME=VALUE makes it a constant.",
            )
        results.append(
            one if one is other else select(condition.reshape([]), one, other).typed(str(one.dtype))
        )
    return results


@lowers("Scan")
def scan_(
    g: Builder,
    *operands: Item,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Item]:
    states, sequences = operands[:-num_scan_inputs], list(map(g.lift, operands[-num_scan_inputs:]))
    for place, axis in enumerate(scan_input_axes):
        sequences[place] = _moved(sequences[place], axis, 0)
    for place in np.flatnonzero(scan_input_directions).tolist():
        sequences[place] = _reversed(sequences[place])

    def step(number: Item, current: list[Item], rows: list[Item]) -> Results:
        results = body(*current, *rows)
        return results[: len(states)], results[len(states) :]

    lasts, stacks = scan(g, sequences[0].shape[0], states, sequences, step)
    for place in np.flatnonzero(scan_output_directions).tolist():
        stacks[place] = _reversed(g.lift(stacks[place]))
    for place, axis in enumerate(scan_output_axes):
        stacks[place] = _moved(g.lift(stacks[place]), 0, axis)
    return [*lasts, *stacks]


def _moved(x: Value, source: int, target: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != x.axis(source)]
    axes.insert(x.axis(target), x.axis(source))
    return x.transpose(axes)


def _reversed(x: Value) -> Value:
    return x.holding(x.builder.emit("REVERSE_V2", [x.as_is(), constant([x.order.index(0)], "int32")]))


@lowers("Loop", limits="a bound on its steps; if the values end it early, no scan outputs")
def loop(g: Builder, trips: Item | None, proceeds: Item | None, *states: Any, body: Subgraph) -> list[Any]:
    proceeds = _TRUE if proceeds is None else proceeds
    computed = trips.reshape([]) if isinstance(trips, Value) and not trips.tensor.sizes else None
    if computed:
        most = max(1, int(g.ranges[computed.tensor][1]))
        proceeds = _both(compare("GREATER", computed, 0), proceeds)
    else:
        (most,) = fixed_ints(trips, "number of steps") or [2**62]
    length = None if isinstance(proceeds, Value) else _count_steps(most, proceeds, states, body)
    if largest(most if length is None else length) > _MOST_STEPS:
        raise UnsupportedError(
            "no bound on its steps",
            "Give it a largest number of steps, as with `for _ in range(n)` and `break`.",
        )
    has_sequences = body.output_count > 1 + len(states)
    if length == 0 and not has_sequences:
        return list(states)

    def step(number: Item, current: list[Item], rows: list[Item]) -> Results:
        _, *results = body(number, _TRUE, *current)
        return results[: len(states)], results[len(states) :]

    if length is not None:
        lasts, stacks = scan(g, length, states, [], step)
        return [*lasts, *stacks]
    if has_sequences:
        raise UnsupportedError(
            "scan outputs whose length depends on the values", "Write them into a state of a fixed shape."
        )

    def resting_step(number: Item, current: list[Item], rows: list[Item]) -> Results:
        """Every step is run, and those after the end change nothing."""
        is_live, *old = current
        goes_on, *new = body.speculative(number, _TRUE, *old)
        is_live = g.lift(is_live)
        goes_on = _both(is_live, goes_on)
        if computed:
            goes_on = _both(goes_on, compare("GREATER", computed, add(g.lift(number), 1)))
        return [goes_on, *_chosen(is_live, new, old)], []

    return scan(g, most, [proceeds.reshape([]), *states], [], resting_step)[0][1:]


def _both(one: Value, other: Item) -> Value:
    return elementwise("LOGICAL_AND", one, other.reshape([]))


def _count_steps(most: int, proceeds: Array, states: Sequence[Any], body: Subgraph) -> int | None:
    """Gives None if the values decide. A loop that `while i < 10` ends is counted out."""
    if not proceeds.item():
        return 0
    (always,) = body.folded([None, _TRUE, *[None] * len(states)], [0])
    if always is not None:
        return most if always.item() else minimum(most, 1)
    if isinstance(most, Size):
        return None
    known = [x if isinstance(x, np.ndarray) and x.size == 1 else None for x in states]
    for count in range(min(most, _MOST_COUNTED)):
        places = [place for place, x in enumerate(known) if x is not None]
        goes_on, *new = body.folded([np.array(count), _TRUE, *known], [0, *(1 + place for place in places)])
        if goes_on is None:
            return None
        if not goes_on.item():
            return count + 1
        for place, x in zip(places, new, strict=True):
            known[place] = x
    return most if most <= _MOST_COUNTED else None


@lowers("SequenceInsert", limits="in a loop that is unrolled")
def sequence_insert(g: Builder, sequence: list[Item], x: Item, position: Array | None = None) -> list[Any]:
    (place,) = fixed_ints(position, "position") or [len(sequence)]
    return [[*sequence[:place], x, *sequence[place:]]]


@lowers("ConcatFromSequence")
def concat_from_sequence(g: Builder, sequence: list[Item], *, axis: int, new_axis: int = 0) -> Value:
    if new_axis:
        shape = list(sequence[0].shape)
        shape.insert(axis % (len(shape) + 1), 1)
        sequence = [x.reshape(shape) for x in sequence]
    return concatenate(g, sequence, axis)
