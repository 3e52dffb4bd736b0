"""`qship web build|serve`."""

import argparse
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

from model.pretrained import PRETRAINED, model_path
from qship import BadInputError
from qship.formats.kinds import file_kind
from qship.settings.declaring import add_flags, taken_from
from qship.settings.precision import Precision
from qship.settings.reading import ModelOptions
from qship.terminal.command import command_line, natural_int, run_command
from qship.terminal.console import note
from web_demo.engine import Choice, EnginePlan
from web_demo.folder import check_destination, write_site
from web_demo.server import SiteServer
from web_demo.site import file_names, site_files


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(prog=prog, description="Play Connect 4 against a model in the browser.")
    commands = parser.add_subparsers(required=True, metavar="{build,serve}")

    build = commands.add_parser("build", help="write a folder for any static host")
    build.add_argument(
        "-o", "--output", type=Path, default=Path("site"), metavar="DIR", help="(default: site)"
    )
    _add_site_flags(build, "a checkpoint, an .onnx or .tflite file, or `pretrained` (the default)")
    build.set_defaults(handler=_build)

    serve = commands.add_parser("serve", help="open a game on this computer")
    serve.add_argument("--port", type=_port, default=8000, help="(default: 8000; 0 picks a free one)")
    serve.add_argument("--host", default="127.0.0.1", help="(default: 127.0.0.1, this computer only)")
    serve.add_argument("--no-open", action="store_true", help="do not open a browser")
    _add_site_flags(
        serve, "a checkpoint, an .onnx or .tflite file, a built folder, or `pretrained` (the default)"
    )
    serve.set_defaults(handler=_serve)
    return run_command(parser, argv)


def _add_site_flags(parser: argparse.ArgumentParser, model_help: str) -> None:
    parser.add_argument("model", nargs="?", default=PRETRAINED, metavar="MODEL", help=model_help)
    parser.add_argument(
        "--precision", choices=get_args(Precision), help="what to export MODEL as (default: fp32)"
    )
    parser.add_argument(
        "--engine",
        choices=get_args(Choice),
        help="what runs MODEL (default: auto, which is compiled where it can be, and else LiteRT.js)",
    )
    parser.add_argument("--cdn", action="store_true", help="load LiteRT.js from jsDelivr; needs no npm")
    add_flags(parser, ModelOptions)


def _port(text: str) -> int:
    if (port := natural_int(text)) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port from 0 to 65535")
    return port


def _build(args: argparse.Namespace) -> None:
    summary = _build_into(args.output, args)
    print(f"Wrote {args.output}: {summary}")
    note(f"Upload the folder to any static host, or try it with: {command_line('web', 'serve', args.output)}")


def _build_into(folder: Path, args: argparse.Namespace) -> str:
    path = model_path(args.model)
    file_kind(path)  # Everything that can fail quickly does so before the export.
    plan = EnginePlan(args.engine or "auto", cdn=args.cdn)
    check_destination(folder, file_names(plan.litert), [path])

    from web_demo.opponent import load_opponent

    opponent = load_opponent(path, taken_from(args, ModelOptions), args.precision)
    opponent, engines = plan.engines_for(opponent)
    files = site_files(opponent, engines)
    write_site(folder, files)
    return (
        f"{len(files)} files, {sum(map(len, files.values())) / 1e6:.1f} MB. It plays {opponent.name} "
        f"({opponent.precision}, {len(opponent.content):,} bytes) on {engines.name}."
    )


def _serve(args: argparse.Namespace) -> None:
    folder = model_path(args.model)
    if folder.is_dir():
        _check_built_folder(folder, args)
    with SiteServer(args.host, args.port) as server, tempfile.TemporaryDirectory(prefix="qship-") as scratch:
        if not folder.is_dir():
            folder = Path(scratch)
            _build_into(folder, args)
        server.root = folder.resolve()
        with suppress(KeyboardInterrupt):
            print(f"Serving {server.url} (Ctrl-C stops it)", flush=True)
            if not args.no_open and _has_desktop():
                threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
            server.serve_forever()


def _check_built_folder(folder: Path, args: argparse.Namespace) -> None:
    if not (folder / "index.html").is_file():
        raise BadInputError(
            f"{folder} is a folder with no index.html.",
            f"Give a model, or a folder that `{command_line('web', 'build')}` wrote.",
        )
    if args.precision or args.engine or args.cdn or taken_from(args, ModelOptions) != ModelOptions():
        raise BadInputError(
            f"{folder} is already built, so flags that say how to build it would do nothing.",
            f"Leave them out, or give them to `{command_line('web', 'build')}`.",
        )


def _has_desktop() -> bool:
    """Without one, `webbrowser` would take over the terminal with a text browser."""
    has_display = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    return has_display or sys.platform in ("darwin", "win32")
