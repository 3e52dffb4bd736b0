"""Turning a Connect 4 network with its own encoding into a board-in, Q-out model."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from model.board import COLUMNS
from qship import BadInputError
from qship.loading.outputs import named_outputs
from qship.settings.reading import PLANES, ModelOptions
from qship.signature import show_shape


def _first_to_move(board: Tensor) -> Tensor:
    # The discs sum to 0 on the first player's turn and to -1 on the second's.
    return 1 + board.flatten(1).sum(dim=1).reshape(-1, 1, 1)


def _seen_by_first(board: Tensor) -> Tensor:
    return board * (2 * _first_to_move(board) - 1)


_PLANES: dict[str, Callable[[Tensor], Tensor]] = {
    "mover": lambda board: (board > 0).float(),
    "opponent": lambda board: (board < 0).float(),
    "empty": lambda board: (board == 0).float(),
    "board": lambda board: board,
    "first": lambda board: (_seen_by_first(board) > 0).float(),
    "second": lambda board: (_seen_by_first(board) < 0).float(),
    "turn": lambda board: board * 0 + _first_to_move(board),
    "ones": lambda board: board * 0 + 1,
    "zeros": lambda board: board * 0,
}


def has_encoding(options: ModelOptions) -> bool:
    return bool(options.planes or options.top_row_first or options.q_output is not None)


class BoardAdapter(nn.Module):
    def __init__(self, network: nn.Module, options: ModelOptions) -> None:
        super().__init__()
        if unknown := [name for name in options.planes if name not in _PLANES]:
            raise BadInputError(f"There is no plane {unknown[0]!r}.", f"Choose from: {', '.join(PLANES)}.")
        # Reports leave this name out of module paths.
        self.qship_inner = network
        self.options, self.training = options, False

    def forward(self, board: Tensor) -> Tensor:
        options = self.options
        x = board.flip(1) if options.top_row_first else board
        if options.planes:
            x = torch.stack([_PLANES[name](x) for name in options.planes], dim=1)
        if options.input_shapes:  # The network's own shape, such as a flat (1, 84).
            x = x.reshape(-1, *options.input_shapes[0][1:])
        q = self._choose(named_outputs(self.qship_inner(x)), board.shape[0])
        return q if q.ndim == 2 else q.reshape(-1, COLUMNS)

    def _choose(self, outputs: dict[str, Tensor], boards: int) -> Tensor:
        wanted = self.options.q_output
        fitting = [
            value
            for index, (name, value) in enumerate(outputs.items())
            if (wanted is None or str(wanted) in (str(index), name)) and value.numel() == boards * COLUMNS
        ]
        if len(fitting) != 1:
            listed = [
                f"{i} or {name} {show_shape(tuple(x.shape))}" for i, (name, x) in enumerate(outputs.items())
            ]
            raise BadInputError(
                f"Exactly one output must score the {COLUMNS} columns. The outputs are: {'; '.join(listed)}.",
                "Choose it with --q-output.",
            )
        return fitting[0]
