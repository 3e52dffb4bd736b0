"""Three of timm's classifiers, and Ultralytics' detector."""

import os
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.zoo.model import Model, Run, Score, require
from benchmarks.zoo.samples import given_photos, judging_photos, save_photos

_YOLO = "yolo11n.pt"
_FIRING = 0.005  # So many of the random detector's anchors are made to pass the threshold.


def _judge_classifier(repository: str, folder: Path, run: Run) -> Score:
    import timm

    source = timm.create_model(f"hf-hub:{repository}", pretrained=True).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(source))
    pictures = [transform(photo)[None] for photo in judging_photos(16)]
    return Score.of((run(x.numpy())[0].argmax() == source(x).argmax() for x in pictures), "classes")


def _classifier(name: str, repository: str, precision: str = "fp32", least: float = 1) -> Model:
    judge = partial(_judge_classifier, repository)
    return Model(name, f"hf:{repository} --inputs photos", save_photos, judge, precision, least)


def _ultralytics(folder: Path) -> ModuleType:
    """Left to itself it calls home, and writes settings. The export's process inherits these too."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(folder))
    import ultralytics

    return ultralytics


def _batch(photos: list[Image.Image]) -> Any:
    import torch

    pixels = np.stack([np.asarray(photo.resize((640, 640))) for photo in photos])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255


def _prepare_yolo(folder: Path) -> None:
    """Fresh weights see nothing, so the batch norms are fitted to photos, and the scores are raised."""
    import torch

    library, pictures = _ultralytics(folder), _batch(given_photos(1))
    torch.manual_seed(0)
    yolo = library.YOLO("yolo11n.yaml")
    network = yolo.model.requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.bias.fill_(1)  # Activations that are nearly linear keep a random network from chaos.
    network.train()(pictures)
    scoring = [branch[-1] for branch in network.model[-1].cv3]
    for layer in scoring:
        layer.bias.copy_(-layer.weight.sum(dim=(1, 2, 3)))
    best = network.eval()(pictures)[0][:, 4:].amax(dim=1).logit()
    for layer in scoring:
        layer.bias += torch.tensor(0.25).logit() - best.quantile(1 - _FIRING)
    yolo.save(folder / _YOLO)
    save_photos(folder, 1)


def _judge_yolo(folder: Path, run: Run) -> Score:
    """The source is Ultralytics' own prediction, with its own NMS."""
    source, same = _ultralytics(folder).YOLO(folder / _YOLO), []
    for picture in _batch(judging_photos(1))[:, None]:
        expected = source.predict(picture, conf=0.25, iou=0.45, max_det=100)[0].boxes.data.numpy()
        boxes, scores, classes, count = (x[0] for x in run(picture.numpy()))
        found = np.column_stack([boxes.clip(0, 640), scores, classes])[:count]
        alike = (np.abs(expected[:, None] - found) <= [0.1, 0.1, 0.1, 0.1, 0.001, 0]).all(axis=2)
        same += [*alike.any(axis=1), *[False] * (~alike.any(axis=0)).sum()]
    require(len(same) >= 20, "detect anything")
    return Score.of(same, "detections")


MODELS = [
    _classifier("mobilenetv3", "timm/mobilenetv3_small_100.lamb_in1k"),
    _classifier("resnet18", "timm/resnet18.a1_in1k", "fp16", 0.98),
    _classifier("vit-tiny", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"),
    Model(
        "yolo11n",
        f"{_YOLO} --trust-pickle --nms --input-shape 1,3,640,640 --inputs photos",
        _prepare_yolo,
        _judge_yolo,
    ),
]
