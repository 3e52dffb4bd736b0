"""The `Player` protocol, and the players that need no network."""

import random
from collections.abc import Callable, Sequence
from typing import Protocol

from examples.holdem.cards import equity
from examples.holdem.events import Action, Event, HandStart
from examples.holdem.round_info import RoundInfo
from examples.holdem.turn import Turn


class Player(Protocol):
    def receive(self, event: Event) -> None:
        """Called with each event that this player may see, in order."""

    def act(self, turn: Turn) -> Action: ...


class Observer:
    """A base for players: keeps what it has seen of the current hand in `round`."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.round = RoundInfo()

    def receive(self, event: Event) -> None:
        if type(event) is HandStart:
            self.round = RoundInfo()
        self.round.events.append(event)


class Fish(Observer):
    """Calls too much: never folds a pair made with a hole card, and often calls without one."""

    BETS_WITH_A_PAIR = 0.15
    FOLDS_TO_A_SMALL_BET = 0.25
    FOLDS_TO_A_LARGE_BET = 0.6

    def act(self, turn: Turn) -> Action:
        ranks = [card[0] for card in self.round.cards_of(turn.player)]
        luck = self.rng.random()
        if ranks.count(ranks[0]) > 1 or ranks.count(ranks[1]) > 1:
            return turn.raise_by_pots(0.5) if luck < self.BETS_WITH_A_PAIR else turn.check_or_call()
        is_large = turn.to_call > turn.chips / 5
        folds = luck < (self.FOLDS_TO_A_LARGE_BET if is_large else self.FOLDS_TO_A_SMALL_BET)
        return turn.check_or_fold() if folds else turn.check_or_call()


class RandomPlayer(Observer):
    """Folds, calls, raises or goes all-in at random, whatever its cards. `weights` are in that order."""

    def __init__(self, rng: random.Random, weights: Sequence[float] = (4, 4, 3, 1)) -> None:
        super().__init__(rng)
        self._weights = weights

    def act(self, turn: Turn) -> Action:
        raises = [turn.raise_by_pots(self.rng.uniform(0, 2)), turn.raise_to(turn.max_raise)]
        return self.rng.choices([turn.check_or_fold(), turn.check_or_call(), *raises], self._weights)[0]


class StrengthRule(Observer):
    """Raises the pot when well ahead of random hands, and calls when the pot pays the odds."""

    DEALS = 40
    RAISING_EDGE = 0.2

    def act(self, turn: Turn) -> Action:
        now = self.round.snapshot()
        players = len(now.remaining)
        share = equity(now.hole_cards[turn.player], now.board, players - 1, self.rng, self.DEALS)
        if share > 1 / players + self.RAISING_EDGE:
            return turn.raise_by_pots(1)
        pays = share * (turn.pot + turn.to_call) >= turn.to_call
        return turn.check_or_call() if pays else turn.check_or_fold()


SIMPLE_PLAYERS: dict[str, Callable[[random.Random], Player]] = {
    "fish": Fish,
    "random": RandomPlayer,
    "rule": StrengthRule,
}
