"""The whole of `verify`: choose the files, inputs and runtimes, run them, and explain what failed."""

import hashlib
import io
import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qship import BadInputError
from qship.console import progress_bar, warn
from qship.files import write_atomically
from qship.formats.kinds import path_beside
from qship.formats.model_file import ModelFile
from qship.results import FileInfo, Report
from qship.runtimes import choose_runtimes
from qship.settings.declaring import as_flags, comma_list, taken_from
from qship.settings.judging import CheckSettings
from qship.settings.reading import ModelOptions
from qship.workers import Worker, WorkerError, Workers
from verify.builtin import home_of
from verify.diagnose import diagnose
from verify.reference import Reference, open_reference
from verify.samples import GivenInputs, Samples, generated_samples, given_samples, usual_count
from verify.session import Trial, run_trials
from verify.source import LiveModule, Model, start_torch

USUAL_BOARDS = 512


def check_files(
    model: Model, paths: Sequence[Path], plan: CheckSettings, workers: Workers, save_worst: bool = False
) -> Report:
    named = comma_list(plan.runtimes) if isinstance(plan.runtimes, str) else plan.runtimes
    runtimes, options = choose_runtimes(named), taken_from(plan, ModelOptions)
    with ExitStack() as closing:
        start_torch(model, workers)
        given = None if plan.inputs is None else GivenInputs.read(plan.inputs)
        files = [ModelFile.read(path) for path in dict.fromkeys(paths or _files_beside(model))]
        pairs = [(file, runtime) for file in files for runtime in runtimes if runtime.kind == file.kind]
        if not paths:
            files = [file for file in files if any(file is paired for paired, _ in pairs)]
        for runtime in runtimes:
            if runtime.name in named and not any(runtime is paired for _, paired in pairs):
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
        trials = [Trial(reference, file, runtime, plan.timeout, plan.browser) for file, runtime in pairs]
        with progress_bar() as progress:
            task = progress.add_task("Comparing", total=samples.count)
            run_trials(reference, trials, samples, plan, lambda count: progress.advance(task, count))
        for file in files:
            failed = [trial for trial in trials if trial.file is file and trial.result.status == "fail"]
            _explain(failed, samples, model, plan, save_worst)
        return Report(
            _file_info(model) if isinstance(model, Path) else FileInfo(reference.name, None, None),
            f"{reference.engine} {reference.ask('version')}",
            samples.description,
            [_file_info(file.path) for file in files],
            [trial.result for trial in trials],
            _exit_status(trials, named),
        )


def _close_browser(worker: Worker) -> None:
    """A browser that is only killed leaves its profile behind."""
    from qship.runtimes.pages import shut_down

    with suppress(WorkerError):
        worker.create(shut_down).created.result(10)


def _files_beside(model: Path | LiveModule) -> list[Path]:
    if not isinstance(model, Path):
        raise BadInputError("There is no file to check.", "Give the exported files.")
    candidates = [
        path for suffix in (".onnx", ".tflite") if (path := path_beside(home_of(model), suffix)) != model
    ]
    if found := [path for path in candidates if path.exists()]:
        return found
    raise BadInputError(
        f"There is no {' or '.join(map(str, candidates))} to check.", "Export one, or name the file."
    )


def _choose_samples(reference: Reference, given: GivenInputs | None, plan: CheckSettings) -> Samples:
    if given:
        stacks = [stack[: plan.boards] for stack in given.stacked_for(reference.signature.inputs)]
        return given_samples(reference, stacks, given.name)
    return generated_samples(reference, plan.boards or usual_count(reference, USUAL_BOARDS), plan.seed)


def _explain(
    failed: list[Trial], samples: Samples, model: Path | LiveModule, plan: CheckSettings, save_worst: bool
) -> None:
    """One diagnosis per file: its runtimes nearly always fail for one reason."""
    for trial in failed:
        if diagnosis := diagnose(trial, next(samples.chunks())):
            trial.result.diagnosis = diagnosis
            if save_worst and isinstance(model, Path) and trial.comparison and trial.comparison.worst:
                diagnosis.replay = _save_worst(trial, model, plan)
            return


def _save_worst(trial: Trial, model: Path, plan: CheckSettings) -> str | None:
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
    words += as_flags(replace(plan, inputs=path, runtimes=(), boards=None))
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
