"""The networks of the compiler's benchmarks."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import networks as classes

_BUILT_HERE = {
    "mobilenet": ("mobilenet_v2", (1, 3, 224, 224)),
    "yolo": ("yolo_like", (1, 3, 192, 192)),
    "encoder": ("encoder", (1, 64, 256)),
}


def add_network_flags(parser: argparse.ArgumentParser) -> None:
    about = f"pretrained, {', '.join(_BUILT_HERE)}, Silero's silero_vad.onnx, or a checkpoint"
    parser.add_argument("models", nargs="+", metavar="MODEL", help=about)


def networks(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each one's title, MODEL and the options that it needs."""
    for model in args.models:
        if model in _BUILT_HERE:
            name, shape = _BUILT_HERE[model]
            torch.manual_seed(0)
            torch.save(getattr(classes, name)().state_dict(), path := folder / f"{model}.pth")
            yield model, path, {"arch": f"benchmarks.networks:{name}", "input_shapes": [shape]}
        elif Path(model).stem == "silero_vad":
            yield "silero", model, {"input_shapes": [(1, 576), (2, 1, 128)], "pin": {"sr": 16000}}
        else:
            yield Path(model).stem, model, {}


def in_precision(options: dict[str, Any], precision: str) -> dict[str, Any]:
    """Only time is measured, so noise serves for calibration, and there is no gate."""
    options = {**options, "precision": precision, "verify": False}
    if precision == "int8" and "input_shapes" in options:
        (_, *sizes), *states = options["input_shapes"]
        rng = np.random.default_rng(0)
        shapes = [(16, *sizes), *((16, *shape) for shape in states)]
        arrays = [rng.normal(0, 1, shape).astype(np.float32) for shape in shapes]
        options["inputs"] = dict(zip(("input", "state"), arrays, strict=True)) if states else arrays[0]
    return options
