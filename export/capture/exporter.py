"""What capture needs from one of PyTorch's ONNX exporters.

Both the main process and the PyTorch worker load an exporter, so it imports torch and onnx only when called.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto

    from export.capture.findings import Findings, Ranges, Route
    from export.capture.watching import WriteTracker
    from qship import BadInputError
    from qship.arrays import Array
    from qship.formats.model_file import ModelFile
    from qship.formats.signature import Signature
    from qship.loading.network import Network


class Exporter(ABC):
    name: str
    flags: tuple[str, ...]  # These torch functions return True while it runs, and libraries branch on them.
    follows_items: bool  # It keeps the results of `.item()` and `.tolist()` as values of the graph.

    def survey(
        self, network: "Network", samples: "list[list[Array]] | None", ranges: "Ranges", batch: int | None
    ) -> "Findings":
        """This runs in the worker, and finds what this exporter would get wrong."""
        from export.capture.survey import survey

        return survey(network, self, samples, ranges, batch)

    @abstractmethod
    def to_onnx(self, network: "Network", batch: int | None, findings: "Findings") -> bytes:
        """This runs in the worker. A batch of None is left dynamic."""

    def route_to_onnx(
        self, network: "Network", findings: "Findings", route: "Route", signature: "Signature"
    ) -> bytes:
        """This runs in the worker. `signature` has the route's conditions as its last outputs."""
        from export.capture.routes import trace_route

        return trace_route(network, self, findings, route, signature)

    def write_tracker(self) -> "Callable[[], WriteTracker | None]":
        """An exporter that loses some in-place writes returns the means to find them."""
        return lambda: None

    def tidy(self, graph: "GraphProto", signature: "Signature") -> None:
        """Remove this exporter's own quirks from its graph."""
        return

    def is_hopeless(self, file: "ModelFile", error: "BadInputError", findings: "Findings") -> bool:
        """Tell whether the next exporter's graph would be refused just as this one was."""
        return False
