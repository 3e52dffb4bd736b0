"""The folder of a run. The state file is the truth: every other file in it can be written again from that."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from qship import BadInputError
from qship.errors import first_line
from qship.storage.files import CHOOSE_ANOTHER, read_head, write_atomically
from qship.storage.outputs import CHECKPOINT, check_output, starting_with

RUNS = Path("runs")
CONFIG, STATE, LOCK = "config.toml", "state.bin", ".lock"
METRICS, CURVE, BEST = "metrics.jsonl", "curve.svg", "best.pth"
STATE_FORMAT, STATE_VERSION = "qship-training-state", 1
METRICS_VERSION = 1
TENSORBOARD = "tensorboard"
_KINDS = {
    CONFIG: starting_with("the settings of a run", rb"# A run of qship "),
    METRICS: starting_with("the metrics of a run", rb'\{"version": \d+, "step": '),
    CURVE: starting_with("the curve of a run", rb'<svg [^>]*role="img">\s+<title>Learning curve</title>'),
    BEST: CHECKPOINT,
}

Metrics = dict[str, float]


def unused_folder() -> Path:
    return next(folder for number in count(1) if not (folder := RUNS / f"run-{number}").exists())


def latest_folder() -> Path:
    runs = [path.parent for path in RUNS.glob(f"*/{CONFIG}")]
    if not runs:
        raise BadInputError(f"There is no run in {RUNS} to resume.", "Name its folder with -o.")
    return max(runs, key=lambda folder: folder.stat().st_mtime_ns)


def check_folder(folder: Path, resume: bool) -> None:
    if resume:
        if not (folder / CONFIG).is_file():
            raise BadInputError(f"{folder} holds no run to resume.", "Check -o, or leave out --resume.")
        for name, kind in _KINDS.items():
            if name != CONFIG or not (folder / STATE).exists():  # Beside its state, it may have been edited.
                check_output(folder / name, kind, remedy="Resume only a folder that `train` made.")
    elif folder.exists() and not folder.is_dir():
        raise BadInputError(f"{folder} is a file.", "Give -o a folder.")
    elif (folder / STATE).exists():
        raise BadInputError(
            f"{folder} already holds a run.", "Add --resume to continue it, or choose another -o."
        )
    elif taken := [name for name in (*_KINDS, "checkpoints", TENSORBOARD) if (folder / name).exists()]:
        remedy = "Choose another -o" + (", or add --resume to continue that run." if CONFIG in taken else ".")
        raise BadInputError(f"{folder} already holds {taken[0]}.", remedy)
    if (folder / LOCK).is_file() and (folder / LOCK).stat().st_size:  # Ours is empty.
        raise BadInputError(f"{folder} already holds {LOCK}.", "Choose another -o.")


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[None]:
    """Lock the folder against other runs. The system drops the lock when a process dies."""
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise BadInputError(
            f"Another process is training in {folder}.", "Stop it, or choose another -o."
        ) from None
    except OSError as error:
        raise BadInputError(f"Cannot write in {folder}: {error.strerror}.", CHOOSE_ANOTHER) from None
    try:
        check_folder(folder, resume)  # Check again, now that no one else can change the answer.
        for name in (CONFIG, STATE, METRICS, CURVE, BEST):
            for leftover in folder.glob(f".{name}.*.tmp"):  # From a process killed while it wrote.
                leftover.unlink()
        yield
    finally:
        lock.release()


def save_state(folder: Path, state: dict[str, Any]) -> None:
    import torch

    content = io.BytesIO()
    torch.save({"format": STATE_FORMAT, "version": STATE_VERSION, **state}, content)
    write_atomically(folder / STATE, content.getvalue())


def load_state(folder: Path) -> dict[str, Any] | None:
    """Return None if the run was stopped before its first save."""
    import torch

    path = folder / STATE
    if not path.exists() and not any((folder / name).exists() for name in (BEST, METRICS)):
        return None
    read_head(path)
    remedy = f"Restore it from a copy, or start again in another folder with --config {folder / CONFIG}."
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive raises many types.
        raise BadInputError(f"{path} is damaged: {first_line(error, 100)}", remedy) from error
    if not isinstance(state, dict) or state.get("format") != STATE_FORMAT:
        raise BadInputError(f"{path} is not the state of a run.", remedy)
    if state.get("version") != STATE_VERSION:
        raise BadInputError(f"{path} has version {state.get('version')}.", "Upgrade qship to resume it.")
    return state


def write_metrics(folder: Path, history: list[Metrics]) -> None:
    lines = (json.dumps({"version": METRICS_VERSION, **row}) + "\n" for row in history)
    write_atomically(folder / METRICS, "".join(lines))
