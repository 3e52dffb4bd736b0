"""Torch's parametrisations compute weights from others, with ops that no file has."""

from contextlib import AbstractContextManager
from functools import partial

from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

from export.capture.rewrites.table import methods_replaced


def weights_settled(network: nn.Module) -> AbstractContextManager[None]:
    """In eval mode each is a constant. One that rounds its weight stays, so that its scale is kept."""
    chains = [
        chain
        for chain in network.modules()
        if isinstance(chain, ParametrizationList)
        and not any(hasattr(x, "fake_quant_enabled") for x in chain.modules())
    ]
    return methods_replaced("forward", {chain: partial(Tensor.detach, chain()) for chain in chains})
