"""What a command costs beyond importing torch: an export, a refusal, and a project of ten models."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

from benchmarks.measuring import print_markdown, seconds

UNSUPPORTED = """\
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return torch.lgamma(super().forward(x))
"""
SMALL = """\
from torch import nn

def Net():
    return nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 4))
"""


def write_project(folder: Path) -> None:
    (folder / "unsupported.py").write_text(UNSUPPORTED)
    (folder / "small.py").write_text(SMALL)
    torch.save(nn.Linear(8, 4).state_dict(), folder / "linear.pth")
    tables = ['[defaults]\narch = "small.py:Net"\n']
    for index in range(10):
        network = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 4))
        torch.save(network.state_dict(), folder / f"{index}.pth")
        tables.append(f'[models.m{index}]\nmodel = "{index}.pth"\noutput = "{index}.tflite"\n')
    (folder / "qship.toml").write_text("\n".join(tables))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.start_up", description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs, qship = parser.parse_args().runs, [sys.executable, "-m", "qship"]
    refused = ["linear.pth", "--arch", "unsupported.py:Net", "--arch-args", "[8, 4]"]
    commands = {
        "`import torch`": ([sys.executable, "-c", "import torch"], 0),
        "A refusal for an unsupported op": ([*qship, "export", "tflite", *refused], 2),
        "`qship build` of one small model": ([*qship, "build", "m0"], 0),
        "`qship build` of ten": ([*qship, "build"], 0),
        "`qship check` of ten": ([*qship, "check"], 0),
    }
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder))
        rounds = [
            [seconds(command, status=status, cwd=folder) for command, status in commands.values()]
            for _ in range(runs)
        ]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    rows = [[name, f"{x:.2f}", f"{x / medians[0]:.2f}"] for name, x in zip(commands, medians, strict=True)]
    print_markdown(("Command", "Seconds", "x `import torch`"), rows)


if __name__ == "__main__":
    main()
