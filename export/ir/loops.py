"""Loops. A body lies among the graph's other ops, so passes and the quantiser treat its layers like any.

    step, *states = SCAN(length, *initial states, reverse=False)
    ...the body, which reads any tensor, and takes its slice of a sequence with GATHER(sequence, step)
    *last states, *sequences = END_SCAN(step, length, *next states, *items, states=COUNT)

`step` counts from 0 to length - 1, or with `reverse` down to 0. Row `step` of a sequence is that step's item.
A state's four tensors agree in shape, type and quantisation, and all states change at once.
An op is in the body if it depends on the SCAN, so what is the same at every step is computed once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from export.ir.shapes import numbers
from qship.arrays import Shape

if TYPE_CHECKING:
    from export.ir.graph import Op, Tensor

LOOP_OPS = ("SCAN", "END_SCAN")


def scan_shapes(op: Op) -> list[Shape]:
    return [(), *(state.shape for state in op.inputs[1:])]


def end_shapes(op: Op) -> list[Shape]:
    (length,), count = numbers(op.inputs[1]), op.option("states")
    results = op.inputs[2:]
    return [*(state.shape for state in results[:count]), *((length, *x.shape) for x in results[count:])]


@dataclass(frozen=True)
class State:
    initial: Tensor
    current: Tensor
    next: Tensor  # It may be any tensor: a constant, another state, or one from outside the loop.
    last: Tensor


@dataclass(frozen=True, eq=False)
class Scan:
    """A loop as a whole, for the back ends."""

    begin: Op
    body: Sequence[Op | Scan]
    end: Op

    @property
    def length(self) -> int:
        return numbers(self.begin.inputs[0])[0]

    @property
    def reverse(self) -> bool:
        return bool(self.begin.option("reverse"))

    @property
    def step(self) -> Tensor:
        return self.begin.output

    @property
    def states(self) -> list[State]:
        columns = self.begin.inputs[1:], self.begin.outputs[1:], self.end.inputs[2:], self.end.outputs
        return [State(*each) for each in zip(*columns, strict=False)]

    @property
    def sequences(self) -> list[tuple[Tensor, Tensor]]:
        """Pairs each step's item with the sequence of them all."""
        count = self.end.option("states")
        return list(zip(self.end.inputs[2 + count :], self.end.outputs[count:], strict=True))

    @property
    def inputs(self) -> list[Tensor]:
        """Lists all that it reads from outside, constants too."""
        ops = list(flattened([self]))
        inside = {tensor for op in ops for tensor in op.outputs}
        return list(dict.fromkeys(tensor for op in ops for tensor in op.inputs if tensor not in inside))

    @property
    def outputs(self) -> list[Tensor]:
        return self.end.outputs


def has_loops(ops: Sequence[Op]) -> bool:
    return any(op.code == "SCAN" for op in ops)


def nested(ops: Sequence[Op]) -> list[Op | Scan]:
    """Gathers each loop's ops into a Scan, which comes after all that it reads."""
    items: list[Op | Scan] = []
    begins: dict[Tensor, Op] = {}
    for op in ops:
        if op.code == "SCAN":
            begins[op.output] = op
        if op.code != "END_SCAN":
            items.append(op)
            continue
        begin = begins[op.inputs[0]]
        start = items.index(begin)
        varying, body, later = set(begin.outputs), [], items[start + 1 :]
        del items[start:]
        for item in later:
            if varying.isdisjoint(item.inputs):
                items.append(item)
            else:
                varying.update(item.outputs)
                body.append(item)
        items.append(Scan(begin, body, op))
    return items


def flattened(items: Sequence[Op | Scan]) -> Iterator[Op]:
    for item in items:
        if isinstance(item, Scan):
            yield from (item.begin, *flattened(item.body), item.end)
        else:
            yield item


def scans_in(items: Sequence[Op | Scan]) -> Iterator[Scan]:
    """Yields the loops at every depth, each before those in its body."""
    for item in items:
        if isinstance(item, Scan):
            yield item
            yield from scans_in(item.body)


def repeats(ops: Sequence[Op]) -> dict[Tensor, int]:
    """Counts how often one call computes each tensor that lies in a loop."""
    counts: dict[Tensor, int] = {}
    for scan in scans_in(nested(ops)):
        for op in flattened([scan]):
            if op is not scan.end:
                counts.update((x, counts.get(x, 1) * scan.length) for x in op.outputs)
    return counts
