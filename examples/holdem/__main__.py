"""The command line: `python -m examples.holdem simulate|replay|train`."""

import argparse
import math
import re
import sys
from pathlib import Path

from examples.holdem import commands
from qship.terminal.command import run_command

PLAYER_KINDS = "nono, fish, random, rule, or a .pth or .tflite file for Nono"


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d*|[1-9]\d{0,2}([,_]\d{3})+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text.replace(",", ""))


def duration(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def opponents(text: str) -> list[str]:
    kinds = []
    for part in text.split(","):
        match = re.fullmatch(r"(.+?)(?::(\d{1,3}))?", part.strip())
        if not match:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list such as fish:7,random,rule")
        kinds += [match[1]] * int(match[2] or 1)
    if not 1 <= len(kinds) <= 9:
        raise argparse.ArgumentTypeError(f"a table has room for 1 to 9 opponents, not {len(kinds)}")
    return kinds


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m examples.holdem", description="A no-limit Hold'em table, and Nono, its bot."
    )
    add_command = parser.add_subparsers(required=True, metavar="{simulate,replay,train}").add_parser

    simulate = add_command("simulate", help="play hands and report what each player wins")
    simulate.set_defaults(handler=commands.simulate)
    add = simulate.add_argument
    add("--hands", type=count, default=2000, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="S", help="the same seed gives the same output (default: 0)")
    add("--bot", default="nono", metavar="PLAYER", help=f"{PLAYER_KINDS} (default: nono)")
    add("--opponents", type=opponents, default="fish:9", metavar="LIST", help="e.g. fish:7,random,rule")
    add("--log", type=Path, metavar="FILE", help="write the hand histories there")
    add("--time-limit", type=duration, metavar="SECONDS", help="fold a player that takes longer")

    replay = add_command("replay", help="check hand histories and show the state after each event")
    replay.set_defaults(handler=commands.replay)
    replay.add_argument("file", type=Path, metavar="FILE")
    replay.add_argument("--hand", type=int, metavar="N", help="show only the hand with this number")

    train = add_command("train", help="train a network for Nono")
    train.set_defaults(handler=commands.train)
    add = train.add_mutually_exclusive_group().add_argument
    add("--minutes", type=duration, default=5, metavar="M", help="train for this long (default: 5)")
    add("--rounds", type=count, metavar="N", help="train a fixed amount, so that a seed gives one network")
    add = train.add_argument
    add("--seed", type=int, default=0, metavar="S", help="default: 0")
    add("-o", "--output", type=Path, default="runs/holdem", metavar="DIR", help="default: %(default)s")
    return parser


def main(words: list[str]) -> int:
    return run_command(build_parser(), words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
