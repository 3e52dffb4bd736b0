"""The command line. Each handler imports what it needs, so that `--help` is instant."""

import argparse
import importlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from qship import BadInputError
from qship.settings.declaring import add_flags
from qship.settings.reading import ModelOptions
from qship.terminal.command import byte_size, natural_int, positive_int, run_command, share
from train.config import Config
from train.flags import add_config_flags, given_settings, read_settings, with_changes

PLAYER = "a checkpoint, .onnx or .tflite file, a run's folder, pretrained, random, greedy or searchN[:PLAYER]"
COMMANDS = {
    "eval": "Measure one player: its moves on solved positions, its mirror score and three matches.",
    "match": "Play A against B from all 343 three-move openings, with each colour.",
    "leaderboard": "Play a match between every pair of players, and rate them.",
    "play": "Play a game in the terminal, or replay a saved one.",
}


def main(argv: Sequence[str], prog: str) -> int:
    words = [word for word in argv if word != "--debug"]
    if words and words[0] in COMMANDS:
        command = words[0]
        parser = argparse.ArgumentParser(f"{prog} {command}", description=COMMANDS[command])
        PARSERS[command](parser)
        add = parser.add_argument
        add("--seed", type=natural_int, default=None if command == "play" else 0, help="breaks ties in moves")
        add_flags(parser, ModelOptions)
        at = list(argv).index(command)
        return run_command(parser, [*argv[:at], *argv[at + 1 :]], intermixed=True)
    return run_command(_training_parser(prog), argv)


def _training_parser(prog: str) -> argparse.ArgumentParser:
    others = "\n".join(f"  {name:13}{about}" for name, about in COMMANDS.items())
    usages = ("[-o DIR] [--minutes M] [--resume] [settings]", f"{'|'.join(COMMANDS)} ...")
    parser = argparse.ArgumentParser(
        prog,
        usage="\n       ".join(f"%(prog)s {usage}" for usage in usages),
        description=f"Train a Connect 4 network, into DIR/best.pth.\n\ncommands:\n{others}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="DIR", help="the run's folder (default: a new one in runs/)")
    add("--resume", action="store_true", help="continue the run in DIR, or the latest in runs/")
    add("--config", metavar="FILE.toml|pretrained", help="settings from a file; flags override it")
    add_config_flags(parser)
    parser.set_defaults(handler=_train)
    return parser


def _train(args: argparse.Namespace) -> None:
    from train.run_folder import CONFIG, check_folder, latest_folder, unused_folder

    settings = given_settings(args)
    if 0 in (args.minutes, args.steps) and not (args.minutes or args.steps):
        raise BadInputError("A run of 0 minutes or steps would learn nothing.", "Give a number above 0.")
    folder = args.output or (latest_folder() if args.resume else unused_folder())
    if args.resume or os.environ.get("RANK", "0") == "0":
        check_folder(folder, args.resume)
    config = Config(**(with_changes(read_settings(folder / CONFIG), settings) if args.resume else settings))

    from train.ranks import joined_ranks
    from train.training import train

    with joined_ranks(config.device) as ranks:
        train(config, folder, args.resume, ranks)


def _add_report_flags(parser: argparse.ArgumentParser, *formats: str) -> None:
    for name in formats:
        about = f"also write the results as {name.upper()}; without FILE, print that in place of the table"
        parser.add_argument(f"--{name}", type=Path, nargs="?", const=Path("-"), metavar="FILE", help=about)


def _eval_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=PLAYER)
    add(
        "--positions",
        type=Path,
        metavar="FILE.csv",
        help="solver-scored positions (default: the built-in 4,000)",
    )
    add("--mirror-share", type=share, default=0.2, metavar="X", help="share of foreign moves (default: 0.2)")
    add("--mirror-reference", default="greedy", metavar="PLAYER", help="who makes them (default: greedy)")
    _add_report_flags(parser, "json")
    parser.set_defaults(handler=_handler("evaluate", "eval_command"))


def _match_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=PLAYER)
    parser.add_argument("b", metavar="B", help="its opponent")
    _add_report_flags(parser, "json", "csv")
    parser.set_defaults(handler=_handler("contests", "match_command"))


def _leaderboard_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("players", nargs="+", metavar="PATH", help="players as for `match`, or folders of model files")
    add("--max-size", type=byte_size, metavar="500K", help="leave out larger files (500K is 500,000 bytes)")
    add("--games", type=positive_int, default=686, metavar="N", help="in each match (default: all 686)")
    _add_report_flags(parser, "json", "csv")
    parser.set_defaults(handler=_handler("contests", "leaderboard_command"))


def _play_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", default="pretrained", metavar="MODEL", help=f"{PLAYER} (default: pretrained)")
    add("--second", action="store_true", help="let MODEL move first")
    add("--name", default="you", help="your name in the record")
    add("-o", "--output", type=Path, metavar="FILE", help="where to save the game (default: game-N.txt)")
    add("--replay", type=Path, metavar="FILE", help="show a saved game move by move")
    parser.set_defaults(handler=_handler("play", "play_command"))


def _handler(module: str, function: str) -> Callable[[argparse.Namespace], int | None]:
    return lambda args: getattr(importlib.import_module(f"train.{module}"), function)(args)


PARSERS = {"eval": _eval_flags, "match": _match_flags, "leaderboard": _leaderboard_flags, "play": _play_flags}
