"""The rules: what each event does to a hand, and which events are impossible."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from examples.holdem import events as ev
from examples.holdem.cards import CARD_IDS, Cards, strength
from examples.holdem.pots import divide_pot
from examples.holdem.turn import Turn

MAX_SEATS = 10
BOARD_CARDS = {ev.Street.FLOP: 3, ev.Street.TURN: 1, ev.Street.RIVER: 1}


class RuleError(ValueError):
    """An event that cannot happen at this point of the hand."""


class HandState:
    """The running result of a hand's events. An event that is refused changes nothing."""

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.start: ev.HandStart | None = None
        self.seats: dict[str, ev.Sit] = {}
        self.button: int | None = None
        self.street = ev.Street.PREFLOP
        self.board: Cards = ()
        self.hole_cards: dict[str, Cards] = {}
        self.shown: set[str] = set()
        self.remaining: list[str] = []  # Dealt in and not folded, from the left of the button.
        self.chips: dict[str, int] = {}
        self.bets: dict[str, int] = {}  # On this street.
        self.won: Counter[str] = Counter()
        self.pot = 0
        self.turn: Turn | None = None
        self.is_over = False
        self._blinds_posted = 0
        self._highest_bet = 0
        self._full_raise = 0
        self._acted: set[str] = set()
        self._waiting: list[str] = []
        self._seen_cards: set[str] = set()
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        if self.is_over:
            raise RuleError("the hand is over")
        if self.start is None and not isinstance(event, ev.HandStart):
            raise RuleError("no hand has started")
        _HANDLERS[type(event)](self, event)

    def blind_due(self) -> ev.Blind | None:
        if self._blinds_posted == 2 or not self.start or self.button is None or len(self.remaining) < 2:
            return None
        is_big = self._blinds_posted == 1
        # Heads-up, the button posts the small blind.
        name = self.remaining[is_big if len(self.remaining) > 2 else not is_big]
        amount = min(self.chips[name], self.start.big_blind if is_big else self.start.small_blind)
        return ev.Blind(name, "big" if is_big else "small", amount, amount == self.chips[name])

    def payouts(self) -> Counter[str]:
        """Say what the pot owes to whom. A showdown needs the cards of all who remain."""
        if len(self.remaining) == 1:
            return Counter({self.remaining[0]: self.pot})
        strengths = {name: strength(self.hole_cards[name] + self.board) for name in self.remaining}
        return divide_pot(self._paid(), strengths)

    def _paid(self) -> dict[str, int]:
        return {name: sit.chips - self.chips[name] for name, sit in self.seats.items()}

    def _begin(self, event: ev.HandStart) -> None:
        if self.start:
            raise RuleError(f"hand #{self.start.number} has not ended")
        if not 0 < event.small_blind <= event.big_blind:
            raise RuleError("the small blind must be above zero and no more than the big blind")
        self.start = event
        self._full_raise = event.big_blind

    def _sit(self, event: ev.Sit) -> None:
        self._check_seat(event.seat)
        for other in self.seats.values():
            if other.seat == event.seat or other.player == event.player:
                raise RuleError(f"{other.player} already sits in seat {other.seat}")
        self.seats[event.player] = event
        self.chips[event.player] = event.chips
        if event.chips and not event.away:
            self.remaining.append(event.player)
            if self.button is not None:
                self._order_from(self.button)

    def _move_button(self, event: ev.Button) -> None:
        self._check_seat(event.seat)
        self.button = event.seat
        self._order_from(event.seat)

    def _check_seat(self, seat: int) -> None:
        if self._blinds_posted:
            raise RuleError("seats and the button are settled before the blinds")
        if not 1 <= seat <= MAX_SEATS:
            raise RuleError(f"seats are numbered 1 to {MAX_SEATS}")

    def _order_from(self, button: int) -> None:
        self.remaining.sort(key=lambda name: (self.seats[name].seat - button - 1) % MAX_SEATS)

    def _post(self, event: ev.Blind) -> None:
        due = self.blind_due()
        if not due or (event.player, event.kind, event.amount) != (due.player, due.kind, due.amount):
            raise self._out_of_order()
        self._put_in(event.player, event.amount, event.all_in)
        self._blinds_posted += 1
        if event.kind == "big":
            self._waiting = [*self._others_after(event.player), event.player]
            self._pass_turn()

    def _deal_hole(self, event: ev.HoleCards) -> None:
        self._check_remains(event.player)
        if self._acted or self.board or event.player in self.hole_cards:
            raise RuleError("hole cards are dealt once, before the betting")
        self._take_cards(event.cards, 2)
        self.hole_cards[event.player] = event.cards

    def _act(self, event: ev.Action) -> None:
        turn, name = self.turn, event.player
        if not turn or name != turn.player:
            raise self._out_of_order()
        if isinstance(event, ev.Fold):
            self.remaining.remove(name)
        elif isinstance(event, ev.Check):
            if turn.to_call:
                raise RuleError(f"{name} has ${turn.to_call} to call")
        elif isinstance(event, ev.Call):
            if not turn.to_call:
                raise RuleError("there is no bet to call")
            if event.total != turn.bet + turn.to_call:
                raise RuleError(f"a call brings {name}'s total for the street to ${turn.bet + turn.to_call}")
            self._put_in(name, event.total, event.all_in)
        else:
            self._raise(event, turn)
        self._acted.add(name)
        self._pass_turn()

    def _raise(self, event: ev.Bet | ev.Raise, turn: Turn) -> None:
        if turn.min_raise is None:
            raise RuleError(f"{turn.player} may only call or fold")
        highest = self._highest_bet
        if isinstance(event, ev.Bet) == bool(highest):
            raise RuleError("after a bet, that is a raise" if highest else "there is no bet to raise")
        if not turn.min_raise <= event.total <= turn.max_raise:
            raise RuleError(f"the total must be from ${turn.min_raise} to ${turn.max_raise}")
        self._put_in(event.player, event.total, event.all_in)
        self._full_raise = max(self._full_raise, event.total - highest)
        self._waiting = self._others_after(event.player)

    def _put_in(self, name: str, total: int, all_in: bool) -> None:
        added = total - self.bets.get(name, 0)
        if all_in and added != self.chips[name]:
            raise RuleError(f"{name} is not all-in, with ${self.chips[name] - added} left")
        self.chips[name] -= added
        self.bets[name] = total
        self.pot += added
        self._highest_bet = max(self._highest_bet, total)

    def _others_after(self, name: str) -> list[str]:
        index = self.remaining.index(name)
        return self.remaining[index + 1 :] + self.remaining[:index]

    def _pass_turn(self) -> None:
        """Offer the turn to the next player with a choice to make, or close the street's betting."""
        while self._waiting and len(self.remaining) > 1:
            name = self._waiting.pop(0)
            chips, bet = self.chips[name], self.bets.get(name, 0)
            owed = self._highest_bet - bet
            if not chips:
                continue
            contested = self._can_answer_a_raise_by(name)
            if owed or contested:
                # Less than a full raise does not reopen the betting for those who have acted.
                is_open = name not in self._acted or owed >= self._full_raise
                may_raise = contested and is_open and chips > owed
                min_raise = bet + min(owed + self._full_raise, chips) if may_raise else None
                self.turn = Turn(name, chips, bet, min(owed, chips), min_raise, self.pot)
                return
        self.turn = None
        self._return_uncalled_bet()

    def _can_answer_a_raise_by(self, name: str) -> bool:
        return any(
            other != name and self.chips[other] + self.bets.get(other, 0) > self._highest_bet
            for other in self.remaining
        )

    def _return_uncalled_bet(self) -> None:
        if self.bets:
            *others, top = sorted(self.bets, key=self.bets.__getitem__)
            self._put_in(top, self.bets[others[-1]] if others else 0, all_in=False)

    def _deal_board(self, event: ev.Board) -> None:
        if not self._betting_is_closed() or len(self.remaining) < 2 or event.street != self.street + 1:
            raise self._out_of_order()
        assert self.start
        self._take_cards(event.cards, BOARD_CARDS[event.street])
        self.street = event.street
        self.board += event.cards
        self.bets, self._acted = {}, set()
        self._highest_bet, self._full_raise = 0, self.start.big_blind
        self._waiting = list(self.remaining)
        self._pass_turn()

    def _take_cards(self, cards: Cards, count: int) -> None:
        if len(cards) != count:
            raise RuleError(f"the number of cards must be {count}")
        for card in cards:
            if card not in CARD_IDS:
                raise RuleError(f"{card} is not a card such as Kc or Td")
            if card in self._seen_cards or cards.count(card) > 1:
                raise RuleError(f"{card} is dealt twice")
        self._seen_cards.update(cards)

    def _show(self, event: ev.Show) -> None:
        if event.player not in self.seats:
            raise RuleError(f"{event.player} has no seat")
        # Players who are all-in may turn their cards up before the rest of the board.
        may_still_bet = sum(self.chips[name] > 0 for name in self.remaining) > 1 and len(self.board) < 5
        if not self._betting_is_closed() or may_still_bet:
            raise self._out_of_order()
        if event.player not in self.hole_cards:
            self._take_cards(event.cards, 2)
            self.hole_cards[event.player] = event.cards
        elif sorted(event.cards) != sorted(self.hole_cards[event.player]):
            raise RuleError(f"{event.player} holds {ev.show_cards(self.hole_cards[event.player])}")
        self.shown.add(event.player)

    def _win(self, event: ev.Win) -> None:
        self._check_remains(event.player)
        if not self._is_decided():
            raise self._out_of_order()
        if self.shown.issuperset(self.remaining):
            most = self.payouts()[event.player]
        else:
            paid = self._paid()
            most = sum(min(chips, paid[event.player]) for chips in paid.values())
        most = min(most - self.won[event.player], self.pot - self.won.total())
        if event.amount > most:
            raise RuleError(f"{event.player} can win " + (f"at most ${most}" if most else "nothing"))
        self.won[event.player] += event.amount

    def _end(self, event: ev.HandEnd) -> None:
        assert self.start
        if event.number != self.start.number:
            raise RuleError(f"this is hand #{self.start.number}")
        if not self._is_decided() or self.won.total() != self.pot:
            raise self._out_of_order()
        self.is_over = True

    def _check_remains(self, name: str) -> None:
        if name not in self.remaining:
            raise RuleError(f"{name} is not in the hand")

    def _betting_is_closed(self) -> bool:
        return self._blinds_posted == 2 and self.turn is None

    def _is_decided(self) -> bool:
        return self._betting_is_closed() and (len(self.remaining) == 1 or self.street == ev.Street.RIVER)

    def _out_of_order(self) -> RuleError:
        if self.turn:
            return RuleError(f"it is {self.turn.player}'s turn")
        if due := self.blind_due():
            return RuleError(f"{due.player} must post the {due.kind} blind of ${due.amount}")
        if self._blinds_posted < 2:
            return RuleError("a hand needs a button and two players with chips")
        if not self._is_decided():
            return RuleError(f"the {ev.Street(self.street + 1).name.lower()} comes next")
        return RuleError(f"the betting is over, with ${self.pot - self.won.total()} left to award")


_HANDLERS: dict[type, Callable[[HandState, Any], None]] = {
    ev.HandStart: HandState._begin,
    ev.Sit: HandState._sit,
    ev.Button: HandState._move_button,
    ev.Blind: HandState._post,
    ev.HoleCards: HandState._deal_hole,
    **dict.fromkeys((ev.Fold, ev.Check, ev.Call, ev.Bet, ev.Raise), HandState._act),
    ev.Board: HandState._deal_board,
    ev.Show: HandState._show,
    ev.Win: HandState._win,
    ev.HandEnd: HandState._end,
}
