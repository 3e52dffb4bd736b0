"""What Nono has learned of each opponent. A hand adds to a few counts and is then dropped."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

from examples.holdem import events as ev

FOLD, CHECK, CALL, RAISE = KINDS = range(4)
KIND_OF = {ev.Fold: FOLD, ev.Check: CHECK, ev.Call: CALL, ev.Bet: RAISE, ev.Raise: RAISE}
NO_COUNTS = [0] * (2 * len(KINDS))  # Each kind before the flop, then each after it.


class Habits(NamedTuple):
    """Rates from 0 to 1. They start at an even guess, which the counts soon outweigh."""

    early_folds: float
    early_raises: float
    late_folds: float
    late_raises: float
    familiarity: float


class OpponentBook:
    def __init__(self) -> None:
        self._counts: dict[str, array[int]] = {}

    def remember(self, hand: Iterable[ev.Event]) -> None:
        offset = 0
        for event in hand:
            if isinstance(event, ev.Action):
                if event.player not in self._counts:
                    self._counts[event.player] = array("I", NO_COUNTS)
                self._counts[event.player][offset + KIND_OF[type(event)]] += 1
            elif isinstance(event, ev.Board):
                offset = len(KINDS)

    def habits(self, name: str) -> Habits:
        counts = self._counts.get(name, NO_COUNTS)
        rates = []
        for folds, checks, calls, raises in (counts[: len(KINDS)], counts[len(KINDS) :]):
            rates.append((folds + 1) / (folds + calls + raises + 3))
            rates.append((raises + 1) / (folds + checks + calls + raises + 4))
        seen = sum(counts)
        return Habits._make([*rates, seen / (seen + 20)])
