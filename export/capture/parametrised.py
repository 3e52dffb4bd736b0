"""Weights that torch's parametrisations compute from others, with ops that no file has."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList


@contextmanager
def weights_settled(network: nn.Module) -> Iterator[None]:
    """In eval mode each is a constant. One that rounds its weight stays, so that its scale is kept."""
    chains = [
        chain
        for chain in network.modules()
        if isinstance(chain, ParametrizationList)
        and not any(hasattr(x, "fake_quant_enabled") for x in chain.modules())
    ]
    for chain in chains:
        vars(chain)["forward"] = partial(Tensor.detach, chain())
    try:
        yield
    finally:
        for chain in chains:
            del vars(chain)["forward"]
