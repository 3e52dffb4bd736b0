"""The fully connected baseline. It reads the same planes as the conv network, so only the layers differ."""

from torch import Tensor, nn

from model.board import CELLS, COLUMNS, ILLEGAL_REWARD
from model.networks.planes import PLANE_COUNT, Planes, playable_cells


class DenseQNet(nn.Module):
    def __init__(self, width: int = 128, layers: int = 3) -> None:
        super().__init__()
        self.planes = Planes()
        self.hidden = nn.ModuleList(
            nn.Linear(width if index else PLANE_COUNT * CELLS, width) for index in range(layers)
        )
        self.q = nn.Linear(width, COLUMNS)

    def forward(self, board: Tensor) -> Tensor:
        planes = self.planes(board)
        x = planes.flatten(1)
        for linear in self.hidden:
            x = linear(x).relu()
        is_open = playable_cells(planes).sum(dim=2).reshape(-1, COLUMNS)
        return self.q(x) * is_open + (1 - is_open) * ILLEGAL_REWARD
