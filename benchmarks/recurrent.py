"""An LSTM of 128 units over 100 steps: the time of its export, and the size of its file."""

import statistics
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.measuring import print_markdown, seconds
from benchmarks.networks import LastStep

RUNS = 3


def measure(features: int, folder: Path) -> list[str]:
    network, checkpoint, file = LastStep(features), folder / "lstm.pt", folder / "lstm.tflite"
    torch.save(network.state_dict(), checkpoint)
    command = [sys.executable, "-m", "export", "tflite", checkpoint, "--input-shape", f"1,100,{features}"]
    command += ["--arch", "benchmarks.networks:LastStep", "--arch-args", features]
    pairs = [(seconds(command), seconds([sys.executable, "-c", "import torch"])) for _ in range(RUNS)]
    export, importing = map(statistics.median, zip(*pairs, strict=True))
    size, weights = file.stat().st_size, sum(each.nbytes for each in network.parameters())
    times = [f"{export:.2f} s", f"{importing:.2f} s", f"{export / importing:.2f}"]
    return [str(features), *times, f"{size:,}", f"{weights:,}", f"{size / weights:.2f}"]


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        print_markdown(
            ("Features", "Export", "`import torch`", "Ratio", "File bytes", "Weight bytes", "Ratio"),
            [measure(features, Path(scratch)) for features in (8, 128)],
        )
