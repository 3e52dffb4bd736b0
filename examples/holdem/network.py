"""Nono's Q-network. It imports only torch, so `--arch network.py:NonoNet` works from any folder."""

import torch
from torch import Tensor, nn


class CardReader(nn.Module):
    """Maps the (N, 2, 4, 13) card grid to the logits of beating 1, 2, 4 and 8 random hands."""

    def __init__(self) -> None:
        super().__init__()
        # A rank's count shows pairs and sets, five ranks in a row a straight, and a suit's row a flush.
        # Sums and maxima over the suits make all four alike, so that need not be learned.
        self.ranks = nn.Sequential(nn.Conv2d(2, 16, 1), nn.ReLU())
        self.runs = nn.Sequential(nn.Conv2d(16, 12, (1, 5), padding=(0, 2)), nn.ReLU())
        self.suits = nn.Sequential(nn.Conv2d(2, 12, (1, 13)), nn.ReLU())
        self.suit_counts = nn.Sequential(nn.Conv2d(2, 12, 1), nn.ReLU())
        self.judge = nn.Sequential(
            nn.Linear(16 + 12 * 13 + 3 * 12, 96), nn.ReLU(), nn.Linear(96, 48), nn.ReLU(), nn.Linear(48, 4)
        )

    def forward(self, cards: Tensor) -> Tensor:
        ranks = self.ranks(cards.sum(2, keepdim=True))
        runs = self.runs(ranks)
        found = [
            ranks.amax((2, 3)),
            runs.flatten(1),
            runs.amax((2, 3)),
            self.suits(cards).amax((2, 3)),
            self.suit_counts(cards.sum(3, keepdim=True) - 2).amax((2, 3)),
        ]
        return self.judge(torch.cat(found, dim=1))


class NonoNet(nn.Module):
    """The values of calling, raising half the pot, raising the pot and going all-in. A fold is worth 0."""

    def __init__(self) -> None:
        super().__init__()
        self.reader = CardReader()
        self.values = nn.Sequential(
            nn.Linear(4 + 28, 96), nn.ReLU(), nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 4)
        )

    def situation(self, cards: Tensor, context: Tensor) -> Tensor:
        return torch.cat([4 * torch.sigmoid(self.reader(cards)) - 1, context], dim=1)

    def forward(self, cards: Tensor, context: Tensor) -> Tensor:
        return self.values(self.situation(cards, context))
