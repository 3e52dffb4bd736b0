"""Calibration watches tensors within loops, so each becomes a sequence of its values at all the steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from export.ir.builder import GraphBuilder, rebuild
from export.ir.graph import Graph, Op, Tensor, integers
from export.ir.loops import nested, scans_in
from export.ir.shapes import numbers
from export.ir.sizes import largest

_SHORT = 16  # A loop of no more steps is not worth dividing.


def collect_steps(graph: Graph) -> list[int]:
    """Changes the graph in place, and counts the loops around each output."""
    graph.outputs, depths = dict(graph.outputs), dict.fromkeys(graph.outputs, 0)
    for scan in reversed(list(scans_in(nested(graph.ops)))):
        inside = {x for item in (scan.begin, *scan.body) for x in item.outputs}
        for name, x in graph.outputs.items():
            if x in inside:
                graph.outputs[name] = sequence = replace(x, shape=(scan.length, *x.shape))
                scan.end.inputs, scan.end.outputs = [*scan.end.inputs, x], [*scan.end.outputs, sequence]
                depths[name] += 1
    if any(depths.values()):
        rebuild(g := GraphBuilder(graph), _InBlocks(g).replacement)
    return list(depths.values())


@dataclass(frozen=True)
class _Begun:
    outer: Op
    inner: Op
    is_live: Tensor  # The last block may go past the end.
    reverse: bool


class _InBlocks:
    """LiteRT copies all of a sequence at each step of a WHILE. So an inner loop fills a short block of it."""

    def __init__(self, g: GraphBuilder) -> None:
        self._g, self._begun = g, dict[Tensor, _Begun]()

    def replacement(self, op: Op) -> Sequence[Tensor] | None:
        if op.code == "SCAN" and largest(length := numbers(op.inputs[0])[0]) > _SHORT:
            return self._begin(op, length)
        if op.code == "END_SCAN" and op.inputs[0] in self._begun:
            return self._end(op, self._begun[op.inputs[0]])
        return None

    def _add(self, code: str, inputs: list[Tensor], like: Sequence[Tensor], **options: int) -> Op:
        op = Op(code, inputs, [], options)
        op.outputs = [replace(x, shape=shape) for x, shape in zip(like, op.definition.infer(op), strict=True)]
        self._g.add(op)
        return op

    def _begin(self, op: Op, length: int) -> list[Tensor]:
        g, block = self._g, math.isqrt(largest(length))
        outer = self._add("SCAN", [integers((length + block - 1) // block), *op.inputs[1:]], op.outputs)
        inner = self._add("SCAN", [integers(block), *outer.outputs[1:]], op.outputs)
        count = g.emit("ADD", [g.emit("MUL", [outer.output, integers(block)]), inner.output])
        step, is_live = (
            g.emit("MINIMUM", [count, integers(length - 1)]),
            g.emit("LESS", [count, op.inputs[0]], "bool"),
        )
        if op.option("reverse"):
            step = g.emit("SUB", [integers(length - 1), step])
        self._begun[step] = _Begun(outer, inner, is_live, op.option("reverse"))
        return [step, *inner.outputs[1:]]

    def _end(self, op: Op, begun: _Begun) -> list[Tensor]:
        count, results = op.option("states"), op.inputs[2:]
        for place, current in enumerate(begun.inner.outputs[1:]):
            results[place] = self._add(
                "SELECT_V2", [begun.is_live, results[place], current], [current]
            ).output
        for begin in (begun.inner, begun.outer):
            results = self._add(
                "END_SCAN", [begin.output, begin.inputs[0], *results], op.outputs, states=count
            ).outputs
        for place, old in list(enumerate(op.outputs))[count:]:
            x = results[place]
            rows = x.shape[0] * x.shape[1], math.prod(old.shape[1:])
            x = self._add("RESHAPE", [x, integers(rows)], [old]).output
            bounds = map(integers, ([0, 0], [old.shape[0], rows[1]], [1, 1]))
            x = self._add("STRIDED_SLICE", [x, *bounds], [old], beginMask=0).output
            if begun.reverse:
                x = self._add("REVERSE_V2", [x, integers([0])], [old]).output
            results = [
                *results[:place],
                self._add("RESHAPE", [x, integers(old.shape)], [old]).output,
                *results[place + 1 :],
            ]
        return results
