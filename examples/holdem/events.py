"""What can happen in a hand. Each event prints as it stands in a history."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Literal

from examples.holdem.cards import Cards


class Street(IntEnum):
    PREFLOP = 0
    FLOP = 1
    TURN = 2
    RIVER = 3


def show_cards(cards: Cards) -> str:
    return f"[{' '.join(cards)}]"


def _all_in_mark(all_in: bool) -> str:
    return " (all-in)" if all_in else ""


@dataclass(frozen=True, slots=True)
class HandStart:
    number: int
    small_blind: int
    big_blind: int

    def __str__(self) -> str:
        return (
            f"Starting Hand #{self.number}\n"
            "Game Type: Hold'em\nLimit Type: No Limit\nTable Type: Ring\nMoney Type: PLAY MONEY\n"
            f"Blinds are now ${self.small_blind}/${self.big_blind}"
        )


@dataclass(frozen=True, slots=True)
class Sit:
    player: str
    seat: int
    chips: int
    away: bool = False

    def __str__(self) -> str:
        return f"Seat {self.seat}: {self.player} - ${self.chips}{' (away from table)' if self.away else ''}"


@dataclass(frozen=True, slots=True)
class Button:
    """A history may say where the button was before it says where it moves. The last one counts."""

    seat: int
    moved: bool = True

    def __str__(self) -> str:
        return f"{'Moving Button to' if self.moved else 'Button is at'} seat {self.seat}"


@dataclass(frozen=True, slots=True)
class Blind:
    player: str
    kind: Literal["small", "big"]
    amount: int
    all_in: bool = False

    def __str__(self) -> str:
        return f"{self.player} posts {self.kind} blind (${self.amount}){_all_in_mark(self.all_in)}"


@dataclass(frozen=True, slots=True)
class HoleCards:
    player: str
    cards: Cards

    def __str__(self) -> str:
        return f"Dealing {show_cards(self.cards)} to {self.player}"


@dataclass(frozen=True, slots=True)
class Fold:
    player: str

    def __str__(self) -> str:
        return f"{self.player} folds"


@dataclass(frozen=True, slots=True)
class Check:
    player: str

    def __str__(self) -> str:
        return f"{self.player} checks"


@dataclass(frozen=True, slots=True)
class Wager:
    """`total` is all that the player has put in on this street, not only what is added now."""

    verb: ClassVar[str]
    player: str
    total: int
    all_in: bool = False

    def __str__(self) -> str:
        return f"{self.player} {self.verb} ${self.total}{_all_in_mark(self.all_in)}"


@dataclass(frozen=True, slots=True)
class Call(Wager):
    verb = "calls"


@dataclass(frozen=True, slots=True)
class Bet(Wager):
    verb = "bets"


@dataclass(frozen=True, slots=True)
class Raise(Wager):
    verb = "raises to"


@dataclass(frozen=True, slots=True)
class Board:
    street: Street
    cards: Cards

    def __str__(self) -> str:
        return f"Dealing {self.street.name.title()} {show_cards(self.cards)}"


@dataclass(frozen=True, slots=True)
class Show:
    player: str
    cards: Cards

    def __str__(self) -> str:
        return f"{self.player} shows {show_cards(self.cards)}"


@dataclass(frozen=True, slots=True)
class Win:
    player: str
    amount: int

    def __str__(self) -> str:
        return f"{self.player} wins ${self.amount}"


@dataclass(frozen=True, slots=True)
class HandEnd:
    number: int

    def __str__(self) -> str:
        return f"End Of Hand #{self.number}"


Action = Fold | Check | Call | Bet | Raise
Event = HandStart | Sit | Button | Blind | HoleCards | Action | Board | Show | Win | HandEnd
