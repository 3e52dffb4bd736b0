"""What the player to act may do."""

from typing import NamedTuple

from examples.holdem.events import Action, Bet, Call, Check, Fold, Raise


class Turn(NamedTuple):
    player: str
    chips: int  # Not yet wagered.
    bet: int  # The player's total on this street.
    to_call: int  # What a call adds to it.
    min_raise: int | None  # The least total of a bet or raise; None where neither is allowed.
    pot: int

    @property
    def max_raise(self) -> int:
        return self.bet + self.chips

    def fold(self) -> Action:
        return Fold(self.player)

    def check_or_fold(self) -> Action:
        return Fold(self.player) if self.to_call else Check(self.player)

    def check_or_call(self) -> Action:
        if not self.to_call:
            return Check(self.player)
        return Call(self.player, self.bet + self.to_call, self.to_call == self.chips)

    def raise_to(self, total: int) -> Action:
        """Make the legal bet or raise nearest to `total`, or a check or call where there is none."""
        if self.min_raise is None:
            return self.check_or_call()
        total = min(max(total, self.min_raise), self.max_raise)
        kind = Raise if self.bet + self.to_call else Bet
        return kind(self.player, total, total == self.max_raise)

    def raise_by_pots(self, pots: float) -> Action:
        """Call, then add that many times the pot."""
        return self.raise_to(self.bet + self.to_call + round(pots * (self.pot + self.to_call)))
