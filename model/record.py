"""A game record: the events that happened, in order. Everything else is derived from them."""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from model.board import CELLS, COLUMNS, Positions, draw_board, has_four
from qship import BadInputError
from qship.arrays import Array
from qship.storage.text import read_text

VERSION = 1
TITLE = "qship game, version"
SIDES = ("X", "O")  # X moves first.

T = TypeVar("T")
Outcome = Literal["wins", "resigns", "draw"]


@dataclass(frozen=True)
class Joined:
    side: str
    name: str

    def __str__(self) -> str:
        # Quoted, so that no name can pass for another line or steer a terminal.
        return f"{self.side} is {json.dumps(self.name, ensure_ascii=not self.name.isprintable())}"


@dataclass(frozen=True)
class Moved:
    side: str
    column: int  # Counted from 0, and printed from 1.

    def __str__(self) -> str:
        return f"{self.side} plays {self.column + 1}"


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    side: str | None = None

    def __str__(self) -> str:
        return f"{self.side} {self.outcome}" if self.side else self.outcome


Event = Joined | Moved | Ended


def parse_event(line: str) -> Event:
    if match := re.fullmatch(r'([XO])\s+is\s+(".*")', line, re.IGNORECASE):
        return Joined(match[1].upper(), json.loads(match[2]))
    match line.lower().split():
        case ["x" | "o" as side, "plays", column] if column.isdecimal():
            return Moved(side.upper(), int(column) - 1)
        case ["x" | "o" as side, "wins"]:
            return Ended("wins", side.upper())
        case ["x" | "o" as side, "resigns"]:
            return Ended("resigns", side.upper())
        case ["draw"]:
            return Ended("draw")
    raise ValueError(f"{line[:60]!r} is not an event")


class _once(Generic[T]):
    """A property computed once, even under threads, which `cached_property` no longer promises."""

    def __init__(self, compute: Callable[["Snapshot"], T]) -> None:
        self.compute = compute

    def __get__(self, snapshot: "Snapshot", owner: type) -> T:
        with snapshot._lock:
            if self not in snapshot._computed:
                snapshot._computed[self] = self.compute(snapshot)
            return snapshot._computed[self]


@dataclass(frozen=True)
class Snapshot:
    """An immutable view of one moment, safe to share between threads."""

    events: tuple[Event, ...]
    _computed: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    _lock: threading.RLock = field(default_factory=threading.RLock, init=False, repr=False, compare=False)

    @_once
    def names(self) -> tuple[str, ...]:
        return tuple(event.name for event in self.events if isinstance(event, Joined))

    @_once
    def moves(self) -> tuple[int, ...]:
        return tuple(event.column for event in self.events if isinstance(event, Moved))

    @_once
    def turn(self) -> str:
        return SIDES[len(self.moves) % 2]

    @_once
    def position(self) -> Positions:
        """It is a batch of one, since players take batches."""
        position = Positions.from_moves([self.moves])
        position.mover.flags.writeable = position.filled.flags.writeable = False
        return position

    @_once
    def board(self) -> Array:
        """It has the shape (6, 7), with row 0 at the bottom, +1 for X and -1 for O."""
        board = self.position.boards()[0] * np.float32(1 if self.turn == SIDES[0] else -1)
        board.flags.writeable = False
        return board

    @_once
    def ending(self) -> Ended | None:
        """Tell how the game ended, whether or not the record says so yet."""
        if has_four(self.position.opponent)[0]:
            return Ended("wins", other_side(self.turn))
        if len(self.moves) == CELLS:
            return Ended("draw")
        return next((event for event in self.events if isinstance(event, Ended)), None)

    @_once
    def winner(self) -> str | None:
        if not self.ending or not self.ending.side:
            return None
        return self.ending.side if self.ending.outcome == "wins" else other_side(self.ending.side)

    @_once
    def legal_moves(self) -> tuple[int, ...]:
        return () if self.ending else tuple(np.flatnonzero(self.position.legal()[0]).tolist())

    def __str__(self) -> str:
        return draw_board(self.board, *SIDES)


@dataclass(frozen=True)
class Record:
    """Grow one with `then` or `with_move`, which refuse what the rules do not allow."""

    events: tuple[Event, ...] = ()

    @classmethod
    def between(cls, first: str, second: str) -> "Record":
        return cls().then(Joined(SIDES[0], first)).then(Joined(SIDES[1], second))

    def snapshot(self, events: int | None = None) -> Snapshot:
        """Return the game after its first `events` events, or after all."""
        return Snapshot(self.events[:events])

    def then(self, event: Event) -> "Record":
        if problem := _why_impossible(event, self.snapshot()):
            raise ValueError(problem)
        return Record((*self.events, event))

    def with_move(self, column: int) -> "Record":
        """The mover plays `column`. If that ends the game, the end is recorded too."""
        record = self.then(Moved(self.snapshot().turn, column))
        ending = record.snapshot().ending
        return record.then(ending) if ending else record

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in (f"{TITLE} {VERSION}", *self.events))


def other_side(side: str) -> str:
    return SIDES[1 - SIDES.index(side)]


def _why_impossible(event: Event, now: Snapshot) -> str | None:
    if len(now.names) < len(SIDES):
        expected = SIDES[len(now.names)]
        return (
            None if isinstance(event, Joined) and event.side == expected else f"{expected} has no player yet"
        )
    if isinstance(event, Joined):
        return f"{event.side} has a player already"
    if now.ending:
        is_its_record = event == now.ending and now.events[-1] != event
        return None if is_its_record else f"the game is over ({now.ending})"
    if isinstance(event, Ended):
        return None if event.outcome == "resigns" else "the board shows no such end"
    if event.side != now.turn:
        return f"it is {now.turn}'s turn"
    if not 0 <= event.column < COLUMNS:
        return f"columns go from 1 to {COLUMNS}"
    return None if event.column in now.legal_moves else f"column {event.column + 1} is full"


def parse_record(text: str, source: str = "The record") -> Record:
    """Blank lines, and lines that start with #, are skipped."""
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    lines = [(number, line) for number, line in numbered if line and not line.startswith("#")]
    title = re.fullmatch(rf"{TITLE} (\d+)", " ".join(lines[0][1].lower().split())) if lines else None
    if not title:
        raise BadInputError(f"{source} is not a game record.", f"Its first line must be: {TITLE} {VERSION}")
    if title[1] != str(VERSION):
        raise BadInputError(f"{source} is a version {title[1]} record.", "Upgrade qship to read it.")
    record = Record()
    for number, line in lines[1:]:
        try:
            record = record.then(parse_event(line))
        except ValueError as error:
            remedy = (
                """Correct that line. Events look like: X is "Ada", X plays 4, O wins, O resigns, draw."""
            )
            raise BadInputError(f"{source}, line {number}: {error}.", remedy) from None
    if len(record.snapshot().names) < len(SIDES):
        raise BadInputError(f"{source} does not name both players.", "It may have been cut short.")
    return record


def read_record(path: Path) -> Record:
    return parse_record(read_text(path), str(path))
