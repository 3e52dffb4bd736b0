"""Loops in integers. A state has one scale, which covers all the steps."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from export.ir.graph import Graph, Op, Tensor
from export.ir.intervals import Bounds, extent, hull
from export.ir.loops import nested, scans_in
from export.ir.qparams import QParams

if TYPE_CHECKING:
    from export.quantise.assembly import Assembly


def share_state_ranges(graph: Graph, ranges: dict[Tensor, Bounds]) -> None:
    for scan in scans_in(nested(graph.ops)):
        for state in scan.states:
            tensors = state.initial, state.current, state.next
            whole = hull(*(ranges[x] if x.data is None else extent(x.data) for x in tensors))
            ranges.update((x, whole) for x in (state.current, state.next, state.last) if x.data is None)


def begin_in_integers(a: Assembly, op: Op) -> list[Tensor]:
    pairs = zip(op.inputs, op.outputs, strict=True)
    inputs = [a.integer(x, a.params_for(y)) if x.dtype == "float32" else a.plain(x) for x, y in pairs]
    return _emit(a, op, inputs, inputs)


def end_in_integers(a: Assembly, op: Op) -> list[Tensor]:
    step, length = map(a.plain, op.inputs[:2])
    states = next(begin for begin in reversed(a.builder.ops) if begin.output is step).outputs[1:]
    wanted = {place: QParams.of(x) for place, x in enumerate(states) if x.quantisation}
    results = [
        a.integer(x, wanted.get(place)) if x.dtype == "float32" else a.plain(x)
        for place, x in enumerate(op.inputs[2:])
    ]
    return _emit(a, op, [step, length, *results], results)


def _emit(a: Assembly, op: Op, inputs: list[Tensor], like: list[Tensor]) -> list[Tensor]:
    pairs = zip(op.outputs, like, strict=True)
    outputs = [replace(old, dtype=x.dtype, quantisation=x.quantisation) for old, x in pairs]
    a.builder.ops.append(replace(op, inputs=inputs, outputs=outputs))
    return outputs
