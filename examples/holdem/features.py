"""The network's two inputs, and the actions that its outputs stand for."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from examples.holdem import events as ev
from examples.holdem.cards import RANKS, SUITS
from examples.holdem.opponents import OpponentBook
from examples.holdem.round_info import RoundSnapshot
from examples.holdem.turn import Turn

Floats = NDArray[np.float32]

CARDS_SHAPE = (2, len(SUITS), len(RANKS))  # A plane for the hole cards and one for the board.
CONTEXT_SIZE = 28
CHOICES = ("check or call", "raise half the pot", "raise the pot", "all-in")


class Decision(NamedTuple):
    cards: Floats
    context: Floats
    # Per choice, in big blinds. The network gives a value as a multiple of the choice's stake, the pot
    # plus its cost and four big blinds, so that small and large pots are learned equally well.
    # A stake of 0 bars a choice.
    costs: Floats
    stakes: Floats


def choices(turn: Turn) -> list[ev.Action]:
    return [
        turn.check_or_call(),
        turn.raise_by_pots(0.5),
        turn.raise_by_pots(1),
        turn.raise_to(turn.max_raise),
    ]


def describe(now: RoundSnapshot, turn: Turn, book: OpponentBook) -> Decision:
    cards = np.zeros(CARDS_SHAPE, np.float32)
    for plane, group in enumerate((now.hole_cards[turn.player], now.board)):
        for rank, suit in map(tuple, group):
            cards[plane, SUITS.index(suit), RANKS.index(rank)] = 1
    costs = [action.total - turn.bet if isinstance(action, ev.Wager) else 0 for action in choices(turn)]
    base = now.pot + 4 * now.blinds[1]
    # Short stacks make several choices the same action. The first of them stands for it.
    stakes = [0 if cost in costs[:index] else base + cost for index, cost in enumerate(costs)]
    in_big_blinds = np.array([costs, stakes], np.float32) / now.blinds[1]
    return Decision(cards, np.array(_context(now, turn, book), np.float32), *in_big_blinds)


def situation_of(contexts: Floats) -> tuple[Floats, Floats]:
    """Work the costs and stakes of many decisions back from their contexts.

    A context does not hold the least raise, so this is off in the few hands where that sets the size.
    """
    pot, to_call, chips, playable = np.expm1(5 * contexts[:, len(ev.Street) :][:, :4].T.astype(float)).round(
        3
    )
    raises = np.minimum([to_call + (pot + to_call) / 2, 2 * to_call + pot, chips], chips)
    costs = np.vstack([to_call, np.where(playable > to_call, raises, to_call)]).T
    is_new = np.diff(costs, prepend=-1) > 0.01
    return costs.astype(np.float32), np.where(is_new, pot[:, None] + 4 + costs, 0).astype(np.float32)


def _context(now: RoundSnapshot, turn: Turn, book: OpponentBook) -> list[float]:
    def size(chips: int) -> float:
        return math.log1p(chips / now.blinds[1]) / 5

    others = [name for name in now.remaining if name != turn.player]
    raisers, street_raises, acted = [], 0, set[str]()
    for event in now.events:
        if isinstance(event, ev.Board):
            street_raises, acted = 0, set()
        elif isinstance(event, ev.Action) and event.player != turn.player:
            acted.add(event.player)
            if isinstance(event, ev.Bet | ev.Raise):
                raisers.append(event.player)
                street_raises += 1
    highest_bet = max(now.bets.values(), default=0)
    deepest = max(now.chips[name] + now.bets.get(name, 0) for name in others) - turn.bet
    playable = max(0, min(turn.chips, deepest))
    habits = [book.habits(name) for name in others]
    raiser = book.habits(raisers[-1]) if raisers else None
    return [
        *(now.street == street for street in ev.Street),
        size(now.pot),
        size(turn.to_call),
        size(turn.chips),
        size(playable),
        turn.to_call / (now.pot + turn.to_call),
        turn.to_call / turn.chips,
        playable / (now.pot + playable),
        min(1, turn.max_raise / max(1, highest_bet)),
        len(others) / 9,
        1 / len(others),
        len(now.all_in) / len(others),
        sum(name not in acted for name in others) / len(others),
        sum(now.bets.get(name, 0) == highest_bet for name in others) / 9,
        now.remaining.index(turn.player) / len(others),
        min(street_raises, 3) / 3,
        min(len(raisers), 5) / 5,
        len(set(raisers).intersection(others)) / len(others),
        *(sum(rates) / len(others) for rates in zip(*habits, strict=True)),
        raiser.early_raises if raiser else 0,
        raiser.late_raises if raiser else 0,
    ]
