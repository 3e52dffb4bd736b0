"""Nono's network in PyTorch: saving, loading and running it."""

import io
from pathlib import Path
from typing import BinaryIO

import torch

from examples.holdem.features import Floats
from examples.holdem.network import NonoNet
from qship import BadInputError

FORMAT_VERSION = 1


def save(network: NonoNet, file: BinaryIO) -> None:
    torch.save({"format_version": FORMAT_VERSION, "state_dict": network.state_dict()}, file)


def load(content: bytes, path: Path) -> NonoNet:
    remedy = "Give a nono.pth from `python -m examples.holdem train`, or its .tflite export."
    network = NonoNet().eval()
    try:
        stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        version = stored["format_version"]
        if version == FORMAT_VERSION:
            network.load_state_dict(stored["state_dict"])
            return network
    except Exception as error:  # torch raises half a dozen kinds for a damaged or foreign file.
        raise BadInputError(f"{path} is damaged, or is not a checkpoint of Nono.", remedy) from error
    raise BadInputError(f"{path} has format version {version}; this program reads {FORMAT_VERSION}.", remedy)


class TorchBrain:
    def __init__(self, network: NonoNet) -> None:
        torch.set_num_threads(1)  # Quicker at this size, and sums come out the same on any number of cores.
        self._network = network

    def __call__(self, cards: Floats, context: Floats) -> Floats:
        with torch.inference_mode():
            return self._network(torch.from_numpy(cards[None]), torch.from_numpy(context[None]))[0].numpy()
