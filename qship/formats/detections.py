"""Outputs that are detections: rows up to a count, and zeros after them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from qship.arrays import Array, Shape
from qship.errors import BadInputError
from qship.formats.signature import Signature, show_shape

if TYPE_CHECKING:
    from qship.settings.detecting import DetectionOptions

BOXES, SCORES, CLASSES, COUNT = "boxes", "scores", "classes", "count"
PROBED_COUNTS = (3, 2), (1, 0)  # The outputs that follow NMS differ when it keeps the one or the other.
_STRIDES = (8, 16, 32)
_COCO_WITH_OBJECTNESS = 85


@dataclass(frozen=True)
class Head:
    """A YOLO-style output. Each anchor has a box's centre and size, perhaps an objectness, and its scores."""

    output: int  # Its place among the network's own outputs.
    anchor_axis: int
    layout: str  # v5 or v8
    classes: int
    score_threshold: float
    iou_threshold: float

    @property
    def first_score(self) -> int:
        return 5 if self.layout == "v5" else 4


@dataclass(frozen=True)
class Detections:
    axes: Mapping[str, int]  # These outputs have a row for each detection, along that axis.
    most: int
    count: str = COUNT  # This output says how many rows are in use.
    head: Head | None = None  # With it, the outputs are boxes as x1, y1, x2, y2, scores and classes.

    def record(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], signature: Signature) -> Self:
        head = Head(**record["head"]) if "head" in record else None
        found = cls(dict(record["axes"]), int(record["most"]), str(record["count"]), head)
        if not {found.count, *found.axes} <= {spec.name for spec in signature.outputs}:
            raise ValueError("it records detections that it has no outputs for")
        return found

    def __str__(self) -> str:
        text = f"the first `{self.count}` of {self.most:,} rows in {', '.join(self.axes)}"
        if not (head := self.head):
            return text
        return (
            f"{text}; x1,y1,x2,y2 from a {head.layout} head of {head.classes:,} classes, "
            f"with a score over {head.score_threshold:g} and an IoU up to {head.iou_threshold:g}"
        )


def after_head(
    outputs: Sequence[Array], picture: Shape, options: "DetectionOptions", name: str
) -> Detections:
    """Reads the head from what the network gave for one input. No check could show a wrong reading later."""
    place = next((at for at, x in enumerate(outputs) if x.ndim == 3 and x.dtype.kind == "f"), None)
    if place is None or len(outputs[place]) != 1 or min(outputs[place].shape[1:]) < 5:
        raise BadInputError(
            f"--nms needs an output (1, 4 + classes, anchors) or (1, anchors, 5 + classes), and {name} gives "
            f"{', '.join(show_shape(x.shape) for x in outputs)}.",
            "Give it one picture. A --wrapper can decode the boxes and join them with the scores.",
        )
    values = outputs[place][0]
    readings = [
        (axis, rows)
        for axis, rows in ((2, values), (1, values.T))
        if 0 <= rows[4:].min() <= rows[4:].max() <= 1
    ]
    if not readings:
        raise BadInputError(
            f"--nms needs scores from 0 to 1 after each box, and the output "
            f"{show_shape(values[None].shape)} of {name} holds other values there.",
            "A --wrapper can apply a sigmoid, or leave out masks and keypoints.",
        )
    anchor_axis, rows = min(readings, key=lambda reading: len(reading[1]))
    layout: str = options.nms_layout
    if layout == "auto":
        layout = "v8" if anchor_axis == 2 else _layout_by_rows(rows.shape, picture, name)
    classes = len(rows) - (5 if layout == "v5" else 4)
    if classes < 1:
        raise BadInputError(f"As a v5 head, {name} has no class.", "Give --nms-layout v8.")
    head = Head(
        place, anchor_axis, layout, classes, float(options.score_threshold), float(options.iou_threshold)
    )
    return Detections(dict.fromkeys((BOXES, SCORES, CLASSES), 1), int(options.max_detections), head=head)


def _layout_by_rows(shape: Shape, picture: Shape, name: str) -> str:
    """YOLOv5 has three anchors for each cell. With one, it may as well be a v8 head that was transposed."""
    width, anchors = shape
    area = math.prod(sorted(picture)[-2:])
    is_anchor_free = anchors == sum(area // stride**2 for stride in _STRIDES)
    if width != _COCO_WITH_OBJECTNESS and (is_anchor_free or anchors % 3):
        raise BadInputError(
            f"The head of {name} has {width} values for each anchor, which may include an objectness or not.",
            "Give --nms-layout v5 if the fifth is one, and otherwise --nms-layout v8.",
        )
    return "v5"


def after_own_nms(
    names: Sequence[str], shapes: Sequence[Shape], others: Sequence[Shape], most: int, name: str
) -> Detections | None:
    """The outputs had `shapes` and `others` when NMS kept different numbers. None if they are the same."""
    axes, lengths = {}, set()
    for output, shape, other in zip(names, shapes, others, strict=False):
        differing = [axis for axis, (a, b) in enumerate(zip(shape, other, strict=False)) if a != b]
        if len(differing) > 1 or len(shape) != len(other):
            raise BadInputError(
                f"More than one axis of {output} follows the number of detections in {name}.",
                "Return one row for each detection.",
            )
        if differing:
            axes[output] = differing[0]
            lengths.add(shape[differing[0]])
    if len(lengths) > 1:
        raise BadInputError(
            f"The outputs {', '.join(axes)} of {name} have different numbers of detections.",
            "A file has one count. Give it one picture, and join the results of several NMS with cat.",
        )
    count = COUNT
    while count in names:
        count += "_"
    return Detections(axes, int(most), count) if axes else None
