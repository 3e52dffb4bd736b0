"""The dealer: runs hands, and tells each player only what that player may see."""

import operator
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from examples.holdem import events as ev
from examples.holdem.cards import DECK
from examples.holdem.clock import OnTheClock
from examples.holdem.history import plain_text
from examples.holdem.players import Player
from examples.holdem.round_info import RoundInfo
from examples.holdem.rules import BOARD_CARDS, MAX_SEATS, HandState
from examples.holdem.turn import Turn
from qship import BadInputError


@dataclass
class Seat:
    name: str
    player: Player
    chips: int = 2000
    away: bool = False
    faults: int = 0  # Hands in which the player erred or was too slow.
    first_fault: str = ""


class Dealer:
    """Seats are numbered from 1, in the order given. `time_limit` is in seconds per decision."""

    def __init__(
        self,
        seats: Sequence[Seat],
        rng: random.Random,
        *,
        blinds: tuple[int, int] = (10, 20),
        time_limit: float | None = None,
    ) -> None:
        _check_seats(seats)
        self.seats = {seat.name: seat for seat in seats}
        self.blinds = blinds
        self.round = RoundInfo()
        self._rng = rng
        self._players = {
            seat.name: seat.player if time_limit is None else OnTheClock(seat.player, time_limit)
            for seat in seats
        }
        self._hands = 0
        self._button = 0
        self._state = HandState()  # Kept in step with `round`, to spare a replay at each turn.
        self._faulty: set[str] = set()

    def play_hand(self) -> RoundInfo:
        """Move the button, play a hand and update the seats' chips. The result holds all hole cards."""
        self._seat_players()
        state = self._state
        while blind := state.blind_due():
            self._announce(blind)
        deck = self._rng.sample(DECK, 2 * len(state.remaining) + 5)
        for name in state.remaining:
            self._announce(ev.HoleCards(name, (deck.pop(), deck.pop())), only_to=name)
        self._take_bets()
        for street, count in BOARD_CARDS.items():
            if len(state.remaining) > 1:
                self._announce(ev.Board(street, tuple(deck.pop() for _ in range(count))))
                self._take_bets()
        self._pay_winners()
        return self.round

    def _seat_players(self) -> None:
        sits = [
            ev.Sit(seat.name, number, seat.chips, seat.away)
            for number, seat in enumerate(self.seats.values(), 1)
        ]
        active = [sit.seat for sit in sits if sit.chips and not sit.away]
        if len(active) < 2 or any(sit.chips < 0 for sit in sits):
            raise BadInputError("A hand needs two players with chips, and none in debt.", "Add chips.")
        self._hands += 1
        self._button = next((seat for seat in active if seat > self._button), active[0])
        self.round, self._state, self._faulty = RoundInfo(), HandState(), set()
        self._announce(ev.HandStart(self._hands, *self.blinds))
        for sit in sits:
            self._announce(sit)
        self._announce(ev.Button(self._button))

    def _take_bets(self) -> None:
        while turn := self._state.turn:
            try:
                # A player that failed to take an event no longer knows the hand.
                action = turn.fold() if turn.player in self._faulty else self._ask(turn)
                self._announce(action)
            except Exception as error:
                self._note_fault(turn.player, error)
                self._announce(turn.fold())

    def _ask(self, turn: Turn) -> ev.Action:
        action = self._players[turn.player].act(turn)
        if type(action) in (ev.Fold, ev.Check):
            return action
        if not isinstance(action, ev.Call | ev.Bet | ev.Raise):
            raise TypeError(f"{action!r} is not an action")
        if type(action.total) is int and action.all_in == (action.total == turn.max_raise):
            return action
        return replace(action, total=operator.index(action.total), all_in=action.total == turn.max_raise)

    def _pay_winners(self) -> None:
        state = self._state
        if len(state.remaining) > 1:
            for name in state.remaining:
                self._announce(ev.Show(name, state.hole_cards[name]))
        for name, amount in state.payouts().items():
            self._announce(ev.Win(name, amount))
        self._announce(ev.HandEnd(self._hands))
        for name, seat in self.seats.items():
            seat.chips = state.chips[name] + state.won[name]

    def _announce(self, event: ev.Event, only_to: str | None = None) -> None:
        self._state.apply(event)
        self.round.events.append(event)
        for name, player in [(only_to, self._players[only_to])] if only_to else self._players.items():
            try:
                player.receive(event)
            except Exception as error:
                self._note_fault(name, error)

    def _note_fault(self, name: str, error: Exception) -> None:
        if name not in self._faulty:
            self._faulty.add(name)
            seat = self.seats[name]
            seat.faults += 1
            seat.first_fault = seat.first_fault or f"{type(error).__name__}: {error}"


def _check_seats(seats: Sequence[Seat]) -> None:
    if not 2 <= len(seats) <= MAX_SEATS:
        raise BadInputError(f"A table cannot seat {len(seats)}.", f"Seat 2 to {MAX_SEATS} players.")
    names = [seat.name for seat in seats]
    for name in names:
        if names.count(name) > 1:
            raise BadInputError(f"Two players are named {name!r}.", "Give each a name of its own.")
        if not name or name != plain_text(name):
            raise BadInputError(
                f"The name {name!r} would not read back from a history.",
                f"Use {plain_text(name) or 'player'!r}.",
            )
