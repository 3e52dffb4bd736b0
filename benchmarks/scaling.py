"""How `verify` scales with the number of boards, and conversion with the size of the network."""

import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

import export
from benchmarks.measuring import peak_megabytes, print_markdown, seconds
from export.backends.tflite.backend import Tflite
from export.backends.tflite.writer import write_tflite
from export.lowering import lower
from model.networks import ConvNetNoMem
from model.random_positions import random_positions
from qship.formats.model_file import ModelFile
from qship.runtimes.litert import LiteRt
from qship.runtimes.onnx_runtime import OnnxRuntime
from qship.settings.exporting import TfliteSettings
from qship.terminal.console import silenced_output

BOARDS = 10_000


def runtimes_alone(network: nn.Module, folder: Path) -> float:
    """PyTorch and onnxruntime in batches of 64 and LiteRT board by board, one after another."""
    boards = random_positions(BOARDS // 64 * 64, np.random.default_rng(0)).boards()
    with silenced_output():
        ort, litert = (ModelFile.read(folder / name) for name in ("net.onnx", "net.tflite"))
        total = OnnxRuntime(ort.content, ort.signature).run([boards.reshape(-1, 64, 6, 7)])[1]
        total += LiteRt(litert.content, litert.signature).run([boards[:, None]])[1]
    began = time.perf_counter()
    with torch.no_grad():
        for batch in torch.tensor(boards).split(64):
            network(batch)
    return total + time.perf_counter() - began


def verify_scaling(folder: Path) -> None:
    torch.save((network := ConvNetNoMem()).state_dict(), model := folder / "net.pth")
    export.to_onnx(model)
    export.to_tflite(model)
    command = [sys.executable, "-m", "verify", model, "--runtimes", "onnxruntime,litert", "--boards"]
    rounds = [
        (seconds([*command, 2]), runtimes_alone(network, folder), seconds([*command, BOARDS]))
        for _ in range(3)
    ]
    start_up, alone, whole = map(statistics.median, zip(*rounds, strict=True))
    small, large = (peak_megabytes([*command, count]) for count in (BOARDS, 10 * BOARDS))
    rows = [
        [
            "10,000 boards",
            f"{whole:.2f} s",
            f"start-up {start_up:.2f} s + runtimes {alone:.2f} s",
            f"{whole / (start_up + alone):.2f}",
        ],
        ["100,000 boards", f"{large:.0f} MB", f"10,000 boards, {small:.0f} MB", f"{large / small:.2f}"],
    ]
    print_markdown(("verify", "Takes", "Against", "Ratio"), rows)


def conversion_cost(layers: int, width: int, folder: Path) -> tuple[float, float]:
    """Seconds and megabytes from a loaded ONNX model to TFLite bytes."""
    blocks = [part for _ in range(layers) for part in (nn.Conv2d(width, width, 3, padding=1), nn.ReLU())]
    shapes = [(1, width, 6, 7)]
    model = onnx.load(
        export.to_onnx(
            nn.Sequential(*blocks), folder / "deep.onnx", input_shapes=shapes, batch=1, verify=False
        ).path
    )
    times = []
    for _ in range(5):
        began = time.perf_counter()
        write_tflite(lower(model, shapes, passes=Tflite(TfliteSettings()).passes())[0])
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    write_tflite(lower(model, shapes, passes=Tflite(TfliteSettings()).passes())[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak / 1e6


def conversion_scaling(folder: Path) -> None:
    sizes = {
        "50 convs of 64 channels": (50, 64),
        "10 times the layers": (500, 64),
        "10 times the weights": (50, 202),
    }
    costs = {name: conversion_cost(*size, folder) for name, size in sizes.items()}
    base_time, base_memory = next(iter(costs.values()))
    rows = [
        [name, f"{t:.3f} s", f"{t / base_time:.1f}", f"{m:.0f} MB", f"{m / base_memory:.1f}"]
        for name, (t, m) in costs.items()
    ]
    print_markdown(("Network", "Time", "Ratio", "Memory", "Ratio"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        verify_scaling(Path(scratch))
        conversion_scaling(Path(scratch))
