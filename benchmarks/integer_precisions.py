"""Each precision of Connect 4 networks: its size, the moves that it keeps, and its share on an NPU.

python -m benchmarks.integer_precisions pretrained [path/to/model_793620001.pth]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, get_args

import numpy as np

import qship
from benchmarks.measuring import print_markdown
from model.scored_positions import read_scored_positions
from qship.settings.precision import PRESETS, Precision
from qship.settings.reading import ModelOptions
from train.file_players import open_player


def share_on_npu(path: Path) -> str:
    command = [sys.executable, "-m", "ethosu.vela", path.name, "--accelerator-config", "ethos-u55-128"]
    report = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=False).stdout
    found = re.search(r"NPU operators = \d+ \((.*)\)", report)
    return found[1] if found else "Vela fails"


def measure(model: str, folder: Path) -> None:
    scored, rows, exact = read_scored_positions(), [], None
    positions, onnx = scored.positions, qship.to_onnx(model, folder / "net.onnx", verify=False).path
    is_sound = np.sign(scored.scores) == np.sign(scored.scores.max(axis=1, keepdims=True))
    ways: dict[str, dict[str, Any]] = {
        name: {"precision": name, "verify": False} for name in get_args(Precision)
    }
    ways["auto"] = {"precision": "auto"}
    for precision, settings in ways.items():
        file = qship.to_tflite(onnx, domain="connect4", **settings)
        scores = open_player(str(file.path), ModelOptions()).player.scores(positions)
        moves = np.where(positions.legal(), scores, -np.inf).argmax(axis=1)
        exact = moves if exact is None else exact
        shares = (moves == exact).mean(), is_sound[np.arange(len(moves)), moves].mean()
        npu = share_on_npu(file.path) if precision != "auto" and PRESETS[precision].is_integer else ""
        rows.append([f"`{precision}`", f"{file.size:,}", *(f"{share:.1%}" for share in shares), npu])
    print_markdown([Path(model).stem, "Bytes", "Same move", "Sound moves", "On the NPU"], rows)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, Path(scratch))
