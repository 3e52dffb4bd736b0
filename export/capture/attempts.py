"""Trying PyTorch's exporters in turn. This side imports no torch: the exporters run where the network is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from export.capture._calls import to_onnx, to_tflite_with_tinynn
from export.capture.tidy import tidy
from qship import BadInputError, CheckFailedError, QshipError
from qship.console import note
from qship.formats.model_file import ModelFile
from qship.signature import Signature

T = TypeVar("T")
OnNetwork = Callable[..., Any]  # Calls function(network, *arguments) in the process that holds the network.
EXPORTERS = ("torchscript", "dynamo")


@dataclass(frozen=True)
class Captured:
    file: ModelFile
    doubts: list[str] = field(default_factory=list)  # Each becomes a warning.


class CaptureMismatchError(CheckFailedError):
    """The ONNX form already differs from PyTorch. The other exporter may do better."""


def with_each_exporter(
    on_network: OnNetwork,
    signature: Signature,
    exporter: str,
    batch: int | None,
    finish: Callable[[Captured], T],
) -> T:
    """The TorchScript exporter is several times quicker, and the dynamo exporter accepts more."""
    failure: QshipError | None = None
    for name in EXPORTERS if exporter == "auto" else [exporter]:
        if failure:
            note("Trying PyTorch's dynamo exporter, which is slower and accepts more.")
        try:
            content, frozen_at = on_network(to_onnx, name, batch)
        except BadInputError as error:
            failure = (
                error if failure is None else type(failure)(f"{failure.cause}\n{error.cause}", failure.remedy)
            )
            continue
        try:
            return finish(Captured(ModelFile.of_onnx(tidy(content, signature, batch), Path("onnx"))))
        except CaptureMismatchError as error:
            hint = f"Tracing froze a value at {'; '.join(frozen_at[:3])}. Use torch.where instead."
            failure = CheckFailedError(error.cause, hint if frozen_at else error.remedy)
        except BadInputError as error:
            failure = error
    assert failure
    raise failure


def with_tinynn(on_network: OnNetwork, native_groups: bool) -> Captured:
    return Captured(
        ModelFile.parse(on_network(to_tflite_with_tinynn, native_groups), "tflite", Path("tflite"))
    )
