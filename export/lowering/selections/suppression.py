"""ONNX's NonMaxSuppression, with room for as many rows as it may keep."""

from collections.abc import Callable

import numpy as np

from export.ir.graph import constant
from export.ir.intervals import LARGEST_FLOAT
from export.ir.ops import SUPPRESSION
from export.ir.sizes import largest
from export.lowering.arithmetic import add, div, elementwise, maximum, minimum, mul, sub
from export.lowering.looping import Item, Results, scan
from export.lowering.movement import concatenate, split, take
from export.lowering.registry import fixed
from export.lowering.selections.rows import Rows, counting, spread
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

LOWEST = -LARGEST_FLOAT  # A box with this score is never kept.
_MOST_ROWS = 2**22
_LEAST_OVERLAP = 1e-30


def suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    most_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> tuple[Value, Rows]:
    """Each row is a picture, a class and a box."""
    (batch, classes, size), groups = scores.shape, scores.shape[0] * scores.shape[1]
    most = min(int(_number(most_per_class, "most boxes", 0)), largest(size))
    overlap, least = _number(iou_threshold, "threshold", 0), _number(score_threshold, "threshold", LOWEST)
    if most < 1 or largest(groups) * most > _MOST_ROWS:
        raise UnsupportedError(
            f"room for {largest(groups) * max(most, 0):,} boxes",
            "Set its max_output_boxes_per_class, and keep the batch fixed.",
        )
    if center_point_box:
        centres, sides = split(boxes, 2, [2, 2])
        boxes = concatenate(g, [sub(centres, mul(sides, 0.5)), add(centres, mul(sides, 0.5))], 2)
    # TFLite suppresses at the threshold, and ONNX above it. Empty boxes overlap nothing.
    above = np.clip(np.nextafter(np.float32(overlap), np.float32(2)), _LEAST_OVERLAP, 1)
    boxes, thresholds = mul(boxes, 0.0) if overlap >= 1 else boxes, (float(above), max(least, LOWEST))
    if groups == 1:
        places, count, needs = _one_class(boxes.reshape([size, 4]), scores.reshape([size]), most, thresholds)
        return mul(places.reshape([places.size, 1]), np.array([0, 0, 1])), Rows(0, count, needs)

    def step(number: Item, states: list[Item], rows: list[Item]) -> Results:
        picture = boxes if batch == 1 else take(boxes, 0, div(g.lift(number), classes).reshape([1]))
        places, count, needs = _one_class(picture.reshape([size, 4]), g.lift(rows[0]), most, thresholds)
        needs(most)
        return [], [places, count.reshape([1])]

    places, counts = map(g.lift, scan(g, groups, [], [scores.reshape([groups, size])], step)[1])
    room, counts = largest(groups) * most, counts.reshape([groups])
    counts = minimum(maximum(counts, 0), most)  # These bounds are lost in a loop.
    group, ends, count = spread(counts, room)
    within = minimum(maximum(sub(counting(count, room), take(sub(ends, counts), 0, group)), 0), most - 1)
    box = take(places.reshape([places.size]), 0, add(mul(group, places.shape[1]), within))
    columns = (
        div(group, classes),
        elementwise("FLOOR_MOD", group, classes),
        minimum(maximum(box, 0), size - 1),
    )
    return concatenate(g, [x.reshape([room, 1]) for x in columns], 1).typed("int64"), Rows(0, count)


def _number(operand: Array | None, what: str, usual: float) -> float:
    return usual if operand is None or not operand.size else fixed(operand, what).item()


def _one_class(
    boxes: Value, scores: Value, most: int, thresholds: tuple[float, float]
) -> tuple[Value, Value, Callable[[int], None]]:
    """The op keeps no more than later nodes say that they read. Zeros fill the rest of the room."""
    g, room = boxes.builder, max(2, most)
    operands = [boxes.plain(), scores.plain(), constant(most, "int32"), *map(constant, thresholds)]
    found, count = g.emit_many(SUPPRESSION, operands, "int32")
    places = g.emit("PAD", [found, constant([[0, room - most]], "int32")])
    op, padding, needed = g.producers[found], g.producers[places], 1

    def needs(rows: int) -> None:
        nonlocal needed
        needed = max(needed, min(rows, most))
        op.inputs[2], found.shape = constant(needed, "int32"), (needed,)
        padding.inputs[1] = constant([[0, room - needed]], "int32")

    needs(1)
    return g.value(places, dtype="int64"), g.value(count, dtype="int64"), needs
