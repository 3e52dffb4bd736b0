"""A loop of the network as a block of steps. Its states and its counter live in the arena."""

from collections.abc import Iterator
from contextlib import contextmanager

from export.backends.compiled.builder import Builder
from export.backends.compiled.program import Call
from export.backends.compiled.values import allocate, apply, number, views
from export.ir.loops import Scan


@contextmanager
def looping(b: Builder, scan: Scan) -> Iterator[None]:
    """The body is compiled within this context."""
    step = allocate("int32")
    b.store(step, number(scan.length - 1 if scan.reverse else 0))
    b.define(scan.step, step)
    states = [allocate(state.current.dtype, *state.current.shape) for state in scan.states]
    for state, view in zip(scan.states, states, strict=True):
        b.store(view, b.read(state.initial))
        b.define(state.current, view)
        b.define(state.last, view)
    held = {view.buffer for view in states}
    with b.block(scan.length, [step.buffer, *held]):
        yield
        for item, sequence in scan.sequences:
            row, rows = b.memory(item), allocate(sequence.dtype, *sequence.shape)
            arguments = step, row, item.size * row.buffer.itemsize, rows
            b.steps.append(Call("rows.h", "qs_put_row", arguments, rows))
            b.define(sequence, rows)
        # All states change at once, so whatever is computed from one is put aside first.
        following = []
        for state in scan.states:
            value = b.read(state.next)
            if any(view.buffer in held for view in views(value)):
                b.store(aside := allocate(value.dtype, *value.shape), value)
                value = aside
            following.append(value)
        for view, value in zip(states, following, strict=True):
            b.store(view, value)
        b.store(step, apply("{0} - 1" if scan.reverse else "{0} + 1", "int32", step))
