"""The `export` command."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from export._job import destination, run_export
from export._settings import CHOICES, Batch, Settings
from qship import BadInputError, QshipError
from qship.command import byte_size, positive_int, report_error, run_command
from qship.loading.source import add_model_flags, model_options, model_path
from qship.workers import Workers
from verify.cli import add_parity_flags

_TARGETS = {
    "tflite": "write a checked TFLite file",
    "onnx": "write a checked, self-contained ONNX file",
    "c": "write C sources for TensorFlow Lite Micro",
}


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog,
        description="Export a PyTorch checkpoint. A file is written only once it has passed a parity check.",
        epilog="Exit status: 0 done; 1 a check failed; 2 bad input; 3 something is not installed.",
    )
    commands = parser.add_subparsers(required=True, dest="target", metavar="COMMAND")
    for target, what in _TARGETS.items():
        _add_export_flags(
            commands.add_parser(target, help=what, description=f"{what[0].upper()}{what[1:]}."), target
        )
    inspect = commands.add_parser("inspect", help="show what a checkpoint, .onnx or .tflite file holds")
    inspect.set_defaults(handler=_inspect)
    inspect.add_argument(
        "file", metavar="FILE", nargs="?", help="a checkpoint, an .onnx or .tflite file, or `pretrained`"
    )
    inspect.add_argument(
        "--json", nargs="?", const="-", metavar="FILE", help="write JSON (default: to standard output)"
    )
    inspect.add_argument("--netron", action="store_true", help="open the graph in Netron")
    add_model_flags(inspect)
    return run_command(parser, argv)


def _add_export_flags(parser: argparse.ArgumentParser, target: str) -> None:
    parser.set_defaults(handler=_export)
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help="a checkpoint, an .onnx file, or `pretrained`")
    add(
        "-o",
        "--output",
        metavar="DIR" if target == "c" else "FILE",
        help="default: beside MODEL; a folder for several",
    )
    if target != "onnx":
        add("--precision", choices=CHOICES["precision"], default="fp32", help="default: fp32")
        add(
            "--group-conv",
            choices=CHOICES["group_conv"],
            default="rewrite",
            help="native is quicker; old runtimes refuse it",
        )
        add(
            "--converter",
            choices=CHOICES["converter"],
            default="builtin",
            help="tinynn: Alibaba's TinyNeuralNetwork",
        )
    add("--batch", type=_batch, metavar="N|dynamic", help=f"default: {'dynamic' if target == 'onnx' else 1}")
    add("--max-size", type=byte_size, metavar="500K", help="fail if the file is larger")
    add(
        "--exporter",
        choices=CHOICES["exporter"],
        default="auto",
        help="PyTorch's ONNX exporter (default: each in turn)",
    )
    add("--no-verify", dest="verify", action="store_false", help="skip the parity check")
    add_parity_flags(parser)
    add_model_flags(parser)


def _batch(text: str) -> Batch:
    return "dynamic" if text == "dynamic" else positive_int(text)


def _export(args: argparse.Namespace) -> int:
    settings = Settings(
        **{field.name: getattr(args, field.name) for field in fields(Settings) if field.name in args}
    )
    models, output = (
        list(dict.fromkeys(map(model_path, args.models))),
        Path(args.output) if args.output else None,
    )
    several = len(models) > 1
    if several and output and output.suffix in (".tflite", ".onnx"):
        raise BadInputError(f"{len(models)} models cannot share the file {output}.", "Give -o a folder.")
    into_folder = several or (args.target != "c" and (args.output or "").endswith(("/", os.sep)))
    outputs = [destination(args.target, model, output, into_folder) for model in models]
    for path in outputs:
        if outputs.count(path) > 1 or (several and path in models):
            raise BadInputError(f"Two models would use the name {path}.", "Export them in separate calls.")
    statuses = []
    with Workers() as workers:
        for model, path in zip(models, outputs, strict=True):
            try:
                print(
                    run_export(args.target, model, path, model_options(args), settings, workers).summary,
                    flush=True,
                )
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
    show_file(model_path(file), model_options(args), report, args.netron)
