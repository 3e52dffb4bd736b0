"""The positions that the network learns from: a ring of fixed size, so memory never grows."""

from typing import Any

import numpy as np
import torch

from model.board import COLUMNS, Positions
from model.tactics import mirror_keys
from qship.arrays import Array


def half_mirrored(boards: Array, targets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each board is mirrored left to right, with its targets, with even chance."""
    flip = rng.random(len(boards)) < 0.5
    boards[flip], targets[flip] = boards[flip, :, ::-1], targets[flip, ::-1]
    return np.ascontiguousarray(boards), targets


class Replay:
    def __init__(self, size: int, held_out: Positions) -> None:
        """`held_out` positions and their mirror images are never stored."""
        self.positions = Positions.empty(size)
        self.targets = np.zeros((size, COLUMNS), np.float32)
        self.added = 0
        self._held_out = mirror_keys(held_out)

    def __len__(self) -> int:
        return min(self.added, len(self.targets))

    def add(self, positions: Positions, targets: Array) -> None:
        kept = np.flatnonzero(~np.isin(mirror_keys(positions), self._held_out))[: len(self.targets)]
        slots = (self.added + np.arange(len(kept))) % len(self.targets)
        self.positions.mover[slots] = positions.mover[kept]
        self.positions.filled[slots] = positions.filled[kept]
        self.targets[slots] = targets[kept]
        self.added += len(kept)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        rows = rng.integers(len(self), size=count)
        return half_mirrored(self.positions[rows].boards(), self.targets[rows], rng)

    def _arrays(self) -> dict[str, Array]:
        mover, filled = self.positions.mover.view(np.int64), self.positions.filled.view(np.int64)
        return {
            "mover": mover[: len(self)],
            "filled": filled[: len(self)],
            "targets": self.targets[: len(self)],
        }

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.added} | {key: torch.from_numpy(array) for key, array in self._arrays().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        for key, array in self._arrays().items():
            array[:] = state[key].numpy()
