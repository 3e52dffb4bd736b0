"""Heads whose input is their output, so that a test can lay out the boxes, and a plain NMS to judge by."""

from contextlib import closing, suppress

import numpy as np
import torch
from torch import nn

from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES

ANCHORS, CLASSES = 96, 3


def overlap(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = sides.clip(0).prod()
    return shared and shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def plain_nms(boxes, scores, classes, threshold):
    kept = []
    for place in np.argsort(-scores, kind="stable"):
        rivals = (other for other in kept if classes[other] == classes[place])
        if all(overlap(boxes[place], boxes[other]) <= threshold for other in rivals):
            kept.append(place)
    return np.array(kept, np.int64)


def torchvision_nms():
    """Gives torchvision's op. Where that is not installed, one of the same name and meaning stands in."""
    with suppress(ImportError):
        import torchvision  # noqa: F401
    if not hasattr(torch.ops.torchvision, "nms"):

        @torch.library.custom_op("torchvision::nms", mutates_args=())
        def nms(dets: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> torch.Tensor:
            return torch.from_numpy(
                plain_nms(dets.numpy(), scores.numpy(), np.zeros(len(dets)), iou_threshold)
            )

    return torch.ops.torchvision.nms


class Head(nn.Module):
    """It takes (1, 4 + classes, anchors). As v5 it transposes that, and the first class is the objectness."""

    def __init__(self, layout="v8"):
        super().__init__()
        self.layout = layout

    def forward(self, x):
        y = torch.cat([100 * x[:, :2], 20 + 10 * x[:, 2:4].tanh(), x[:, 4:].sigmoid()], 1)
        return y.transpose(1, 2) if self.layout == "v5" else y


def scenes(count, seed):
    """In turn they hold no object, a few, very many, and very many with equal scores."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, 4 + CLASSES, ANCHORS), np.float32)
    x[:, :2] *= 0.12
    x[:, 4:] += np.resize(np.float32([-8, -3.2, 0, 0, -8, -1.5, 1, 0]), count)[:, None, None]
    x[3::4, 4:] = x[3::4, 4:].round()
    return x


def wanted(head, layout="v8", score=0.25, iou=0.45, most=100):
    """Gives the boxes, scores and classes for one picture's head."""
    rows = head if layout == "v5" else head.T
    chances = rows[:, 5:] * rows[:, 4:5] if layout == "v5" else rows[:, 4:]
    rows, chances = rows[chances.max(1) > score], chances[chances.max(1) > score]
    boxes = np.concatenate([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)
    kept = plain_nms(boxes, chances.max(1), chances.argmax(1), iou)[:most]
    return boxes[kept], chances.max(1)[kept], chances.argmax(1)[kept]


def run(path, samples, runtime=None):
    """Gives, for each sample, the file's outputs by name."""
    file = ModelFile.read(path)
    runtime = runtime or {"tflite": "litert", "onnx": "onnxruntime"}.get(file.kind, file.kind)
    names, (port,) = [x.name for x in file.signature.outputs], file.contract.inputs
    with closing(RUNTIMES[runtime].load(file.content, file.signature)) as runner:
        stacks = [runner.run([port.to_stored(np.asarray(x)[None, None])])[0] for x in samples]
    return [dict(zip(names, (x[0] for x in each), strict=True)) for each in stacks]


def assert_padded(rows, want, count, atol=1e-4):
    assert count == len(want)
    np.testing.assert_allclose(rows[:count], want, atol=atol)
    assert not rows[count:].any()
