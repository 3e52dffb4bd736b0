"""What our networks compute from the board before any learned layer."""

import torch
from torch import Tensor, nn

from model.board import CELLS, COLUMNS, ROWS

LINE = 4
PLANE_COUNT = 13


def line_matrix() -> Tensor:
    """Return a (42, 69) matrix of the cells that make up each line of four."""
    lines = [
        [(row + step * up) * COLUMNS + column + step * right for step in range(LINE)]
        for up, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        for row in range(ROWS - (LINE - 1) * up)
        for column in range(COLUMNS)
        if 0 <= column + (LINE - 1) * right < COLUMNS
    ]
    return torch.zeros(CELLS, len(lines)).scatter_(0, torch.tensor(lines).T, 1.0)


class LineCounter(nn.Module):
    """Holds the constants with which a module counts the discs in each line of four."""

    lines: Tensor
    cells_of_lines: Tensor
    scale: Tensor
    row_sign: Tensor

    def __init__(self, **more: Tensor) -> None:
        super().__init__()
        constants = {
            "lines": line_matrix(),
            "cells_of_lines": line_matrix().T.contiguous(),
            "scale": torch.tensor([0.25, 0.35, 0.6, 1.0] * 2).reshape(1, 2 * LINE, 1),
            "row_sign": torch.tensor([1.0, -1.0] * (ROWS // 2)).repeat_interleave(COLUMNS).reshape(1, 1, -1),
        }
        for name, value in (constants | more).items():
            self.register_buffer(name, value, persistent=False)


class Planes(LineCounter):
    """Maps (N, 6, 7) to (N, 13, 6, 7), with ops that TFLite Micro and old browser runtimes have.

    The planes are the mover's discs, the opponent's, empty cells, playable cells, and the rows whose
    threats favour the mover. The rest count, for each side, the lines through an empty cell that are still
    open and hold at least 0, 1, 2 and 3 of its discs, scaled down.
    """

    least: Tensor

    def __init__(self) -> None:
        # These lie halfway between whole numbers, so that rounding cannot change a comparison.
        super().__init__(least=torch.arange(LINE).reshape(1, 1, LINE, 1) - 0.5)

    def forward(self, board: Tensor) -> Tensor:
        flat = board.reshape(-1, 1, CELLS)
        mover, opponent = (flat > 0).float(), (flat < 0).float()
        empty = 1 - (mover + opponent)
        playable = torch.cat([empty[:, :, :COLUMNS], empty[:, :, COLUMNS:] - empty[:, :, :-COLUMNS]], dim=2)
        # The first player gains from threats in odd rows, and the second from those in even rows.
        moved_first = ((mover - opponent).sum(dim=2, keepdim=True) > -0.5).float()
        good_rows = (2 * moved_first - 1) * self.row_sign

        # One rival disc makes a line's count negative: it is no longer open.
        sides = torch.cat([mover - LINE * opponent, opponent - LINE * mover], dim=1)
        counts = (sides.reshape(-1, CELLS) @ self.lines).reshape(-1, 2, 1, self.lines.shape[1])
        open_lines = (counts > self.least).float().reshape(-1, self.lines.shape[1])
        through_cell = (open_lines @ self.cells_of_lines).reshape(-1, 2 * LINE, CELLS) * self.scale * empty
        planes = torch.cat([mover, opponent, empty, playable, good_rows, through_cell], dim=1)
        return planes.reshape(-1, PLANE_COUNT, ROWS, COLUMNS)


def playable_cells(planes: Tensor) -> Tensor:
    """Return the (N, 1, 6, 7) plane that marks where a disc would land in each column."""
    return planes[:, 3:4]
