"""The `verify` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from qship.command import natural_int, non_negative_float, positive_int, run_command, share
from qship.files import check_report_path, check_reports_differ, write_atomically
from qship.loading.source import add_model_flags, comma_list, model_options, model_path
from qship.runtimes import RUNTIMES


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog,
        description="Check .onnx and .tflite files against the model that they came from.",
        epilog="Exit status: 0 all pass; 1 a check failed; 2 bad input; 3 a named runtime is unavailable.",
    )
    parser.set_defaults(handler=_verify)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a checkpoint, an .onnx file, or `pretrained`")
    add("files", metavar="FILE", nargs="*", type=Path, help="default: the exported files beside MODEL")
    add(
        "--runtimes",
        type=comma_list,
        default=[],
        metavar="A,B|all",
        help=f"default: the first three of {', '.join(RUNTIMES)}",
    )
    add("--boards", type=positive_int, metavar="N", help="how many samples (default: 512, fewer if large)")
    add(
        "--timeout",
        type=positive_int,
        default=120,
        metavar="S",
        help="when a runtime counts as hung (default: 120)",
    )
    add_parity_flags(parser)
    for name, what in (("json", "JSON"), ("junit", "JUnit XML"), ("html", "one HTML page")):
        add(f"--{name}", type=Path, metavar="FILE", help=f"write the report as {what}")
    add_model_flags(parser)
    return run_command(parser, argv, intermixed=True)


def add_parity_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the parity check").add_argument
    add("--inputs", type=Path, metavar="FILE.npz", help="your own samples, one array per input")
    add("--seed", type=natural_int, default=0, metavar="N", help="of the generated samples")
    add("--atol", type=non_negative_float, metavar="X", help="absolute tolerance (default: by precision)")
    add("--rtol", type=non_negative_float, metavar="X", help="relative tolerance (default: by precision)")
    add("--min-agreement", type=share, metavar="0.95", help="the share of decisions that must stay the same")


def _verify(args: argparse.Namespace) -> int:
    from verify._check import Plan, check_files
    from verify.reports.data import as_json, as_junit
    from verify.reports.page import as_html
    from verify.reports.terminal import print_report
    from verify.tolerance import Limits

    model = model_path(args.model)
    writers = {"json": as_json, "junit": as_junit, "html": as_html}
    paths = {kind: path for kind in writers if (path := getattr(args, kind))}
    check_reports_differ(paths)
    for kind, path in paths.items():
        check_report_path(f"--{kind}", path, filter(None, (model, *args.files, args.inputs)))
    limits = Limits(args.atol, args.rtol, args.min_agreement)
    plan = Plan(args.runtimes, args.boards, args.seed, args.inputs, limits, args.timeout, save_worst=True)
    report = check_files(model, args.files, model_options(args), plan)
    for kind, path in paths.items():
        write_atomically(path, writers[kind](report))
    print_report(report)
    return report.status
