"""The networks of the compiler's benchmarks."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks.networks import mobilenet_v2


def add_network_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="pretrained, mobilenet, or a checkpoint")


def networks(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each one's title, MODEL and the options that it needs."""
    for model in args.models:
        if model != "mobilenet":
            yield Path(model).stem, model, {}
            continue
        torch.manual_seed(0)
        torch.save(mobilenet_v2().state_dict(), path := folder / "mobilenet.pth")
        yield model, path, {"arch": "benchmarks.networks:mobilenet_v2", "input_shapes": [(1, 3, 224, 224)]}
