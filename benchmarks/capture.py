"""The memory that a large checkpoint takes, and how soon a hopeless export is refused."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.measuring import peak_megabytes, print_markdown, seconds


def wide_layers(values: int) -> nn.Module:
    return nn.Sequential(*(x for _ in range(values // 2048**2) for x in (nn.Linear(2048, 2048), nn.ReLU())))


def one_layer(values: int) -> nn.Module:
    return nn.Sequential(nn.Linear(2048, values // 2048), nn.ReLU(), nn.Linear(values // 2048, 4))


def convs(values: int) -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(1024, 1024, 3, padding=1), nn.BatchNorm2d(1024), nn.ReLU())
        for _ in range(values // (9 * 1024**2))
    ]
    return nn.Sequential(*blocks)


class Unsupported(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).digamma()


SUBJECTS: dict[Callable[[int], nn.Module], str] = {
    wide_layers: "1,2048",
    one_layer: "1,2048",
    convs: "1,1024,2,2",
}


def command(target: str, checkpoint: Path, arch: str, arguments: object, shape: str) -> list[str]:
    flags = ["--arch", f"{__file__}:{arch}", "--arch-args", str(arguments), "--input-shape", shape]
    return [sys.executable, "-m", "qship", "export", target, str(checkpoint), *flags]


def memory(folder: Path, megabytes: int, precision: str) -> None:
    rows, values = [], megabytes * 250_000
    for build, shape in SUBJECTS.items():
        torch.manual_seed(0)
        torch.save(build(values).state_dict(), checkpoint := folder / "net.pth")
        size = checkpoint.stat().st_size / 1e6
        for target in ("tflite", "onnx", "wasm") if precision == "fp32" else ("tflite",):
            output = folder / f"{build.__name__}.{target}"
            flags = ["-o", str(output), *(["--precision", precision] if target == "tflite" else [])]
            flags += ["--inputs", "random"]
            peak = peak_megabytes([*command(target, checkpoint, build.__name__, values, shape), *flags])
            assert output.exists(), "The export failed."
            rows.append([build.__name__, target, f"{size:,.0f} MB", f"{peak:,.0f} MB"])
    print_markdown(("Network", "Target", "Checkpoint", "Peak"), rows)


def seconds_to_refuse(words: list[str], cause: str) -> float:
    began = time.perf_counter()
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and cause in done.stderr, done.stderr
    return time.perf_counter() - began


def refusals(folder: Path, rounds: int) -> None:
    torch.save(Unsupported(8, 4).state_dict(), checkpoint := folder / "net.pth")
    cases = {"An op with no form": ("1,8", "digamma"), "An input of 3 GB": ("1,3,51200,5120", "limit")}
    times = [
        [
            seconds([sys.executable, "-c", "import torch"]),
            *(
                seconds_to_refuse(command("tflite", checkpoint, "Unsupported", "8,4", x), y)
                for x, y in cases.values()
            ),
        ]
        for _ in range(rounds)
    ]
    base, *medians = map(statistics.median, zip(*times, strict=True))
    rows = [[name, f"{x:.2f} s", f"{x / base:.2f}"] for name, x in zip(cases, medians, strict=True)]
    print_markdown(("Refused", "After", f"Times `import torch` ({base:.2f} s)"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("memory", "refusals"))
    parser.add_argument("--megabytes", type=int, default=500, help="of each checkpoint")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.what == "memory":
            memory(Path(scratch), args.megabytes, args.precision)
        else:
            refusals(Path(scratch), args.rounds)
