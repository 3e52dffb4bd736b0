"""Trying PyTorch's exporters in turn. This side imports no torch: the exporters run where the network is."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from export.capture import remote
from export.capture.findings import Findings, Guess, Ranges
from export.capture.prospects import dynamo_may_accept
from export.capture.tidy import tidy
from qship import BadInputError, CheckFailedError, QshipError
from qship.arrays import Array
from qship.console import note
from qship.formats.model_file import ModelFile
from qship.signature import Signature

T = TypeVar("T")
OnNetwork = Callable[..., Any]  # Calls function(network, *arguments) in the process that holds the network.
Allowed = Callable[[int], list[Array]]  # So many real samples, stacked.
EXPORTERS = ("torchscript", "dynamo")

_SAMPLES, _SAMPLE_BYTES = 64, 20_000_000


class CaptureMismatchError(CheckFailedError):
    """The ONNX form already differs from PyTorch. The other exporter may do better."""


def with_each_exporter(
    on_network: OnNetwork,
    signature: Signature,
    exporter: str,
    batch: int | None,
    finish: Callable[[ModelFile], T],
    allowed: Allowed | None = None,
    ranges: Ranges = (),
) -> T:
    """The TorchScript exporter is several times quicker, and the dynamo exporter accepts more."""
    findings = _survey(on_network, allowed, ranges, batch)
    failure: QshipError | None = None
    for name in _order(exporter, findings):
        if name == "dynamo" and exporter == "auto":
            note("Trying PyTorch's dynamo exporter, which is slower and accepts more.")
        try:
            file = _export(on_network, signature, name, batch, findings)
        except BadInputError as error:
            failure = (
                error if failure is None else type(failure)(f"{failure.cause}\n{error.cause}", failure.remedy)
            )
            continue
        try:
            return finish(file)
        except CaptureMismatchError as error:
            failure = CheckFailedError(error.cause, error.remedy)
        except BadInputError as error:
            failure = error
            if name == "torchscript" and not dynamo_may_accept(file, error, findings.calls):
                break
    if guess := findings.wrong or findings.lost_write:
        raise _refusal(guess) from failure
    assert failure
    raise failure


def with_tinynn(
    on_network: OnNetwork, native_groups: bool, allowed: Allowed | None = None, ranges: Ranges = ()
) -> ModelFile:
    findings = _survey(on_network, allowed, ranges, 1)
    if guess := findings.wrong or findings.lost_write:
        raise _refusal(guess)
    content = on_network(remote.to_tflite_with_tinynn, native_groups, findings)
    return ModelFile.of_tflite(content, Path("tflite"))


def _export(
    on_network: OnNetwork, signature: Signature, exporter: str, batch: int | None, findings: Findings
) -> ModelFile:
    content = on_network(remote.to_onnx, exporter, batch, findings)
    model = tidy(content, signature, batch)
    del content  # Writing it again takes twice its size.
    return ModelFile.of_onnx(model, Path("onnx"))


def _survey(on_network: OnNetwork, allowed: Allowed | None, ranges: Ranges, batch: int | None) -> Findings:
    findings: Findings = on_network(remote.survey, [] if allowed else None, ranges, batch)
    if not (allowed and findings.needs_samples):
        return findings
    count = min(_SAMPLES, max(2, _SAMPLE_BYTES // sum(x.nbytes for x in findings.example)))
    samples = [list(sample) for sample in zip(*allowed(count), strict=True)]
    return on_network(remote.survey, samples, ranges, batch)


def _order(exporter: str, findings: Findings) -> list[str]:
    asked = list(EXPORTERS) if exporter == "auto" else [exporter]
    if findings.wrong and not findings.dynamo_may_help:
        return []
    if findings.wrong or findings.lost_write:
        return [name for name in asked if name == "dynamo"]
    return asked


def _refusal(guess: Guess) -> CheckFailedError:
    return CheckFailedError(f"{guess.cause}\n{guess.harm}, so nothing was written.", f"{guess.remedy}.")
