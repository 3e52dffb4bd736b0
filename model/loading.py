"""Loading a network with the built-in architectures and the Connect 4 encodings at hand."""

from qship.loading.load import adopt_network, load_network

__all__ = ["adopt_network", "load_network"]
