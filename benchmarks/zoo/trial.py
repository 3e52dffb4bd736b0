"""One model's export and its judgement. All that comes of them stays in the model's own folder."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

import qship
from benchmarks.zoo.model import Model, Score
from qship.arrays import Array
from qship.dimensions import show_sizes
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES

EXPORTED = "exported"
FIRST_CALL = "first-call.npz"  # Latency is measured on it.
_RESULT = "result.json"


@dataclass(frozen=True)
class Result:
    score: Score
    size: int
    seconds: float
    sizes: str  # Where sizes vary, these are the first call's.

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / _RESULT).exists():
            raise RuntimeError("It has not been exported yet, or failed. Leave out --latency-only.")
        record = json.loads((folder / _RESULT).read_bytes())
        return cls(**record | {"score": Score(*record["score"])})


def run_qship(command: str, folder: Path) -> float:
    """Runs it as a user would, with this checkout's code, and gives the seconds."""
    environment, began = (
        os.environ | {"PYTHONPATH": str(Path(qship.__file__).parents[1])},
        time.perf_counter(),
    )
    arguments = [sys.executable, "-m", *shlex.split(command)]
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    with (folder / "log.txt").open("a", encoding="utf-8") as log:
        log.write(f"$ {command}\n{done.stderr}{done.stdout}\n")
    if done.returncode:
        raise RuntimeError(f"`{command}` gave status {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - began


def try_out(model: Model, folder: Path) -> Result:
    folder.mkdir(parents=True)
    model.prepare(folder)
    seconds = run_qship(f"{model.command} -o {EXPORTED}", folder)
    file, calls = ModelFile.read(folder / EXPORTED), list[list[Array]]()
    with closing(RUNTIMES["wasm"].load(file.for_runtimes, file.signature)) as runner:

        def run(*inputs: Array) -> list[Array]:
            stored = [x.astype(spec.dtype) for x, spec in zip(inputs, file.signature.inputs, strict=True)]
            if not calls:
                calls.append(stored)
            return [x[0] for x in runner.run([x[None] for x in stored])[0]]

        score = model.judge(folder, run)
    if not score.total or score.kept < model.least * score.total:
        raise RuntimeError(f"The file keeps only {score}, and must keep {model.least:.0%}.")
    np.savez(folder / FIRST_CALL, *calls[0])
    sizes = file.signature.sizes_of([x.shape for x in calls[0]])
    result = Result(score, file.path.stat().st_size, seconds, show_sizes(sizes))
    (folder / _RESULT).write_text(json.dumps(asdict(result)))
    return result
