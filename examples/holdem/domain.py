"""Hold'em for qship's gate: `--domain examples/holdem/domain.py:Holdem`."""

import random
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from examples.holdem.cards import RANKS, SUITS
from examples.holdem.dealer import Dealer, Seat
from examples.holdem.events import Action, Street
from examples.holdem.features import Decision, Floats, describe, situation_of
from examples.holdem.nono import Nono
from examples.holdem.players import SIMPLE_PLAYERS
from examples.holdem.turn import Turn
from qship import Domain

Named = Mapping[str, Floats]
STACKS = (10, 30, 100, 200)  # In big blinds. Short ones make several raises the same action.


class _Recorder(Nono):
    """Mostly calls, so that it sees every street."""

    def __init__(self, rng: random.Random, met: list[Decision]) -> None:
        super().__init__(rng, lambda *_: np.zeros(0, np.float32))
        self._met = met

    def act(self, turn: Turn) -> Action:
        self._met.append(describe(self.round.snapshot(), turn, self.book))
        return turn.check_or_call() if self.rng.random() < 0.8 else turn.raise_by_pots(0.5)


def play_for_decisions(count: int, rng: random.Random) -> list[Decision]:
    met: list[Decision] = []
    while len(met) < count:
        rivals = [rng.choice(list(SIMPLE_PLAYERS.values()))(rng) for _ in range(rng.randint(1, 9))]
        seats = [Seat(f"P{index}", player) for index, player in enumerate([_Recorder(rng, met), *rivals])]
        dealer = Dealer(seats, rng)
        for _ in range(min(20, count)):
            for seat in seats:
                seat.chips = rng.choice(STACKS) * dealer.blinds[1]
            dealer.play_hand()
    return met[:count]


class Holdem(Domain):
    """The decision is Nono's: a fold, which is worth 0, or the choice with the most value for its stake."""

    samples_name = "decisions from played hands"
    choice_name = "action"

    def samples(self, count: int, rng: np.random.Generator) -> Named:
        met = play_for_decisions(count, random.Random(int(rng.integers(2**32))))
        return {"cards": np.stack([x.cards for x in met]), "context": np.stack([x.context for x in met])}

    def scores(self, inputs: Named, outputs: Named) -> Floats:
        _, stakes = situation_of(inputs["context"])
        return np.pad(next(iter(outputs.values())) * stakes, ((0, 0), (0, 1)))

    def legal(self, inputs: Named) -> NDArray[np.bool_]:
        costs, stakes = situation_of(inputs["context"])
        return np.column_stack([stakes > 0, costs[:, 0] > 0])  # Nobody folds who can check.

    def show(self, inputs: Named) -> str:
        hole, board = (
            " ".join(RANKS[rank] + SUITS[suit] for suit, rank in np.argwhere(plane))
            for plane in inputs["cards"]
        )
        street = list(Street)[int(inputs["context"][: len(Street)].argmax())]
        return f"Worst decision: {hole} on the {street.name.lower()}" + (f", with {board}" if board else "")
