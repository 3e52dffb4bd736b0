"""A network needs this preparation for either exporter."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from export.capture.findings import Findings
from export.capture.rewrites.dynamic_layers import float_twins
from export.capture.rewrites.mode import Rewriting
from export.capture.rewrites.padded_encoders import padding_zeroed
from export.capture.rewrites.parametrised import weights_settled
from export.capture.rewrites.quantised import batch_norms_folded
from qship.loading.network import Network
from qship.terminal.console import silenced_output


class FlatOutputs(nn.Module):
    """Runs the network with its calls rewritten, and returns its outputs as one tuple."""

    def __init__(self, network: Network, mode: Rewriting, copies_inputs: bool = False) -> None:
        super().__init__()
        self.qship_inner, self._outputs_in, self.training = network.module, network.outputs_in, False
        self.mode, self.copies_inputs = mode, copies_inputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        own = [x.clone() for x in inputs] if self.copies_inputs else inputs
        with self.mode:
            outputs = self._outputs_in(self.qship_inner(*own)).values()
        # One tensor cannot carry both an input's name and an output's.
        return tuple(x.clone() if any(x is given for given in inputs) else x for x in outputs)

    def train(self, mode: bool = True) -> Self:
        return self  # The network is in eval mode already, and exported programs refuse the call.


def example_batch(findings: Findings, count: int) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(x if count == 1 else np.concatenate([x] * count)) for x in findings.example)


def port_names(network: Network) -> dict[str, Any]:
    return {
        "input_names": [spec.name for spec in network.signature.inputs],
        "output_names": [spec.name for spec in network.signature.outputs],
    }


@contextlib.contextmanager
def exporting(network: Network, exporter: str) -> Iterator[None]:
    """Within this, layers are rewritten and any error becomes a `BadInputError`."""
    remedy = "Replace that op, or keep that step outside the network."
    with (
        network.code.running(f"capturing {network.arch} with PyTorch's {exporter} exporter", remedy),
        torch.no_grad(),
        float_twins(network.module),
        batch_norms_folded(network.module),
        padding_zeroed(network.module),
        weights_settled(network.module),
        silenced_output(),  # The exporters print whole graphs when they fail, some of it from C++.
    ):
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
