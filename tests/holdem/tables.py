"""Random tables that reach the awkward corners: short blinds, short all-ins, side pots and ties."""

import random

from examples.holdem.dealer import Dealer, Seat
from examples.holdem.players import Observer

NAMES = ["Zoë", "big slick", "王", "a: b", "Seat 3", "x - $5", "[bold]", "big", "big folds", "O'Hare, Jr."]


class Awkward(Observer):
    def act(self, turn):
        return self.rng.choices(
            [turn.fold(), turn.check_or_call(), turn.raise_to(0), turn.raise_by_pots(self.rng.random())],
            [2, 9, 2, 1],
        )[0]


def random_hands(count, seed):
    """Yields each hand as the dealer saw it, with the seats after it."""
    rng = random.Random(seed)
    for _ in range(count // 5):
        seats = [Seat(name, Awkward(rng)) for name in rng.sample(NAMES, rng.randint(2, 10))]
        for seat in rng.sample(seats, len(seats) - 2):
            seat.away = rng.random() < 0.1
        dealer = Dealer(seats, rng, blinds=rng.choice([(10, 20), (5, 10), (3, 7), (1, 2)]))
        for _ in range(5):
            for seat in seats:
                seat.chips = rng.randint(1, rng.choice([30, 150, 150, 3000]))
            yield dealer.play_hand(), seats
