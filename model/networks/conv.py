"""qship's own Q-network: residual convolutions over the planes, then a head that scores each column."""

from torch import Tensor, nn

from model.board import COLUMNS, ILLEGAL_REWARD, ROWS
from model.networks.planes import PLANE_COUNT, Planes, playable_cells


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu())).relu()


class ConvQNet(nn.Module):
    def __init__(self, channels: int = 24, blocks: int = 1, head: int = 48) -> None:
        super().__init__()
        self.planes = Planes()
        self.stem = nn.Conv2d(PLANE_COUNT, channels, 3, padding=1)
        self.blocks = nn.Sequential(*(_Block(channels) for _ in range(blocks)))
        self.column = nn.Conv2d(channels, head, (ROWS, 1))
        self.landing = nn.Conv2d(channels, head, 1, bias=False)
        self.summary = nn.Conv2d(head, head, (1, COLUMNS))
        self.context = nn.Conv2d(head, head, 1, bias=False)
        self.mix = nn.Conv2d(head, head, 1)
        self.q = nn.Conv2d(head, 1, 1)

    def forward(self, board: Tensor) -> Tensor:
        planes = self.planes(board)
        playable = playable_cells(planes)
        cells = self.blocks(self.stem(planes).relu())
        # A column is described by all its cells, by the cell where a disc would land, and by the others.
        columns = (self.column(cells) + self.landing((cells * playable).sum(dim=2, keepdim=True))).relu()
        columns = (self.mix(columns) + self.context(self.summary(columns).relu())).relu()
        q = self.q(columns).reshape(-1, COLUMNS)
        is_open = playable.sum(dim=2).reshape(-1, COLUMNS)
        return q * is_open + (1 - is_open) * ILLEGAL_REWARD
