"""`qship check` for one model: is its output there, fresh, within its budgets, and right?"""

from dataclasses import dataclass, field, replace
from pathlib import Path

from export.backends.c.backend import StandaloneC
from export.backends.interface import Backend
from export.job import per_sample
from export.project.entries import Entry
from export.project.lock import Lock
from qship import QshipError
from qship.formats.kinds import file_kind
from qship.formats.labels import read_labels
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers
from qship.results import Report
from qship.settings.declaring import taken_from
from qship.settings.exporting import GraphSettings
from qship.settings.judging import CheckSettings
from qship.settings.precision import PRESETS
from qship.terminal.command import command_line
from verify.checking import check_files

_MOST_CHANGES = 5


@dataclass
class Checked:
    """These fields are its JSON."""

    name: str
    output: str
    status: int = 0  # As an exit status.
    problems: list[str] = field(default_factory=list)  # Those that the report does not hold.
    size: int | None = None
    max_size: int | None = None
    ram: int | None = None
    max_ram: int | None = None
    report: Report | None = None
    emulated: str | None = None  # The runtime that has repeated the self-test's samples.

    def fail(self, problem: str, status: int = 1) -> None:
        self.problems.append(problem)
        self.status = worst_status([self.status, status])


def worst_status(statuses: list[int]) -> int:
    """A failed check matters most: whatever else is mended, that one stays."""
    return 1 if 1 in statuses else min(filter(None, statuses), default=0)


def check_entry(entry: Entry, lock: Lock, workers: Workers, strict: bool) -> Checked:
    settings = entry.settings
    checked = Checked(
        entry.name, str(entry.output), max_size=settings.max_size, max_ram=getattr(settings, "max_ram", None)
    )
    rebuild = f"Run: {command_line('build', entry.name)}"
    if not entry.output.exists():
        checked.fail(f"{entry.output} is missing. {rebuild}")
        return checked
    try:
        file_kind(entry.model)
        backend = entry.target.backend(settings)
        changes = lock.changes_since_build(entry)
        main = entry.main_file if entry.main_file.exists() else entry.output
        if changes:
            more = f"; and {len(changes) - _MOST_CHANGES} more" if len(changes) > _MOST_CHANGES else ""
            checked.fail(f"{entry.output} is stale: {'; '.join(changes[:_MOST_CHANGES])}{more}. {rebuild}")
            if not entry.main_file.exists():
                return checked
        if file := _reopen(backend, main, checked, rebuild):
            if not changes and (changes := _other_precision(file, entry) + _other_labels(file, entry)):
                checked.fail(f"{entry.output} is stale: {'; '.join(changes)}. {rebuild}")
            _hold_to_budgets(backend, file, main, checked)
            plan = replace(
                taken_from(per_sample(settings), CheckSettings),
                runtimes=_runtimes(entry, backend),
                strict=strict or settings.strict,
            )
            checked.report = check_files(lock.pinned(entry), [file], plan, workers)
            if any(result.status == "fail" for result in checked.report.results) and not changes:
                checked.fail(f"{entry.output} is stale or wrong: it differs from {entry.model}. {rebuild}")
            checked.status = worst_status([checked.status, checked.report.status])
            if isinstance(backend, StandaloneC) and not checked.status:
                checked.emulated = backend.emulate_again(file, entry.output, workers)
    except QshipError as error:
        checked.fail(str(error), error.status)
    return checked


def _runtimes(entry: Entry, backend: Backend) -> tuple[str, ...]:
    """Only the gate's own runtime builds the kernels that `cpu` asks for."""
    if getattr(entry.settings, "cpu", "generic") != "generic":
        return (*entry.runtimes, *backend.runtimes)
    return entry.runtimes or backend.runtimes


def _reopen(backend: Backend, output: Path, checked: Checked, rebuild: str) -> ModelFile | None:
    try:
        file = backend.reopen(output)
    except QshipError as error:
        checked.fail(f"{error.cause} {rebuild}")
        return None
    if file.kind != backend.kind:
        checked.fail(f"{output} is stale: it holds a {file.kind} model. {rebuild}")
        return None
    return file


def _other_precision(file: ModelFile, entry: Entry) -> list[str]:
    """In fp32 a model keeps the precision that it came with."""
    if getattr(entry.settings, "precision", "") == "auto":
        return []
    wanted = entry.settings.file_precision
    is_stale = file.precision != wanted and (
        PRESETS[wanted].is_rounded or PRESETS[file.precision].is_weight_only
    )
    return (
        [f"it is {file.precision}, not {wanted}"] if is_stale and file_kind(entry.model) != "tflite" else []
    )


def _other_labels(file: ModelFile, entry: Entry) -> list[str]:
    """For an output that the lock does not know, or knows from version 1."""
    if not isinstance(entry.settings, GraphSettings) or not entry.settings.labels:
        return []
    held = [label for port in file.contract.outputs for label in port.labels if label]
    is_fresh = held == list(filter(None, read_labels(entry.settings.labels)))
    return [] if is_fresh else [f"its labels are not those of {entry.settings.labels}"]


def _hold_to_budgets(backend: Backend, file: ModelFile, output: Path, checked: Checked) -> None:
    checked.size, checked.ram = backend.size(file), backend.ram(file, output)
    for key, used, most in (
        ("max_size", checked.size, checked.max_size),
        ("max_ram", checked.ram, checked.max_ram),
    ):
        if used and most and used > most:
            checked.fail(f"{output} takes {used:,} bytes, over its {key} of {most:,}.")
