"""The built-in networks. Each maps a board (N, 6, 7) to Q-values (N, 7)."""

from collections.abc import Callable

from torch import nn

from model.networks.conv import ConvQNet
from model.networks.dense import DenseQNet
from model.networks.lines import LineQNet
from model.networks.original import ConvNetNoGroup7, ConvNetNoMem

# Checkpoints store these names, so they never change.
ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "lines": LineQNet,
    "conv": ConvQNet,
    "dense": DenseQNet,
    "ConvNetNoMem": ConvNetNoMem,
    "ConvNetNoGroup7": ConvNetNoGroup7,
}
