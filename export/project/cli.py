"""The `build` and `check` commands."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from export.job import build
from export.project.entries import PROJECT, Entry, find_project, read_entries
from export.project.lock import Lock
from qship import QshipError
from qship.processes.workers import Workers
from qship.storage.outputs import REPORT, check_reports, write_output
from qship.terminal.command import report_error, run_command
from verify.source import start_torch

_ABOUT = {
    "build": f"Export the models that {PROJECT} lists.",
    "check": f"Check the outputs that {PROJECT} lists against their checkpoints and budgets.",
}
_REPORTS = {"json": "JSON", "junit": "JUnit XML", "html": "one HTML page", "markdown": "a Markdown table"}


def main(argv: Sequence[str], prog: str) -> int:
    command = prog.split()[-1]
    parser = argparse.ArgumentParser(
        prog,
        description=_ABOUT[command],
        epilog="Exit status: 0 all pass; 1 a check failed; 2 bad input; 3 something is not installed.",
    )
    parser.set_defaults(handler=_build if command == "build" else _check)
    add = parser.add_argument
    add("names", metavar="NAME", nargs="*", help="default: all models")
    add("--project", type=Path, metavar="FILE", help=f"default: the nearest {PROJECT}")
    add("--strict", action="store_true", help="exit with status 1 on a warning")
    if command == "check":
        for name, what in _REPORTS.items():
            add(f"--{name}", type=Path, metavar="FILE", help=f"write the report as {what}")
    return run_command(parser, argv, intermixed=True)


@contextlib.contextmanager
def _opened(project: Path, entries: list[Entry]) -> Iterator[tuple[Lock, Workers]]:
    """All models share one start of PyTorch and of each runtime."""
    with contextlib.chdir(project.parent), Workers() as workers:
        for entry in entries:
            with contextlib.suppress(QshipError):  # It is reported when its turn comes.
                start_torch(entry.model, workers)
        yield Lock(Path(project.name)), workers


def _build(args: argparse.Namespace) -> int:
    project = find_project(args.project)
    entries, statuses = read_entries(project, args.names), []
    with _opened(project, entries) as (lock, workers):
        from export.project.checking import worst_status

        for entry in entries:
            settings = replace(entry.settings, strict=args.strict or entry.settings.strict)
            try:
                built = build(
                    entry.target, lock.pinned(entry), entry.output, settings, workers, lock.files_built(entry)
                )
                lock.record(entry, built)
                print(built.exported.summary, flush=True)
            except QshipError as error:
                statuses.append(report_error(type(error)(f"{entry.name}: {error.cause}", error.remedy)))
    print(f"Built {len(entries) - len(statuses)} of {len(entries)} models.")
    return worst_status(statuses)


def _check(args: argparse.Namespace) -> int:
    project = find_project(args.project)
    entries = read_entries(project, args.names)
    paths = {kind: path for kind in _REPORTS if (path := getattr(args, kind))}
    own = [project.parent / path for entry in entries for path in (entry.model, entry.output)]
    check_reports(paths, [project, project.with_suffix(".lock"), *own])
    with _opened(project, entries) as (lock, workers):
        from export.project import reports
        from export.project.checking import check_entry, worst_status

        models = [check_entry(entry, lock, workers, args.strict) for entry in entries]
    writers = {
        "json": reports.as_json,
        "junit": reports.as_junit,
        "html": reports.as_html,
        "markdown": reports.as_markdown,
    }
    for kind, path in paths.items():
        write_output(path, writers[kind](models), REPORT)
    reports.print_checked(models)
    return worst_status([checked.status for checked in models])
