"""What the `lines` network computes from the board before any learned layer."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from model.board import CELLS, COLUMNS, ROWS
from model.networks.planes import LINE, LineCounter

CELL_FEATURES, LINE_FEATURES = 22, 2 * LINE


class Threats(LineCounter):
    """Maps boards to features of their cells (N, 42, 22) and lines (N, 69, 8), and their playable cells.

    A line says, for each side, whether it is still open and holds at least 0, 1, 2 and 3 of its discs.
    A threat is an empty cell that would give a side four. Everything is a sum or a clamp of whole
    numbers, so it survives rounding to integers and needs no comparison, which accelerators often lack.
    """

    cells_above: Tensor
    more_than: Tensor

    def __init__(self) -> None:
        super().__init__(
            cells_above=torch.kron(torch.ones(ROWS, ROWS).triu(1), torch.eye(COLUMNS)),
            more_than=torch.arange(LINE).reshape(1, 1, LINE, 1) - 1.0,
        )

    def forward(self, board: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        flat = board.reshape(-1, 1, CELLS).clamp(-1, 1)
        mover, opponent = flat.relu(), (-flat).relu()
        empty = 1 - (mover + opponent)
        playable = empty - _one_row_up(empty)
        # The first player gains from threats in odd rows, and the second from those in even rows.
        turn = (2 * flat.sum(dim=2, keepdim=True) + 1).clamp(-1, 1)
        good_rows = turn * self.row_sign

        # One rival disc makes a line's count negative: it is no longer open.
        sides = torch.cat([mover - LINE * opponent, opponent - LINE * mover], dim=1)
        counts = (sides @ self.lines).reshape(-1, 2, 1, self.lines.shape[1])
        lines = (counts - self.more_than).clamp(0, 1).reshape(-1, LINE_FEATURES, self.lines.shape[1])
        through_cell = (lines @ self.cells_of_lines) * empty
        threats = through_cell[:, LINE - 1 :: LINE].clamp(0, 1)
        cells = [
            mover,
            opponent,
            empty,
            playable,
            _one_row_up(playable),
            good_rows,
            good_rows * empty,
            good_rows * self.row_sign,  # The turn, in every cell.
            through_cell * self.scale,
            threats * good_rows,
            (threats @ self.cells_above).clamp(0, 1),  # Anywhere over a threat, where play seldom gets.
            pad(threats[:, :, COLUMNS:], (0, COLUMNS)),  # Just under one, where the other side cannot play.
        ]
        return torch.cat(cells, dim=1).transpose(1, 2), lines.transpose(1, 2), playable.transpose(1, 2)


def _one_row_up(cells: Tensor) -> Tensor:
    return pad(cells[:, :, :-COLUMNS], (COLUMNS, 0))
