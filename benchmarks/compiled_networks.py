"""The networks of the compiler's benchmarks, and the table of their speeds."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

import qship
from benchmarks import networks as classes
from benchmarks.measuring import print_markdown

_BUILT_HERE = {
    "mobilenet": ("MobileNetV2", "mobilenet_v2", (1, 3, 224, 224)),
    "yolo": ("YOLO-like", "yolo_like", (1, 3, 192, 192)),
    "encoder": ("Encoder", "encoder", (1, 64, 256)),
}
# Given MODEL, its options and an empty folder, it gives each engine's milliseconds for one call.
Race = Callable[[Any, dict[str, Any], Path], dict[str, float]]


def add_network_flags(parser: argparse.ArgumentParser) -> None:
    about = f"pretrained, {', '.join(_BUILT_HERE)}, Silero's silero_vad.onnx, or a checkpoint"
    parser.add_argument("models", nargs="+", metavar="MODEL", help=about)


def add_precisions_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])


def networks(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each one's title, MODEL and the options that it needs."""
    for model in args.models:
        if model in _BUILT_HERE:
            title, name, shape = _BUILT_HERE[model]
            torch.manual_seed(0)
            torch.save(getattr(classes, name)().state_dict(), path := folder / f"{model}.pth")
            yield title, path, {"arch": f"benchmarks.networks:{name}", "input_shapes": [shape]}
        elif Path(model).stem == "silero_vad":
            # Every engine is handed the state, so no export need run it until it settles.
            shapes = [(1, 576), (2, 1, 128)]
            yield "Silero VAD", model, {"input_shapes": shapes, "pin": {"sr": 16000}, "states": ["none"]}
        else:
            yield Path(model).stem, model, {}


def _in_precision(options: dict[str, Any], precision: str) -> dict[str, Any]:
    """Only time is measured, so noise serves for calibration, and there is no gate."""
    if precision == "int8" and "pin" in options:  # Silero's spectra span too much for one fixed scale.
        precision = "int8-dynamic"
    options = {**options, "precision": precision, "verify": False}
    if precision.startswith("int8") and "input_shapes" in options:
        (_, *sizes), *states = options["input_shapes"]
        rng, shapes = np.random.default_rng(0), [sizes, *states]
        arrays = [rng.normal(0, 1, (16, *shape)).astype(np.float32) for shape in shapes]
        options["inputs"] = dict(zip(("input", "state"), arrays, strict=True)) if states else arrays[0]
    return options


def onnx_file(model: Any, options: dict[str, Any], folder: Path) -> Path:
    """A fixed batch lets onnxruntime plan ahead. A model that is ONNX already keeps its own."""
    batch: dict[str, Any] = {} if Path(model).suffix == ".onnx" else {"batch": 1}
    return qship.to_onnx(model, folder / "net.onnx", **batch, **options).path


def print_speeds(args: argparse.Namespace, race: Race, engines: Sequence[str], peer: str) -> None:
    """Prints a row for each network in each precision, and each precision's geometric mean."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        chosen = list(networks(args, Path(scratch)))
        for precision in args.precisions:
            ratios = []
            for title, model, plain in chosen:
                options = _in_precision(plain, precision)
                found = race(model, options, Path(tempfile.mkdtemp(dir=scratch)))
                ratios.append(found[peer] / found["qship"])
                times = (f"{found[name]:#.3g}".rstrip(".") if name in found else "" for name in engines)
                rows.append([title, f"`{options['precision']}`", *times, f"{ratios[-1]:.2f}"])
            mean = f"**{geometric_mean(ratios):.2f}**"
            rows.append(["**Geometric mean**", f"`{precision}`", *[""] * len(engines), mean])
    print_markdown(["One call, ms", "Precision", *engines, f"Times {peer}'s speed"], rows)
