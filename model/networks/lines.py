"""A Q-network that passes messages between the 42 cells and the 69 lines of four.

One set of weights serves lines of all directions, and a line reaches three cells away in one step, where
a 3x3 conv needs three. So it learns several times faster than `conv` from the same positions.
"""

import torch
from torch import Tensor, nn

from model.board import CELLS, COLUMNS, ILLEGAL_REWARD, ROWS
from model.networks.planes import LINE, line_matrix
from model.networks.threats import CELL_FEATURES, LINE_FEATURES, Threats


def _convolved(conv: nn.Conv2d, cells: Tensor) -> Tensor:
    """`cells` is (N, 42, channels), and so stays channels-last in memory."""
    planes = cells.unflatten(1, (ROWS, COLUMNS)).permute(0, 3, 1, 2)
    return conv(planes).permute(0, 2, 3, 1).flatten(1, 2)


class _Block(nn.Module):
    gather: Tensor
    scatter: Tensor

    def __init__(self, channels: int, line_channels: int, hidden: int) -> None:
        super().__init__()
        self.register_buffer("gather", line_matrix().T.contiguous() / LINE**0.5, persistent=False)
        self.register_buffer("scatter", line_matrix() / LINE, persistent=False)
        self.to_lines = nn.Linear(channels, line_channels, bias=False)
        self.from_lines = nn.Linear(line_channels, channels, bias=False)
        self.vertical = nn.Conv2d(channels, hidden, (3, 1), padding=(1, 0))
        self.from_vertical = nn.Linear(hidden, channels, bias=False)

    def forward(self, cells: Tensor, lines: Tensor) -> tuple[Tensor, Tensor]:
        """A line hears from its four cells, and a cell from its lines, then from those above and below it."""
        lines = lines + self.gather @ self.to_lines(cells)
        cells = cells + self.from_lines(self.scatter @ lines.relu())
        return cells + self.from_vertical(_convolved(self.vertical, cells).relu()), lines


class LineQNet(nn.Module):
    def __init__(
        self, channels: int = 24, blocks: int = 3, head: int = 48, line_channels: int = 16, hidden: int = 24
    ) -> None:
        super().__init__()
        self.threats = Threats()
        self.cell_stem = nn.Linear(CELL_FEATURES, channels)
        # A bias for each cell. It has one axis, since the trainer tells biases from weights by that.
        self.place = nn.Parameter(0.1 * torch.randn(CELLS * channels))
        self.line_stem = nn.Linear(LINE_FEATURES, line_channels)
        self.blocks = nn.ModuleList(_Block(channels, line_channels, hidden) for _ in range(blocks))
        self.column = nn.Conv2d(channels, head, (ROWS, 1))
        self.landing = nn.Linear(channels, head, bias=False)
        self.mix = nn.Linear(head, head)
        self.context = nn.Linear(head, head, bias=False)
        self.q = nn.Linear(head, 1)

    def forward(self, board: Tensor) -> Tensor:
        cells, lines, playable = self.threats(board)
        cells = (self.cell_stem(cells.contiguous()) + self.place.reshape(1, CELLS, -1)).relu()
        lines = self.line_stem(lines.contiguous())
        for block in self.blocks:
            cells, lines = block(cells, lines)
        # A column is described by all its cells, by the cell where a disc would land, and by the others.
        landing = (cells * playable).unflatten(1, (ROWS, COLUMNS)).sum(dim=1)
        columns = (_convolved(self.column, cells) + self.landing(landing)).relu()
        columns = (self.mix(columns) + self.context(columns.mean(dim=1, keepdim=True))).relu()
        is_open = playable.reshape(-1, ROWS, COLUMNS).sum(dim=1)
        return self.q(columns).reshape(-1, COLUMNS) * is_open + (1 - is_open) * ILLEGAL_REWARD
