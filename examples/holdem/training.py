"""Training Nono: first to read cards, then to value actions by double Q-learning.

Chips won are too noisy to teach card reading in minutes, so showdowns of random deals teach that part.
"""

import copy
import math
import random
from collections import deque
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from examples.holdem.card_lessons import deal_lessons
from examples.holdem.checkpoint import TorchBrain
from examples.holdem.dealer import Dealer, Seat
from examples.holdem.events import Action, HandStart
from examples.holdem.features import Decision
from examples.holdem.network import NonoNet
from examples.holdem.nono import Brain, Nono
from examples.holdem.players import Fish, Player, RandomPlayer, StrengthRule
from examples.holdem.turn import Turn
from qship import QshipError

READING_SHARE = 0.25  # Of the whole run.
READING_STEPS = 50  # These four are per round.
VALUE_STEPS = 20
HANDS = 150
TABLES = 3
BATCH = 512
LESSON_DEALS = 64
REMEMBERED_DECISIONS = 300_000
SAVED_INPUTS = 512
# Taking the best of several noisy values favours the largest bets. A charge on each chip bet offsets that.
CAUTION = 0.05
AVERAGING = 0.3  # How far the playing network moves, each round, towards the one that takes the steps.


class Move(NamedTuple):
    decision: Decision
    choice: int | None
    reward: float  # The change of the stack, in big blinds, until the next decision or the end of the hand.
    is_last: bool


class Learner(Nono):
    """Nono, but it sometimes explores, and it notes its decisions."""

    def __init__(self, rng: random.Random, brain: Brain, exploration: float) -> None:
        super().__init__(rng, brain)
        self._exploration = exploration
        self._made: list[tuple[Decision, int | None]] = []
        self._stacks: list[float] = []

    def act(self, turn: Turn) -> Action:
        start = self.round.events[0]
        assert isinstance(start, HandStart)
        self._stacks.append(turn.chips / start.big_blind)
        return super().act(turn)

    def choose(self, decision: Decision) -> int | None:
        if self.rng.random() < self._exploration:
            choice: int | None = self.rng.choice(np.flatnonzero(decision.stakes).tolist())
        else:
            choice = super().choose(decision)
        self._made.append((decision, choice))
        return choice

    def settle(self, final_stack: float) -> list[Move]:
        """Return the moves of the hand that has just ended."""
        rewards = np.diff([*self._stacks, final_stack]).tolist()
        moves = [
            Move(decision, choice, rewards[index], index == len(rewards) - 1)
            for index, (decision, choice) in enumerate(self._made)
        ]
        self._made, self._stacks = [], []
        return moves


