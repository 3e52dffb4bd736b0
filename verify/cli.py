"""The `verify` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from qship.processes.workers import Workers
from qship.settings.declaring import add_flags, taken_from
from qship.settings.judging import CheckSettings
from qship.settings.paths import named_paths
from qship.storage.outputs import REPORT, check_reports, write_output
from qship.terminal.command import run_command
from verify.builtin import model_path
from verify.source import start_torch


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog,
        description="Check exported files and compiled folders against the model that they came from.",
        epilog="Exit status: 0 all pass; 1 a check failed; 2 bad input; 3 a named runtime is unavailable.",
    )
    parser.set_defaults(handler=_verify)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a MODEL as for `export`, or a .tflite file")
    add("files", metavar="FILE", nargs="*", type=Path, help="default: the exported files beside MODEL")
    for name, what in (("json", "JSON"), ("junit", "JUnit XML"), ("html", "one HTML page")):
        add(f"--{name}", type=Path, metavar="FILE", help=f"write the report as {what}")
    add_flags(parser, CheckSettings)
    return run_command(parser, argv, intermixed=True)


def _verify(args: argparse.Namespace) -> int:
    model, settings = model_path(args.model), taken_from(args, CheckSettings)
    paths = {kind: path for kind in ("json", "junit", "html") if (path := getattr(args, kind))}
    check_reports(paths, [model, *args.files, *named_paths(settings)])
    with Workers() as workers:
        start_torch(model, workers)

        from verify.checking import check_files
        from verify.reports.data import as_json, as_junit
        from verify.reports.page import as_html
        from verify.reports.terminal import print_report

        report = check_files(model, args.files, settings, workers, save_worst=True)
    writers = {"json": as_json, "junit": as_junit, "html": as_html}
    for kind, path in paths.items():
        write_output(path, writers[kind](report), REPORT)
    print_report(report)
    return report.status
