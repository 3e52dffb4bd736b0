"""`train play`: a game in the terminal, saved after every move, and its replay."""

import argparse
import sys
from itertools import count
from pathlib import Path

import numpy as np

from model.board import COLUMNS
from model.players import choose_moves
from model.record import SIDES, Ended, Moved, Record, Snapshot, read_record
from qship import BadInputError
from qship.settings.declaring import taken_from
from qship.settings.reading import ModelOptions
from qship.storage.files import check_writable, write_atomically
from qship.terminal.command import command_line
from train.file_players import open_player, require_flags_taken
from train.reports import printable

PROMPT = f"Your move (1-{COLUMNS}, r to resign, q to quit): "


def play_command(args: argparse.Namespace) -> None:
    if args.replay:
        _replay(read_record(args.replay))
        return
    path = args.output or _unused_name()
    check_writable(path)
    if path.exists():
        raise BadInputError(
            f"{path} exists already.", "Save the game under another name, or see it with --replay."
        )
    entrant = open_player(args.model, options := taken_from(args, ModelOptions))
    require_flags_taken(options, [entrant])
    player = entrant.player
    rng = np.random.default_rng(args.seed)
    human = SIDES[args.second]
    record = Record.between(*((args.model, args.name) if args.second else (args.name, args.model)))
    print(f"You are {human}, against {printable(args.model)}.")
    try:
        while not (now := record.snapshot()).ending:
            if now.turn != human:
                record = record.with_move(int(choose_moves(player, now.position, rng)[0]))
                print(record.events[len(now.events)])
            elif answered := _ask(record):
                record = answered
            else:
                break
            write_atomically(path, str(record))
        print(f"\n{now}\n\n{_result(now)}" if now.ending else _result(now))
    finally:
        if path.exists():
            print(f"Saved as {path}. See it again with: {command_line('train', 'play', '--replay', path)}")


def _unused_name() -> Path:
    return next(path for number in count(1) if not (path := Path(f"game-{number}.txt")).exists())


def _ask(record: Record) -> Record | None:
    """Return the record after the person's turn, or None if they leave."""
    now = record.snapshot()
    print(f"\n{now}\n")
    while True:
        try:
            answer = input(PROMPT).strip().lower()
        except EOFError:
            answer = "q"
        if not sys.stdin.isatty():
            print(printable(answer))  # What a terminal would have echoed.
        if answer in ("q", "quit", "exit"):
            return None
        if answer in ("r", "resign"):
            return record.then(Ended("resigns", now.turn))
        try:
            return record.with_move(int(answer) - 1 if answer.isdecimal() else -1)
        except ValueError as error:
            print(f"Try again: {error}.")


def _replay(record: Record) -> None:
    for seen, event in enumerate(record.events, start=1):
        if isinstance(event, Moved):
            print(f"\n{event}\n{record.snapshot(seen)}")
        elif not isinstance(event, Ended):
            print(event)
    print(f"\n{_result(record.snapshot())}")


def _result(now: Snapshot) -> str:
    if not now.ending:
        return f"The game is unfinished, with {now.turn} to move."
    if not now.winner:
        return "The game is a draw."
    how = "by resignation" if now.ending.outcome == "resigns" else f"after {len(now.moves)} moves"
    return f"{now.winner} ({printable(now.names[SIDES.index(now.winner)])}) wins {how}."
