"""Games of the network against itself, with a share of exploring moves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from model.board import BatchBoard, Positions
from model.players import GreedyPlayer, Player, RandomPlayer, choose_moves
from model.tactics import disc_counts
from qship.arrays import Array
from train.config import Config


@dataclass(frozen=True)
class Rollout:
    """Each array has the shape (moves, games). `positions` has one more row, for where the games end up."""

    positions: Positions
    columns: Array
    explored: Array
    ended: Array


def exploration(config: Config, progress: float) -> tuple[float, float]:
    """Return epsilon, which falls quickly at first, and the greedy player's share of exploring moves."""
    epsilon = config.epsilon_end + (config.epsilon_start - config.epsilon_end) * (1 - progress) ** 4
    return epsilon, config.greedy_start + (config.greedy_end - config.greedy_start) * progress


class SelfPlay:
    def __init__(self, config: Config, rng: np.random.Generator) -> None:
        self.config, self.rng = config, rng
        self.board = BatchBoard(config.games)
        self.opening_lengths = self._new_opening_lengths()

    def play(self, network: Player, progress: float) -> Rollout:
        epsilon, greedy_share = exploration(self.config, progress)
        seen, records = [self.board.positions], []
        for _ in range(self.config.moves):
            positions = self.board.positions
            dice = self.rng.random(len(positions))
            opening = disc_counts(positions) < self.opening_lengths
            explored = opening | (dice < epsilon)
            greedy = ~opening & (dice < epsilon * greedy_share)
            columns = np.zeros(len(positions), np.intp)
            for player, games in (
                (network, ~explored),
                (GreedyPlayer(), greedy),
                (RandomPlayer(), explored & ~greedy),
            ):
                columns[games] = choose_moves(player, positions[games], self.rng)
            ended = self.board.step(columns).ended
            self.opening_lengths = np.where(ended, self._new_opening_lengths(), self.opening_lengths)
            seen.append(self.board.positions)
            records.append((columns, explored, ended))
        positions = Positions(np.stack([row.mover for row in seen]), np.stack([row.filled for row in seen]))
        return Rollout(positions, *map(np.stack, zip(*records, strict=True)))

    def _new_opening_lengths(self) -> Array:
        return self.rng.integers(self.config.opening_moves + 1, size=self.config.games)

    def state_dict(self) -> dict[str, Any]:
        positions = self.board.positions
        return {
            "mover": positions.mover.tolist(),
            "filled": positions.filled.tolist(),
            "opening_lengths": self.opening_lengths.tolist(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.board.positions = Positions(*(np.array(state[key], np.uint64) for key in ("mover", "filled")))
        self.opening_lengths = np.array(state["opening_lengths"])
