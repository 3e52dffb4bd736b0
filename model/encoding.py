"""The ways in which Connect 4 networks take a board. It all works on arrays and on tensors alike."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from model.board import BOARD_SHAPE, CELLS, COLUMNS
from qship import BadInputError
from qship.arrays import Shape
from qship.formats.signature import show_shape
from qship.settings.reading import ModelOptions


def _ones_where(mask: Any) -> Any:
    return mask.astype(np.float32) if isinstance(mask, np.ndarray) else mask.float()


def _first_to_move(board: Any) -> Any:
    # The discs sum to 0 on the first player's turn and to -1 on the second's.
    return 1 + board.reshape(-1, CELLS).sum(1).reshape(-1, 1, 1)


def _coded(signed: Any) -> Any:
    return _ones_where(signed > 0) + 2 * _ones_where(signed < 0)


# Each takes the board, and a turn: 1 where the first player moves, and 0 where the second does.
PLANES: dict[str, Callable[[Any, Any], Any]] = {
    "mover": lambda board, turn: _ones_where(board > 0),
    "opponent": lambda board, turn: _ones_where(board < 0),
    "empty": lambda board, turn: _ones_where(board == 0),
    "board": lambda board, turn: board,
    "first": lambda board, turn: _ones_where(board * (2 * turn - 1) > 0),
    "second": lambda board, turn: _ones_where(board * (2 * turn - 1) < 0),
    "signed": lambda board, turn: board * (2 * turn - 1),
    "coded": lambda board, turn: _coded(board * (2 * turn - 1)),
    "coded-mover": lambda board, turn: _coded(board),
    "turn": lambda board, turn: board * 0 + turn,
    "signed-turn": lambda board, turn: board * 0 + (2 * turn - 1),
    "ones": lambda board, turn: board * 0 + 1,
    "zeros": lambda board, turn: board * 0,
}


@dataclass(frozen=True)
class Encoding:
    planes: tuple[str, ...] = ()  # Without any, the network takes the board as it is.
    top_row_first: bool = False
    shape: Shape = BOARD_SHAPE  # The network takes one position in this shape.
    dtype: str = "float32"

    @property
    def flags(self) -> str:
        words = [f"--planes {','.join(self.planes)}"] if self.planes else []
        if self.top_row_first:
            words.append("--top-row-first")
        return " ".join(words) or "no encoding flags"

    @property
    def has_planes_last(self) -> bool:
        return len(self.planes) > 1 and self.shape == (*BOARD_SHAPE, len(self.planes))

    def encode(self, board: Any, library: Any = np) -> Any:
        """`library` is NumPy or torch. The result is still float32."""
        x = library.flip(board, (1,)) if self.top_row_first else board
        if self.planes:
            turn = _first_to_move(x)
            x = library.stack(
                [PLANES[name](x, turn) for name in self.planes], 3 if self.has_planes_last else 1
            )
        return x if tuple(map(int, x.shape[1:])) == self.shape else x.reshape(-1, *self.shape)


def has_encoding(options: ModelOptions) -> bool:
    return bool(options.planes or options.top_row_first or options.q_output is not None)


def scoring_output(outputs: Mapping[str, Any], boards: int, wanted: str | None) -> str:
    """Name the output that scores the columns. The outputs may be arrays or tensors."""
    fitting = [
        name
        for index, (name, value) in enumerate(outputs.items())
        if (wanted is None or str(wanted) in (str(index), name))
        and math.prod(value.shape) == boards * COLUMNS
    ]
    if len(fitting) != 1:
        listed = [
            f"{i} or {name} {show_shape(tuple(x.shape))}" for i, (name, x) in enumerate(outputs.items())
        ]
        raise BadInputError(
            f"Exactly one output must score the {COLUMNS} columns. The outputs are: {'; '.join(listed)}.",
            "Choose it with --q-output." if len(outputs) > 1 else "--wrapper can convert the result.",
        )
    return fitting[0]
