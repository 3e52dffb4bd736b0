"""Capturing a network at one choice of its sizes, where it cannot be captured with them open."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from export.capture.attempts import OnNetwork
from qship.dimensions import Sizes
from qship.formats.signature import Signature

if TYPE_CHECKING:
    from qship.loading.network import Network


def at_sizes(on_network: OnNetwork, sizes: Sizes) -> tuple[OnNetwork, Signature]:
    """Gives the means to reach the network as if it had these sizes alone, and its signature there."""

    def on_fixed_network(function: Callable[..., Any], *arguments: Any) -> Any:
        return on_network(_call_at, sizes, function, *arguments)

    return on_fixed_network, on_fixed_network(getattr, "signature")


def _call_at(network: "Network", sizes: Sizes, function: Callable[..., Any], *arguments: Any) -> Any:
    inputs = tuple(replace(spec, shape=spec.shape_at(sizes)) for spec in network.signature.inputs)
    fixed = type(network)(network.original, network.arch, inputs, network.code, network.input_ranges)
    return function(fixed, *arguments)
