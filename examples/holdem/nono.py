"""Nono, the bot: takes the action that its network values most."""

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np

from examples.holdem.events import Action, Event, HandEnd
from examples.holdem.features import CARDS_SHAPE, CONTEXT_SIZE, Decision, Floats, choices, describe
from examples.holdem.opponents import OpponentBook
from examples.holdem.players import Observer
from examples.holdem.turn import Turn
from qship import BadInputError
from qship.storage.files import read_head

Brain = Callable[[Floats, Floats], Floats]

SHIPPED_NETWORK = Path(__file__).with_name("nono.pth")


def load_brain(path: Path = SHIPPED_NETWORK) -> Brain:
    """Load a checkpoint or a TFLite file, and import only the library that it needs."""
    is_tflite, content = read_head(path)[4:8] == b"TFL3", path.read_bytes()
    brain: Brain
    if is_tflite:
        from examples.holdem.tflite import TfliteBrain

        brain = TfliteBrain(content, path)
    else:
        from examples.holdem import checkpoint

        brain = checkpoint.TorchBrain(checkpoint.load(content, path))
    if not np.isfinite(brain(np.ones(CARDS_SHAPE, np.float32), np.ones(CONTEXT_SIZE, np.float32))).all():
        raise BadInputError(f"{path} gives values that are not numbers.", "Train the network again.")
    return brain


class Nono(Observer):
    def __init__(self, rng: random.Random, brain: Brain) -> None:
        super().__init__(rng)
        self.brain = brain
        self.book = OpponentBook()

    def receive(self, event: Event) -> None:
        super().receive(event)
        if type(event) is HandEnd:
            self.book.remember(self.round.events)

    def act(self, turn: Turn) -> Action:
        choice = self.choose(describe(self.round.snapshot(), turn, self.book))
        return turn.fold() if choice is None else choices(turn)[choice]

    def choose(self, decision: Decision) -> int | None:
        """Return an index into `choices`, or None to fold."""
        values = self.brain(decision.cards, decision.context) * decision.stakes
        values[decision.stakes == 0] = -np.inf
        best = int(values.argmax())
        can_check = decision.costs[0] == 0
        return best if values[best] > 0 or can_check else None
