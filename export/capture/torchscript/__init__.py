"""The exporter that is built on TorchScript's tracer, which is deprecated but several times quicker.

Everything that serves it alone is in this folder. To drop it, delete the folder, and its name in `EXPORTERS`
and in `--exporter`.
"""

from typing import TYPE_CHECKING

from export.capture.exporter import Exporter

if TYPE_CHECKING:
    from onnx import GraphProto

    from export.capture.findings import Findings
    from export.capture.watching import WriteTracker
    from qship import BadInputError
    from qship.formats.model_file import ModelFile
    from qship.formats.signature import Signature
    from qship.loading.network import Network


class TorchScript(Exporter):
    name = "torchscript"
    flags = ("torch.jit.is_tracing", "torch.onnx.is_in_onnx_export")
    follows_items = False

    def to_onnx(self, network: "Network", batch: int | None, findings: "Findings") -> bytes:
        from export.capture.torchscript.tracing import to_onnx

        return to_onnx(network, batch, findings)

    def write_tracker(self) -> "type[WriteTracker]":
        from export.capture.torchscript.aliases import Aliases

        return Aliases

    def tidy(self, graph: "GraphProto", signature: "Signature") -> None:
        from export.capture.torchscript.tidy import restore_input_names, store_constants_once

        restore_input_names(graph, signature)
        store_constants_once(graph)

    def is_hopeless(self, file: "ModelFile", error: "BadInputError", findings: "Findings") -> bool:
        from export.capture.torchscript.prospects import dynamo_may_accept

        return not dynamo_may_accept(file, error, findings.calls)


EXPORTER = TorchScript()
