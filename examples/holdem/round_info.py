"""One hand as a list of events, and everything that follows from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Generic, TypeVar

from examples.holdem.cards import Cards
from examples.holdem.events import Board, Event, HoleCards, Sit, Street
from examples.holdem.rules import HandState

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class RoundSnapshot:
    """A hand at one moment. All of it is computed at once and immutable, so threads can share it."""

    events: tuple[Event, ...]
    blinds: tuple[int, int]
    button: int | None
    players: tuple[Sit, ...]  # In seat order.
    street: Street
    board: Cards
    hole_cards: Mapping[str, Cards]  # Those that the owner of the events has seen.
    pot: int  # With this street's bets; without uncalled bets and what has been awarded.
    chips: Mapping[str, int]
    bets: Mapping[str, int]  # On this street.
    remaining: tuple[str, ...]  # From the left of the button.
    all_in: tuple[str, ...]
    to_act: str | None
    to_call: int  # What a call adds.
    min_raise: int | None  # The least total of a bet or raise; None where neither is allowed.

    @classmethod
    def of(cls, state: HandState, events: Iterable[Event]) -> "RoundSnapshot":
        """`state` must be the result of `events`."""
        start, turn = state.start, state.turn
        chips = {name: chips + state.won.get(name, 0) for name, chips in state.chips.items()}
        return cls(
            events=tuple(events),
            blinds=(start.small_blind, start.big_blind) if start else (0, 0),
            button=state.button,
            players=tuple(sorted(state.seats.values(), key=lambda sit: sit.seat)),
            street=state.street,
            board=state.board,
            hole_cards=MappingProxyType(dict(state.hole_cards)),
            pot=state.pot - state.won.total(),
            chips=MappingProxyType(chips),
            bets=MappingProxyType(dict(state.bets)),
            remaining=tuple(state.remaining),
            all_in=tuple(name for name in state.remaining if not chips[name]),
            to_act=turn.player if turn else None,
            to_call=turn.to_call if turn else 0,
            min_raise=turn.min_raise if turn else None,
        )


class _Derived(Generic[T]):
    """A property that is read off a fresh snapshot."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, info: "RoundInfo", owner: type) -> T:
        return self if info is None else getattr(info.snapshot(), self._name)


class RoundInfo:
    """Stores the events and nothing else. To read several properties, take one snapshot."""

    __slots__ = ("events",)

    blinds = _Derived[tuple[int, int]]()
    button = _Derived[int | None]()
    players = _Derived[tuple[Sit, ...]]()
    street = _Derived[Street]()
    board = _Derived[Cards]()
    hole_cards = _Derived[Mapping[str, Cards]]()
    pot = _Derived[int]()
    chips = _Derived[Mapping[str, int]]()
    bets = _Derived[Mapping[str, int]]()
    remaining = _Derived[tuple[str, ...]]()
    all_in = _Derived[tuple[str, ...]]()
    to_act = _Derived[str | None]()
    to_call = _Derived[int]()
    min_raise = _Derived[int | None]()

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events = list(events)

    def __str__(self) -> str:
        return "\n".join(map(str, self.events))

    def snapshot(self) -> RoundSnapshot:
        events = tuple(self.events)
        return RoundSnapshot.of(HandState(events), events)

    def cards_of(self, player: str) -> Cards:
        """The player's hole cards, then the board: far quicker than a snapshot, as it skips the betting."""
        cards: Cards = ()
        for event in self.events:
            if type(event) is Board or (type(event) is HoleCards and event.player == player):
                cards += event.cards
        return cards
