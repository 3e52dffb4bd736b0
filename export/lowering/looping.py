"""Building a loop from the function that lowers one step, or unrolling it by calling that for each step."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from export.ir.graph import Op, Tensor, integers
from export.ir.sizes import smallest, varies
from export.lowering.movement import concatenate, split
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

Item: TypeAlias = Value | Array
Results: TypeAlias = tuple[list[Item], list[Item]]  # The states, and the items or sequences.
# It takes the step's number, the states, and the step's row of each sequence.
Body: TypeAlias = Callable[[Item, list[Item], list[Item]], Results]

_MOST_UNROLLED_OF_NEED = 4096
_NAMED_STEPS = 16  # Later ones name only their layers, or names would outweigh a small layer's weights.


def is_unrolled(g: Builder, length: int) -> bool:
    return not varies([length]) and length <= g.most_unrolled


def scan(
    g: Builder,
    length: int,
    states: Sequence[Item],
    sequences: Sequence[Item],
    body: Body,
    reverse: bool = False,
) -> Results:
    """Sequences have their steps on the first axis, both those that are read and those that are given."""
    if smallest(length) < 1:
        raise UnsupportedError("no steps")
    if not is_unrolled(g, length):
        try:
            return _looped(g, length, states, sequences, body, reverse)
        except UnsupportedError:
            # A body may need its step's number as a constant. What it emitted is unused.
            if varies([length]) or length > _MOST_UNROLLED_OF_NEED:
                raise
    return _unrolled(g, length, states, sequences, body, reverse)


def _looped(
    g: Builder, length: int, states: Sequence[Item], sequences: Sequence[Item], body: Body, reverse: bool
) -> Results:
    if any(isinstance(x, list) for x in states):
        raise UnsupportedError("a list as a state", "Write into a tensor of a fixed shape.")
    starts, count = [g.lift(x) for x in states], integers(length)
    initial = [x.as_is() for x in starts]
    step, *current = _emit(g, "SCAN", [count, *initial], [count, *initial], reverse=reverse)
    rows: list[Item] = [_row(g.lift(x), step) for x in sequences]
    new, made = body(g.value(step, dtype="int64"), [*map(Value.holding, starts, current)], rows)
    if any(x.shape != start.shape for x, start in zip(new, starts, strict=True)):
        raise UnsupportedError("a state whose shape changes", "Keep it at one shape, and write into it.")
    items = [g.lift(x) for x in made]
    results = [g.lift(x).stored(old.order, old.storage) for x, old in zip(new, starts, strict=True)]
    results += [x.as_is() for x in items]
    ends = _emit(g, "END_SCAN", [step, count, *results], results, states=len(starts))
    stacks = zip(items, ends[len(starts) :], strict=True)
    return (
        [*map(Value.holding, starts, ends)],
        [x.holding(stack, (0, *(axis + 1 for axis in x.order))) for x, stack in stacks],
    )


def _emit(g: Builder, code: str, inputs: list[Tensor], like: list[Tensor], **options: int) -> list[Tensor]:
    """The outputs have the types of those in `like`."""
    op = Op(code, inputs, [], options)
    pairs = zip(op.definition.infer(op), like, strict=True)
    op.outputs = [Tensor(shape, x.dtype, source=g.source) for shape, x in pairs]
    return g.add(op) if op.outputs else []


def _row(x: Value, step: Tensor) -> Value:
    row = x.builder.emit("GATHER", [x.as_is(), step], axis=x.order.index(0))
    return x.holding(row, tuple(axis - 1 for axis in x.order if axis))


def _unrolled(
    g: Builder, length: int, states: Sequence[Item], sequences: Sequence[Item], body: Body, reverse: bool
) -> Results:
    """Here the step's number is a constant, and a state may change its shape."""
    rows, source = [_rows(x) for x in sequences], g.source
    current, made = list(states), {}
    for count, step in enumerate(range(length)[:: -1 if reverse else 1]):
        g.source = source if count < _NAMED_STEPS else ""
        current, made[step] = body(np.array(step, np.int64), current, [each[step] for each in rows])
    g.source = source
    return current, [_stacked(g, items) for items in zip(*map(made.get, range(length)), strict=True)]


def _rows(x: Item) -> Sequence[Item]:
    """The first two axes are split as one, so that no row needs a reshape."""
    if not isinstance(x, Value):
        return [np.asarray(row) for row in x]
    length, *shape = x.shape
    joined = x.reshape([length * math.prod(shape[:1]), *shape[1:]])
    return [row.reshape(shape) for row in split(joined, 0, [math.prod(shape[:1])] * length)]


def _stacked(g: Builder, items: Sequence[Item]) -> Item:
    if all(isinstance(x, np.ndarray) for x in items):
        return np.stack(items)  # type: ignore[arg-type]
    shape = items[0].shape
    return concatenate(g, [x.reshape(shape or [1]) for x in items], 0).reshape([len(items), *shape])
