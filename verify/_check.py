"""The whole of `verify`: choose the files, inputs and runtimes, run them, and explain what failed."""

import hashlib
import io
import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from qship import BadInputError
from qship.console import progress_bar, warn
from qship.files import write_atomically
from qship.formats.model_file import ModelFile
from qship.loading.source import ModelOptions, file_kind, model_flags, path_beside
from qship.results import FileInfo, Report
from qship.runtimes import choose_runtimes
from qship.workers import Worker, WorkerError, Workers
from verify.diagnose import diagnose
from verify.reference import TORCH_HOST, LiveModule, Reference, open_reference
from verify.samples import GivenInputs, Inputs, Samples, generated_samples, given_samples, usual_count
from verify.session import TIMEOUT, Trial, run_trials
from verify.tolerance import Limits

USUAL_BOARDS = 512


@dataclass(frozen=True)
class Plan:
    runtimes: Sequence[str] = ()
    boards: int | None = None
    seed: int = 0
    inputs: Inputs | None = None
    limits: Limits = field(default_factory=Limits)
    timeout: float = TIMEOUT
    save_worst: bool = False


def check_files(model: Path | LiveModule, paths: Sequence[Path], options: ModelOptions, plan: Plan) -> Report:
    runtimes = choose_runtimes(plan.runtimes)
    with Workers() as workers, ExitStack() as closing:
        if isinstance(model, Path) and file_kind(model) == "checkpoint":
            workers.get(TORCH_HOST.partition(":")[0], quiet=False)  # The slowest to start.
        given = None if plan.inputs is None else GivenInputs.read(plan.inputs)
        files = [ModelFile.read(path) for path in dict.fromkeys(paths or _files_beside(model))]
        pairs = [(file, runtime) for file in files for runtime in runtimes if runtime.kind == file.kind]
        if not paths:
            files = [file for file in files if any(file is paired for paired, _ in pairs)]
        for runtime in runtimes:
            if runtime.name in plan.runtimes and not any(runtime is paired for _, paired in pairs):
                raise BadInputError(
                    f"{runtime.name} runs .{runtime.kind} files, and none is given.", "Add one."
                )
        for file in files:
            if not any(file is paired for paired, _ in pairs):
                raise BadInputError(
                    f"None of the chosen runtimes runs {file.path}.", "Add one to --runtimes."
                )
        started = {runtime: runtime.worker(workers) for _, runtime in pairs}
        if browser := next((worker for runtime, worker in started.items() if runtime.in_browser), None):
            closing.callback(_close_browser, browser)
        reference = open_reference(model, options, workers, given.specs if given else ())
        samples = _choose_samples(reference, given, plan)
        trials = [Trial(reference, file, runtime, plan.timeout) for file, runtime in pairs]
        with progress_bar() as progress:
            task = progress.add_task("Comparing", total=samples.count)
            run_trials(reference, trials, samples, plan.limits, lambda count: progress.advance(task, count))
        for file in files:
            failed = [trial for trial in trials if trial.file is file and trial.result.status == "fail"]
            _explain(failed, samples, model, options, plan)
        return Report(
            _file_info(model) if isinstance(model, Path) else FileInfo(reference.name, None, None),
            f"{reference.engine} {reference.ask('version')}",
            samples.description,
            [_file_info(file.path) for file in files],
            [trial.result for trial in trials],
            _exit_status(trials, plan.runtimes),
        )


def _close_browser(worker: Worker) -> None:
    """A browser that is only killed leaves its profile behind."""
    with suppress(WorkerError):
        worker.create("qship.runtimes.pages:shut_down").created.result(10)


def _files_beside(model: Path | LiveModule) -> list[Path]:
    if not isinstance(model, Path):
        raise BadInputError("There is no file to check.", "Give the exported files.")
    candidates = [path for suffix in (".onnx", ".tflite") if (path := path_beside(model, suffix)) != model]
    if found := [path for path in candidates if path.exists()]:
        return found
    raise BadInputError(
        f"There is no {' or '.join(map(str, candidates))} to check.", "Export one, or name the file."
    )


def _choose_samples(reference: Reference, given: GivenInputs | None, plan: Plan) -> Samples:
    if given:
        stacks = [stack[: plan.boards] for stack in given.stacked_for(reference.signature.inputs)]
        return given_samples(reference, stacks, given.name)
    return generated_samples(reference, plan.boards or usual_count(reference, USUAL_BOARDS), plan.seed)


def _explain(
    failed: list[Trial], samples: Samples, model: Path | LiveModule, options: ModelOptions, plan: Plan
) -> None:
    """One diagnosis per file: its runtimes nearly always fail for one reason."""
    for trial in failed:
        if diagnosis := diagnose(trial, next(samples.chunks())):
            trial.result.diagnosis = diagnosis
            if plan.save_worst and isinstance(model, Path) and trial.comparison and trial.comparison.worst:
                diagnosis.replay = _save_worst(trial, model, options, plan.limits)
            return


def _save_worst(trial: Trial, model: Path, options: ModelOptions, limits: Limits) -> str | None:
    assert trial.comparison
    path, content = trial.file.path.with_name(f"{trial.file.path.name}.worst.npz"), io.BytesIO()
    specs = trial.reference.signature.inputs
    arrays: dict[str, Any] = {
        s.name: np.concatenate(x) if s.shape else x
        for s, x in zip(specs, trial.comparison.worst, strict=True)
    }
    np.savez(content, **arrays)
    try:
        write_atomically(path, content.getvalue())
    except BadInputError as error:
        warn(f"The worst input was not saved. {error.cause}")
        return None
    words = ["qship", "verify", str(model), str(trial.file.path), "--runtimes", trial.runtime.name]
    words += ["--inputs", str(path), *model_flags(options)]
    for name, value in vars(limits).items():
        words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _file_info(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return FileInfo(str(path), hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


def _exit_status(trials: list[Trial], named: Sequence[str]) -> int:
    if any(trial.result.status == "fail" for trial in trials):
        return 1
    checked = {trial.file for trial in trials if trial.result.status == "pass"}
    skipped = [trial for trial in trials if trial.result.status == "unavailable"]
    return 3 if any(trial.runtime.name in named or trial.file not in checked for trial in skipped) else 0
