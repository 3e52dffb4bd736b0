"""The exporter that is built on `torch.export`. It takes seconds to start, and accepts the most."""

from typing import TYPE_CHECKING

from export.capture.exporter import Exporter

if TYPE_CHECKING:
    from export.capture.findings import Findings
    from qship.loading.network import Network


class Dynamo(Exporter):
    name = "dynamo"
    flags = ("torch.compiler.is_exporting", "torch.compiler.is_compiling", "torch.onnx.is_in_onnx_export")
    follows_items = True

    def to_onnx(self, network: "Network", batch: int | None, findings: "Findings") -> bytes:
        from export.capture.dynamo.exporting import to_onnx

        return to_onnx(network, batch, findings)


EXPORTER = Dynamo()
