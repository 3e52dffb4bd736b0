"""An LSTM of 128 units on 8 features: the time of its export and the size of its file, at two lengths."""

import statistics
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.measuring import print_markdown, seconds
from benchmarks.networks import LastStep

RUNS, FEATURES, LENGTHS = 3, 8, (100, 1000)
# Each target has its command, its output, and the file that is weighed.
TARGETS = {
    "TFLite": (["tflite"], "lstm.tflite", "lstm.tflite"),
    "C": (["c", "--standalone"], "c", "c/lstm.c"),
    "wasm": (["wasm"], "wasm", "wasm/lstm.wasm"),
}


def measure(target: str, steps: int, checkpoint: Path) -> list[str]:
    (kind, *flags), output, file = TARGETS[target]
    command = [sys.executable, "-m", "export", kind, checkpoint, *flags, "-o", checkpoint.parent / output]
    command += ["--input-shape", f"1,{steps},{FEATURES}"]
    command += ["--arch", "benchmarks.networks:LastStep", "--arch-args", FEATURES]
    pairs = [(seconds(command), seconds([sys.executable, "-c", "import torch"])) for _ in range(RUNS)]
    export, importing = map(statistics.median, zip(*pairs, strict=True))
    size = (checkpoint.parent / file).stat().st_size
    return [target, f"{steps:,}", f"{export:.1f}", f"{export / importing:.2f}", f"{size:,}"]


if __name__ == "__main__":
    torch.manual_seed(0)
    network = LastStep(FEATURES)
    print(f"The weights take {sum(each.nbytes for each in network.parameters()):,} bytes.\n")
    with tempfile.TemporaryDirectory() as scratch:
        torch.save(network.state_dict(), checkpoint := Path(scratch, "lstm.pt"))
        print_markdown(
            ("Target", "Steps", "Seconds", "x `import torch`", "File bytes"),
            [measure(target, steps, checkpoint) for target in TARGETS for steps in LENGTHS],
        )
