"""How a detector's outputs are chosen and padded."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from qship.errors import BadInputError
from qship.settings.declaring import Settings, as_flags, replaced_by_defaults, setting, taken_from
from qship.terminal.command import positive_int

DETECTION_FIELDS = ("nms", "nms_layout", "score_threshold", "iou_threshold", "max_detections")
_MOST_DETECTIONS = 100_000

_detecting = partial(setting, group="a detector")


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(Settings):
    nms: bool = _detecting(False, "append non-maximum suppression to a YOLO-style head")
    nms_layout: Literal["auto", "v5", "v8"] = _detecting(
        "auto", "v5 has an objectness after the box; v8 and 11 have none"
    )
    score_threshold: float = _detecting(0.25, "--nms keeps scores above it", metavar="P", parse=float)
    iou_threshold: float = _detecting(
        0.45, "--nms drops a box that overlaps a better one of its class by more", metavar="IOU", parse=float
    )
    max_detections: int = _detecting(
        100, "the rows of each output, after --nms or the model's own NMS", metavar="N", parse=positive_int
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= self.score_threshold < 1 and 0 <= self.iou_threshold <= 1):
            raise BadInputError(
                f"A score over {self.score_threshold} or an overlap over {self.iou_threshold} means nothing.",
                "--score-threshold and --iou-threshold lie between 0 and 1.",
            )
        if not 0 < self.max_detections <= _MOST_DETECTIONS:
            raise BadInputError(
                f"--max-detections cannot be {self.max_detections}.", f"Give 1 to {_MOST_DETECTIONS:,}."
            )
        if self.nms and getattr(self, "batch", None) not in (None, 1):
            raise BadInputError("--nms takes one picture at a call.", "Leave out --batch.")
        if self.nms and getattr(self, "converter", None) == "tinynn":
            raise BadInputError("--converter tinynn cannot append NMS.", "Leave it out.")
        if not self.nms and type(self) is not DetectionOptions:
            own = replaced_by_defaults(taken_from(self, DetectionOptions), ["max_detections"])
            if flags := as_flags(own):
                raise BadInputError(
                    f"{flags[0]} applies only with --nms.",
                    "Add that. A model with its own NMS keeps its own thresholds.",
                )
