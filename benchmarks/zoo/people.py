"""MediaPipe's face detector, face mesh and selfie segmenter, on portraits."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.zoo.model import Model, Run, Score, from_wheel, on_litert, require
from benchmarks.zoo.samples import photo
from qship.arrays import Array

_DETECTOR = "face_detection/face_detection_short_range.tflite"
_MESH = "face_landmark/face_landmark.tflite"
_SELFIE = "selfie_segmentation/selfie_segmentation.tflite"
# Each has its photo, its middle, and half the side of a square that holds the head.
_FACES = (("astronaut", 224, 118, 75), ("hopper", 265, 220, 140), ("zidane", 985, 190, 130))


def _portraits(side: int, room: float) -> list[Array]:
    """Gives pixels of 0 to 1. With more `room`, the face is smaller."""
    pictures = []
    for name, x, y, half in _FACES:
        for angle in (-15, -5, 5, 15):
            corners = np.rint(np.array([x, y, x, y]) + room * half * np.array([-1, -1, 1, 1]))
            crop = photo(name).rotate(angle, center=(x, y)).crop(tuple(corners)).resize((side, side))
            pictures.append(np.asarray(crop, np.float32)[None] / 255)
    return pictures


def _judge_detector(source: Run, run: Run) -> Score:
    """The same anchors must fire, with their boxes and key points within a tenth of a pixel."""
    same = []
    for picture in _portraits(128, 1.5):
        (expected, expected_scores), (found, scores) = (model(2 * picture - 1) for model in (source, run))
        firing = expected_scores[..., 0] > 0
        require(firing.any(), "find the face")
        same.append(((scores[..., 0] > 0) == firing).all() and np.abs(found - expected)[firing].max() < 0.1)
    return Score.of(same, "faces")


def _judge_mesh(source: Run, run: Run) -> Score:
    same: list[bool] = []
    for picture in _portraits(192, 1):
        (expected, is_face), (found, _) = (model(picture) for model in (source, run))
        require(is_face.item() > 0, "see the face")
        same += list(np.linalg.norm((found - expected).reshape(-1, 3), axis=1) < 0.1)
    return Score.of(same, "landmarks")


def _judge_selfie(source: Run, run: Run) -> Score:
    same = []
    for picture in _portraits(256, 2):
        expected, found = (model(picture)[0] > 0.5 for model in (source, run))
        require(0.1 < expected.mean() < 0.9, "tell the person from the ground")
        same.append((expected & found).sum() >= 0.999 * (expected | found).sum())
    return Score.of(same, "masks")


def _model(name: str, member: str, judge: Callable[[Run, Run], Score]) -> Model:
    file = Path(member).name
    fetch = from_wheel("mediapipe==0.10.14", f"mediapipe/modules/{member}")
    return Model(name, file, fetch, lambda folder, run: judge(on_litert(folder / file), run))


MODELS = [
    _model("face-detector", _DETECTOR, _judge_detector),
    _model("face-mesh", _MESH, _judge_mesh),
    _model("selfie", _SELFIE, _judge_selfie),
]
