"""Connect 4 as a Domain: legal boards as samples, and the best open column as the decision."""

from collections.abc import Mapping

import numpy as np

from model.board import BOARD_SHAPE, COLUMNS, ROWS, Positions, draw_board
from model.game_shape import is_board
from model.random_positions import random_positions
from qship.arrays import Array
from qship.domain import Domain, Named
from qship.formats.signature import Signature, TensorSpec


def takes_boards(spec: TensorSpec) -> bool:
    return is_board(spec) or (spec.shape[1:] == (1, *BOARD_SHAPE) and spec.dtype == "float32")


def are_boards(samples: Array) -> bool:
    """Tell whether every cell is -1, 0 or 1, and no disc floats over an empty cell."""
    filled = samples != 0
    return bool(np.isin(samples, (-1, 0, 1)).all() and (filled[..., 1:, :] <= filled[..., :-1, :]).all())


class Connect4(Domain):
    samples_name = "legal boards"
    choice_name = "move"

    def __init__(self, signature: Signature) -> None:
        self.boards = [spec for spec in signature.inputs if takes_boards(spec)]
        self._first = signature.inputs[0]

    def samples(self, count: int, rng: np.random.Generator) -> Named:
        return {spec.name: _boards(spec, count, rng) for spec in self.boards}

    def scores(self, inputs: Named, outputs: Named) -> Array | None:
        shape = len(inputs[self._first.name]), COLUMNS
        columns = (x for x in outputs.values() if x.shape == shape and x.dtype.kind == "f")
        return next(columns, None) if takes_boards(self._first) else None

    def legal(self, inputs: Named) -> Array:
        return inputs[self._first.name][..., -1, :].reshape(-1, COLUMNS) == 0

    def show(self, inputs: Named) -> str:
        board = inputs[self.boards[0].name].reshape(BOARD_SHAPE)
        return f"Worst board (X moves):\n{draw_board(board)}" if are_boards(board) else ""

    def misreadings(self, inputs: Named) -> Mapping[str, Named]:
        return {
            f"the file takes {spec.name} {how}": {**inputs, spec.name: variant}
            for spec in self.boards
            for board in [inputs[spec.name]]
            for how, variant in (
                ("upside down", board[..., ::-1, :]),
                ("mirrored", board[..., ::-1]),
                ("negated", -board),
            )
        }


def _boards(spec: TensorSpec, count: int, rng: np.random.Generator) -> Array:
    boards = random_positions(count, rng).boards()
    if count >= 8 * COLUMNS:
        # Add each column with one disc, and full. The empty and the nearly full board come first already.
        games = [[column] * discs for column in range(COLUMNS) for discs in (1, ROWS)]
        boards[2 : 2 + len(games)] = Positions.from_moves(games).boards()
    return boards.astype(spec.dtype).reshape(count, *spec.unit_shape[1:])
