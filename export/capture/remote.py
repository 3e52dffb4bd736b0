"""What runs beside the network. A worker imports this module to call them, so it imports nothing itself."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from export.capture.exporter import Exporter
    from export.capture.findings import Findings, Ranges
    from qship.arrays import Array
    from qship.loading.network import Network


def survey(
    network: "Network",
    exporter: "Exporter",
    samples: "list[list[Array]] | None",
    ranges: "Ranges",
    batch: int | None,
) -> "Findings":
    from export.capture import survey

    return survey.survey(network, exporter, samples, ranges, batch)


def to_tflite_with_tinynn(network: "Network", native_groups: bool, findings: "Findings") -> bytes:
    import torch

    from export.capture.tinynn import convert

    with network.code.running("converting with TinyNeuralNetwork", "Try --converter builtin."):
        return convert(network.module, tuple(map(torch.tensor, findings.example)), native_groups)
