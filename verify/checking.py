"""The whole of `verify`: choose the files, inputs and runtimes, run them, and explain what failed."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qship import BadInputError
from qship.formats.hub import is_hub_model
from qship.formats.kinds import path_beside
from qship.formats.model_file import ModelFile
from qship.formats.signature import dimensions_of
from qship.processes.workers import Worker, WorkerError, Workers
from qship.results import FileInfo, Report
from qship.runtimes import choose_runtimes
from qship.settings.declaring import as_flags, comma_list
from qship.settings.judging import CheckSettings
from qship.settings.paths import named_paths
from qship.storage.outputs import saved_inputs, write_output
from qship.terminal.command import command_line
from qship.terminal.console import warn
from verify.builtin import home_of
from verify.completing import completed
from verify.diagnose import diagnose
from verify.evidence import Demand, Evidence
from verify.illustrating import illustrate
from verify.opening import open_evidence
from verify.recorded import as_exported
from verify.session import run_trials
from verify.source import LiveModule, Model, start_torch
from verify.tolerance import TOLERANCES
from verify.trial import Trial

USUAL_SAMPLES = 512


def check_files(
    model: Model,
    paths: Sequence[Path | ModelFile],
    plan: CheckSettings,
    workers: Workers,
    save_worst: bool = False,
) -> Report:
    named = comma_list(plan.runtimes) if isinstance(plan.runtimes, str) else plan.runtimes
    runtimes = choose_runtimes(named)
    if plan.browser != "chromium" and not any(runtime.in_browser for runtime in runtimes):
        raise BadInputError(f"No chosen runtime runs in {plan.browser}.", "Add --runtimes litert-js, or all.")
    with ExitStack() as closing:
        start_torch(model, workers)
        files = [
            ModelFile.read(x) if isinstance(x, Path) else x
            for x in dict.fromkeys(paths or _files_beside(model))
        ]
        plan = as_exported(model, plan, files)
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
        precision = max((file.precision for file in files), key=lambda name: TOLERANCES[name].atol)
        ports = max(
            (file.contract.inputs for file in files),
            key=lambda ports: (
                bool(dimensions_of([x.stored for x in ports])),
                any(x.checked or x.normalisation for x in ports),
            ),
        )
        states = max((file.contract.real_states for file in files), key=len)
        demand = Demand(precision, USUAL_SAMPLES, plan.boards, ports=ports, states=states)
        settings = completed(model, plan, workers, ports)
        reference, evidence = open_evidence(model, settings, workers, demand)
        closing.callback(reference.close)
        trials = [Trial(reference, file, runtime, plan.timeout, plan.browser) for file, runtime in pairs]
        for trial in trials:
            closing.callback(trial.close)
        outcome = run_trials(reference, trials, evidence, plan)
        for trial in trials:
            illustrate(trial, settings.normalisation())
        for file in files:
            failed = [trial for trial in trials if trial.file is file and trial.result.status == "fail"]
            _explain(failed, evidence, model, plan, save_worst)
        warnings = outcome.warnings
        return Report(
            _file_info(model) if isinstance(model, Path) else FileInfo(reference.name, None, None),
            f"{reference.engine} {reference.ask('version')}",
            evidence.description,
            [_file_info(file.path) for file in files],
            [trial.result for trial in trials],
            _exit_status(trials, named) or int(plan.strict and bool(warnings)),
            outcome.coverage,
            warnings,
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


def _explain(
    failed: list[Trial], evidence: Evidence, model: Path | LiveModule, plan: CheckSettings, save_worst: bool
) -> None:
    """Diagnose each file once, since its runtimes nearly always fail for one reason."""
    for trial in failed:
        if diagnosis := diagnose(trial, evidence):
            trial.result.diagnosis = diagnosis
            if trial.blamed and not trial.blamed.family.is_main:
                diagnosis.findings.append(evidence.advice)
            if save_worst and isinstance(model, Path) and trial.blamed and trial.blamed.worst:
                diagnosis.replay = _save_worst(trial, model, plan)
            return


def _save_worst(trial: Trial, model: Path, plan: CheckSettings) -> str | None:
    assert trial.blamed
    path, content = _worst_path(trial.file), io.BytesIO()
    specs = trial.reference.signature.inputs
    arrays: dict[str, Any] = {
        spec.name: x[:, 0] if spec.shape[:1] == (1,) else x
        for spec, x in zip(specs, trial.blamed.worst, strict=True)
    }
    np.savez(content, **arrays)
    try:
        if not (isinstance(plan.inputs, Path) and plan.inputs.resolve() == path.resolve()):  # As in a replay.
            write_output(path, content.getvalue(), saved_inputs(arrays), named_paths(plan))
    except BadInputError as error:
        warn(f"The worst input was not saved. {error.cause}")
        return None
    flags = as_flags(replace(plan, inputs=path, input_ranges=(), states=(), runtimes=(), boards=None))
    return command_line("verify", model, trial.file.path, "--runtimes", trial.runtime.name, *flags)


def _worst_path(file: ModelFile) -> Path:
    """Generated code lies in a folder that gets published, so the user's samples go beside that."""
    name, folder = f"{file.path.name}.worst.npz", file.path.parent
    if file.kind in ("onnx", "tflite") and file.path.suffix != ".c":
        return folder / name
    if folder.name in ("", ".."):
        folder = folder.resolve()
    return folder.parent / f"{folder.name}-{name}"


def _file_info(path: Path) -> FileInfo:
    if is_hub_model(path):
        return FileInfo(str(path), None, None)
    with path.open("rb") as file:
        return FileInfo(str(path), hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


def _exit_status(trials: list[Trial], named: Sequence[str]) -> int:
    if any(trial.result.status == "fail" for trial in trials):
        return 1
    checked = {trial.file for trial in trials if trial.result.status == "pass"}
    skipped = [trial for trial in trials if trial.result.status == "unavailable"]
    return 3 if any(trial.runtime.name in named or trial.file not in checked for trial in skipped) else 0