class Trainer:
    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._deals = np.random.default_rng(self._rng.getrandbits(63))
        torch.manual_seed(self._rng.getrandbits(63))
        self.network = NonoNet()
        self.hands = 0
        self._brain = TorchBrain(self.network)
        self._values = copy.deepcopy(self.network.values)
        learned = [*self.network.reader.parameters(), *self._values.parameters()]
        self._optimiser = torch.optim.AdamW(learned, weight_decay=0.03, fused=True)
        self._memory: dict[str, Tensor] = {}
        self._recent: deque[Decision] = deque(maxlen=SAVED_INPUTS)

    def run(self, rounds: Iterable[float]) -> None:
        """`rounds` gives, before each round, how much of the run is done, from 0 to 1."""
        for done in rounds:
            if done < READING_SHARE:
                self._learn_cards(done / READING_SHARE)
            else:
                self._learn_values((done - READING_SHARE) / (1 - READING_SHARE))
        if not self.hands:  # However short the run, it leaves real decisions to save.
            self._learn_values(0)

    def save_inputs(self, file: BinaryIO) -> None:
        """Save the latest decisions, named as the arguments of `forward`."""
        cards, context, _, _ = map(np.stack, zip(*self._recent, strict=True))
        np.savez_compressed(file, cards=cards, context=context)

    def _learn_cards(self, done: float) -> None:
        for _ in range(READING_STEPS):
            cards, chances = map(torch.from_numpy, deal_lessons(LESSON_DEALS, self._deals))
            loss = functional.binary_cross_entropy_with_logits(self.network.reader(cards), chances)
            self._step(loss, 6e-3, done)

    def _learn_values(self, done: float) -> None:
        self._play(exploration=0.1 + 0.5 * (1 - done) ** 4)
        values, target = self._values, self.network.values
        for _ in range(VALUE_STEPS):
            rows = torch.randint(len(self._memory["choice"]), (BATCH,))
            batch = {name: column[rows] for name, column in self._memory.items()}
            with torch.no_grad():
                after, stakes = batch["next_situation"], batch["next_stakes"]
                own = (values(after) * stakes).masked_fill(stakes == 0, -math.inf)
                best, next_choice = own.max(dim=1, keepdim=True)
                # Where no choice is worth more than a fold, or the hand is over, nothing more is won.
                future = (target(after) * stakes).gather(1, next_choice) * (best > 0)
                wanted = (batch["reward"] + future) / batch["stake"]
            predicted = values(batch["situation"]).gather(1, batch["choice"])
            self._step(functional.mse_loss(predicted, wanted), 2e-3, done)
        with torch.no_grad():
            for averaged, latest in zip(target.parameters(), values.parameters(), strict=True):
                averaged.lerp_(latest, AVERAGING)

    def _step(self, loss: Tensor, first_rate: float, done: float) -> None:
        self._optimiser.param_groups[0]["lr"] = first_rate * (1.02 - done)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()

    def _play(self, exploration: float) -> None:
        moves: list[Move] = []
        for _ in range(TABLES):
            learner = Learner(self._rng, self._brain, exploration)
            seat = Seat("Nono", learner)
            is_standard = self._rng.random() < 0.5
            dealer = Dealer(self._fill_table(seat, is_standard), self._rng)
            big_blind = dealer.blinds[1]
            for _ in range(HANDS // TABLES):
                for other in dealer.seats.values():
                    other.chips = big_blind * (100 if is_standard else self._rng.randint(10, 200))
                dealer.play_hand()
                moves += learner.settle(seat.chips / big_blind)
            if seat.faults:
                raise QshipError(f"Nono failed in training: {seat.first_fault}")
        self.hands += HANDS
        self._recent.extend(move.decision for move in moves)
        self._remember(moves)

    def _fill_table(self, nono: Seat, is_standard: bool) -> list[Seat]:
        """Seat nine fish, or a mix, without which the opponents' habits would carry no information."""
        players: list[Player] = [Fish(self._rng) for _ in range(9)]
        if not is_standard:
            players = [self._any_player() for _ in range(self._rng.choice([1, 1, 2, 3, 5, 7, 9]))]
        return [nono, *(Seat(f"player {number}", player) for number, player in enumerate(players))]

    def _any_player(self) -> Player:
        rng = self._rng
        temperament = [rng.random() ** 3 for _ in range(4)]  # From timid to always all-in.
        kinds: list[Player] = [Fish(rng), RandomPlayer(rng, temperament), StrengthRule(rng)]
        return rng.choices(kinds, weights=[3, 3, 1])[0]

    def _remember(self, moves: list[Move]) -> None:
        decisions = (move.decision for move in moves)
        cards, context, costs, stakes = (
            torch.from_numpy(np.stack(part)) for part in zip(*decisions, strict=True)
        )
        with torch.no_grad():  # Card reading is settled by now, so its result can be stored.
            situations = self.network.situation(cards, context)
        choice = torch.tensor([[move.choice or 0] for move in moves])
        goes_on = torch.tensor([[not move.is_last] for move in moves])
        columns = {
            "situation": situations,
            "choice": choice,
            "stake": stakes.gather(1, choice),
            "reward": torch.tensor([[move.reward] for move in moves]) - CAUTION * costs.gather(1, choice),
            "next_situation": situations.roll(-1, 0),
            "next_stakes": stakes.roll(-1, 0) * goes_on,
        }
        played_on = torch.tensor([move.choice is not None for move in moves])
        for name, column in columns.items():
            kept = self._memory.get(name, column[:0])[-REMEMBERED_DECISIONS:]
            self._memory[name] = torch.cat([kept, column[played_on]])
