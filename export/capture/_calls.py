"""What runs beside the network. A worker imports this module to call them, so it imports nothing itself."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qship.loading.network import Network


def to_onnx(network: "Network", exporter: str, batch: int | None) -> tuple[bytes, list[str]]:
    from export.capture import exporters

    return exporters.to_onnx(network, exporter, batch)


def to_tflite_with_tinynn(network: "Network", native_groups: bool) -> bytes:
    from export.capture.exporters import examples_for
    from export.capture.tinynn import convert

    with network.code.running("converting with TinyNeuralNetwork", "Try --converter builtin."):
        return convert(network.module, examples_for(network), native_groups)
