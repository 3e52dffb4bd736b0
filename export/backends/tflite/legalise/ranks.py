"""Ops on more axes than some runtime takes, as ops on views with fewer."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from export.ir.builder import GraphBuilder, moving_runs, rebuild
from export.ir.graph import Graph, Op, Tensor, constant, integers
from export.ir.ops import Trait
from export.ir.shapes import numbers
from export.lowering.movement import with_size

_MOST_AXES = 4  # Micro slices and pads no more, and comparisons and older runtimes broadcast no more.
_MOST_TRANSPOSED = 5
_UNTOUCHED = {"STRIDED_SLICE": (0, 0, 1), "PAD": ((0, 0),), "PADV2": ((0, 0),), "MIRROR_PAD": ((0, 0),)}


def limit_ranks(graph: Graph) -> Counter[str]:
    g = GraphBuilder(graph)

    def replacement(op: Op) -> Sequence[Tensor] | None:
        if len(op.output.shape) <= _MOST_AXES:
            return None
        if op.has(Trait.ELEMENTWISE) and len(op.inputs) > 1:
            results = [_broadcast(g, op)]
        elif op.code == "TRANSPOSE":
            results = [_transpose(g, op.data, op.inputs[1].values.tolist())]
        elif op.code in _UNTOUCHED:
            results = [_axis_by_axis(g, op)]
        elif op.code == "SPLIT":
            view = _around(g, op.data, op.inputs[0].values.item())
            results = g.emit_many("SPLIT", [constant(1, "int32"), view], **op.options)
        elif op.code in ("SOFTMAX", "LOG_SOFTMAX"):
            rows = g.reshaped(op.data, (math.prod(op.data.shape[:-1]), op.data.shape[-1]))
            results = [g.emit(op.code, [rows], **op.options)]
        else:
            return None
        return [g.reshaped(result, op.output.shape) for result in results]

    return rebuild(g, replacement)


def _around(g: GraphBuilder, x: Tensor, axis: int) -> Tensor:
    """Gives a view with three axes, of which `axis` is the middle one."""
    return g.reshaped(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def _broadcast(g: GraphBuilder, op: Op) -> Tensor:
    """Neighbouring axes that every operand broadcasts alike can be one."""
    shape = op.output.shape
    shapes = [(1,) * (len(shape) - len(x.shape)) + x.shape for x in op.inputs]
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [list(run) for _, run in groupby(axes, lambda axis: [each[axis] == 1 for each in shapes])]

    def merged(sizes: Sequence[int]) -> list[int]:
        return [math.prod(sizes[axis] for axis in run) for run in runs]

    operands = [g.reshaped(x, merged(sizes)) for x, sizes in zip(op.inputs, shapes, strict=True)]
    return g.emit(op.code, operands, op.output.dtype, **op.options)


def _transpose(g: GraphBuilder, x: Tensor, axes: list[int]) -> Tensor:
    runs = moving_runs(x.shape, axes)
    x = g.reshaped(x, [math.prod(x.shape[axis] for axis in run) for run in sorted(runs)])
    wanted = [sorted(runs).index(run) for run in runs]
    if len(wanted) <= _MOST_TRANSPOSED:
        return g.transposed(x, wanted)
    # Putting one axis before its follower leaves fewer runs, and moves no more than four itself.
    step = [axis for axis in range(len(wanted)) if axis != wanted[-2]]
    step.insert(step.index(wanted[-1]), wanted[-2])
    moved = g.reshaped(_transpose(g, x, step), [x.shape[axis] for axis in step])
    return _transpose(g, moved, [step.index(axis) for axis in wanted])


def _axis_by_axis(g: GraphBuilder, op: Op) -> Tensor:
    """Slices or pads one axis at a time."""
    x, untouched = op.data, _UNTOUCHED[op.code]
    options = {"beginMask": 0b101, "endMask": 0b101} if op.code == "STRIDED_SLICE" else op.options
    per_axis, fill = op.inputs[1 : 1 + len(untouched)], op.inputs[1 + len(untouched) :]
    for axis, size in reversed(list(enumerate(op.output.shape))):
        if size != x.shape[axis]:
            view = _around(g, x, axis)
            amounts = [
                integers([rest, np.array(numbers(each), object).reshape(each.shape)[axis], rest])
                for each, rest in zip(per_axis, untouched, strict=True)
            ]
            result = g.emit(op.code, [view, *amounts, *fill], **options)
            x = g.reshaped(result, with_size(x.shape, axis, size))
    return x
