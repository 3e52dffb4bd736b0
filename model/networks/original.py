"""The two networks of the 4inarow project, with the layer names that its checkpoints use."""

import torch
from torch import Tensor, nn

from model.board import CELLS, COLUMNS


class _ThreeConvs(nn.Module):
    def __init__(self, groups: int) -> None:
        super().__init__()
        self.l1 = nn.Conv2d(3, 60, 5, padding=2, groups=groups)
        self.l2 = nn.Conv2d(60, 120, 3, padding=1)
        self.l3 = nn.Conv2d(120, 60, 1)

    def features(self, board: Tensor) -> Tensor:
        # Casting before stacking keeps booleans out of shape ops, which most runtimes refuse.
        x = torch.stack([(board < 0).float(), (board == 0).float(), (board > 0).float()], dim=1)
        for conv in (self.l1, self.l2, self.l3):
            x = conv(x).relu()
        return x.flatten(1)


class ConvNetNoMem(_ThreeConvs):
    def __init__(self) -> None:
        super().__init__(groups=3)
        self.l4 = nn.Linear(60 * CELLS, COLUMNS)

    def forward(self, board: Tensor) -> Tensor:
        return self.l4(self.features(board))


class ConvNetNoGroup7(_ThreeConvs):
    def __init__(self) -> None:
        super().__init__(groups=1)
        self.l4 = nn.Linear(60 * CELLS, 500)
        self.l5 = nn.Linear(500, 200)
        self.l6 = nn.Linear(200, 50)
        self.l7 = nn.Linear(50, COLUMNS)

    def forward(self, board: Tensor) -> Tensor:
        x = self.features(board)
        for linear in (self.l4, self.l5, self.l6):
            x = linear(x).relu()
        return self.l7(x)
