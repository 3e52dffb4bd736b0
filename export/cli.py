"""The `export` command."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from export.backends import TARGETS, Target
from export.destination import destination
from export.job import build
from export.project.entries import PROJECT
from qship import BadInputError, QshipError
from qship.processes.workers import Workers
from qship.settings.declaring import add_flags, taken_from
from qship.settings.reading import ModelOptions
from qship.terminal.command import report_error, run_command
from verify.builtin import model_path


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog,
        description="Export a PyTorch, ONNX or Hugging Face model. Only a file that passes a parity check "
        "is written.",
        epilog="Exit status: 0 done; 1 a check failed; 2 bad input; 3 something is not installed.",
    )
    commands = parser.add_subparsers(required=True, dest="target", metavar="COMMAND")
    for target in TARGETS.values():
        description = f"{target.about[0].upper()}{target.about[1:]}."
        _add_export_flags(
            commands.add_parser(target.name, help=target.about, description=description), target
        )
    inspect = commands.add_parser("inspect", help="show what a model or an exported file holds")
    inspect.set_defaults(handler=_inspect)
    inspect.add_argument(
        "file", metavar="FILE", nargs="?", help="a MODEL as for `export`, a .tflite file or a compiled folder"
    )
    inspect.add_argument(
        "--json", nargs="?", const="-", metavar="FILE", help="write JSON (default: to standard output)"
    )
    inspect.add_argument("--netron", action="store_true", help="open the graph in Netron")
    inspect.add_argument("--profile", action="store_true", help="measure each layer, as standalone C")
    inspect.add_argument("--cpu", metavar="NAME", help="the processor for --profile (default: native)")
    add_flags(inspect, ModelOptions)
    return run_command(parser, argv)


def _add_export_flags(parser: argparse.ArgumentParser, target: Target) -> None:
    parser.set_defaults(handler=_export)
    add = parser.add_argument
    add(
        "models",
        metavar="MODEL",
        nargs="+",
        help=f"a checkpoint, an {'.onnx or .tflite' if target.is_folder else '.onnx'} file, "
        "hf:OWNER/NAME[@REVISION], a saved Hugging Face folder, or `pretrained`",
    )
    add(
        "-o",
        "--output",
        metavar="DIR" if target.is_folder else "FILE",
        help="default: beside MODEL; a folder for several",
    )
    add("--save", nargs="?", const="", metavar="NAME", help=f"add this export to {PROJECT}")
    add_flags(parser, target.settings)


def _export(args: argparse.Namespace) -> int:
    target = TARGETS[args.target]
    settings = taken_from(args, target.settings)
    models = list(dict.fromkeys(map(model_path, args.models)))
    output = Path(args.output) if args.output else None
    several = len(models) > 1
    if several and output and output.suffix in (".tflite", ".onnx"):
        raise BadInputError(f"{len(models)} models cannot share the file {output}.", "Give -o a folder.")
    into_folder = several or (not target.is_folder and (args.output or "").endswith(("/", os.sep)))
    outputs = [destination(target, model, output, into_folder) for model in models]
    for path in outputs:
        if outputs.count(path) > 1 or (several and path in models):
            raise BadInputError(f"Two models would use the name {path}.", "Export them in separate calls.")
    if several and args.save:
        raise BadInputError(
            f"{len(models)} models cannot share the name {args.save}.", "Give --save no name."
        )
    statuses = []
    with Workers() as workers:
        for model, path in zip(models, outputs, strict=True):
            try:
                if args.save is None:
                    print(build(target, model, path, settings, workers).exported.summary, flush=True)
                    continue
                from export.project.saving import Saving

                saving = Saving(args.save, target, model, path, settings)
                built = build(target, model, path, settings, workers, saving.outdated)
                print(built.exported.summary, flush=True)
                print(saving.save(built))
            except QshipError as error:
                if not several:
                    raise
                named = error.cause if str(model) in error.cause else f"{model}: {error.cause}"
                statuses.append(report_error(type(error)(named, error.remedy)))
    return max(statuses, default=0)


def _inspect(args: argparse.Namespace) -> None:
    from export.inspect import show_file

    file, report = (args.json, "-") if args.file is None else (args.file, args.json)  # `--json FILE` alone.
    if file in (None, "-"):
        raise BadInputError("There is no file to inspect.", "Give a checkpoint, an .onnx or a .tflite file.")
    show_file(model_path(file), taken_from(args, ModelOptions), report, args.netron, args.profile, args.cpu)
