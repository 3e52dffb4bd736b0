"""The networks of the compiler's benchmarks, each exported into a folder of its own."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks.networks import mobilenet_v2


def add_network_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--original", type=Path, help="the checkpoint of the 4inarow project")
    parser.add_argument("--skip-mobilenet", action="store_true")


def networks(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each one's title, MODEL and the options that it needs."""
    if args.original:
        yield "Original", args.original, {}
    yield "Pretrained", "pretrained", {}
    if not args.skip_mobilenet:
        torch.manual_seed(0)
        torch.save(mobilenet_v2().state_dict(), path := folder / "mobilenet.pth")
        yield (
            "MobileNetV2",
            path,
            {"arch": "benchmarks.networks:mobilenet_v2", "input_shapes": [(1, 3, 224, 224)]},
        )
