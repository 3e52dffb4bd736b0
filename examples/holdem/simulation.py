"""Many hands at one table, with the stacks reset before each, and what every player won."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from examples.holdem.dealer import Dealer, Seat
from examples.holdem.nono import SHIPPED_NETWORK, Nono, load_brain
from examples.holdem.players import SIMPLE_PLAYERS, Player
from examples.holdem.round_info import RoundInfo
from qship import BadInputError

STACK_IN_BIG_BLINDS = 100
Z_95 = 1.96


@dataclass
class Score:
    """Running sums of one player's results, in big blinds."""

    hands: int = 0
    total: float = 0
    squares: float = 0

    def add(self, won: float) -> None:
        self.hands += 1
        self.total += won
        self.squares += won * won

    @property
    def per_100(self) -> float:
        return 100 * self.total / self.hands

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `per_100`, by the normal approximation."""
        if self.hands < 2:
            return -math.inf, math.inf
        variance = max(0, self.squares - self.total**2 / self.hands) / (self.hands - 1)
        margin = 100 * Z_95 * math.sqrt(variance / self.hands)
        return self.per_100 - margin, self.per_100 + margin


class Simulation:
    """Each kind is `nono`, the name of a simple player, or the path of a network for Nono."""

    def __init__(self, kinds: Sequence[str], seed: int, time_limit: float | None = None) -> None:
        labels = [kind if kind in SIMPLE_PLAYERS else "Nono" for kind in kinds]
        seen: Counter[str] = Counter()
        self.seats = []
        for index, (kind, label) in enumerate(zip(kinds, labels, strict=True)):
            seen[label] += 1
            name = f"{label} {seen[label]}" if labels.count(label) > 1 else label
            self.seats.append(Seat(name, _new_player(kind, random.Random(f"{seed} seat {index}"))))
        # The deck has a generator of its own, so a seed deals the same cards whoever plays.
        self._dealer = Dealer(self.seats, random.Random(f"{seed} deck"), time_limit=time_limit)
        self.scores = {seat.name: Score() for seat in self.seats}

    def play(self, hands: int) -> Iterator[RoundInfo]:
        big_blind = self._dealer.blinds[1]
        stack = STACK_IN_BIG_BLINDS * big_blind
        for _ in range(hands):
            for seat in self.seats:
                seat.chips = stack
            hand = self._dealer.play_hand()
            for seat in self.seats:
                self.scores[seat.name].add((seat.chips - stack) / big_blind)
            yield hand


def _new_player(kind: str, rng: random.Random) -> Player:
    if kind in SIMPLE_PLAYERS:
        return SIMPLE_PLAYERS[kind](rng)
    path = SHIPPED_NETWORK if kind.lower() == "nono" else Path(kind).expanduser()
    if not path.exists():
        raise BadInputError(
            f"{kind} is neither a file nor a kind of player.",
            f"Give the path of a .pth or .tflite file, or one of: nono, {', '.join(SIMPLE_PLAYERS)}.",
        )
    return Nono(rng, load_brain(path))
