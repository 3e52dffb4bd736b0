"""PyTorch's exporters are tried in turn. They run beside the network, so this side imports no torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from onnx import ModelProto

from export.capture import tinynn
from export.capture.exporter import Exporter
from export.capture.findings import Findings, Fork, Hazard, Ranges, Route, routes_of
from export.capture.joining import joined
from export.capture.tidy import tidy
from qship import BadInputError, CheckFailedError, QshipError
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.formats.onnx_file import onnx_contract, record_contract
from qship.formats.signature import Signature, TensorSpec
from qship.terminal.console import note
from verify.traits import DYNAMIC_CALLS

T = TypeVar("T")
OnNetwork = Callable[..., Any]  # It calls function(network, *arguments) in the network's process.
Allowed = Callable[[int], list[Array]]  # It returns that many real samples, stacked.
EXPORTERS = ["torchscript", "dynamo"]  # Each is a package beside this file. `auto` tries them in this order.

_SAMPLES, _SAMPLE_BYTES = 64, 20_000_000
_FROZEN_SIZE = (
    "The exporters keep only the traced size where forward uses one in range() or in a Python `if`. "
    "Use tensor ops there, or give that axis one size. "
    "For C and wasm a short list will do, such as --dim w=160,320,640."
)


class CaptureMismatchError(CheckFailedError):
    """The ONNX graph already differs from PyTorch. The other exporter may do better."""


class MixesSamplesError(BadInputError):
    """A branch on a tensor's values is taken by the whole batch, so the file has one batch size."""


def load_exporter(name: str) -> Exporter:
    return resolve_name(f"{__package__}.{name}:EXPORTER")


def with_each_exporter(
    on_network: OnNetwork,
    signature: Signature,
    asked: str,
    batch: int | None,
    finish: Callable[[ModelFile], T],
    allowed: Allowed | None = None,
    ranges: Ranges = (),
    on_routes: Callable[[list[Route]], None] = lambda routes: None,
) -> T:
    """Return `finish` of the first ONNX graph that it accepts. `on_routes` is told of its branches."""
    names = EXPORTERS if asked == "auto" else [asked]
    failure: QshipError | None = None
    refusal: QshipError | None = None
    for exporter in map(load_exporter, names):
        findings = _survey(on_network, exporter, allowed, ranges, batch)
        if findings.wrong:
            refusal = _refusal(findings.wrong)
            if findings.is_avoidable:
                continue
            break
        if findings.forks:
            _require_own_batch(findings.forks, batch)
            on_routes(list(routes_of(findings.forks)))
        if exporter.name != names[0]:
            note(f"Trying PyTorch's {exporter.name} exporter, which is slower and accepts more.")
        try:
            file = _export(on_network, signature, exporter, batch, findings)
        except BadInputError as error:
            failure = type(failure)(f"{failure.cause}\n{error.cause}", failure.remedy) if failure else error
            continue
        try:
            return finish(file)
        except CaptureMismatchError as error:
            failure = error
        except BadInputError as error:
            failure = error
            if exporter.is_hopeless(file, error, findings):
                break
    if refusal:
        raise refusal from failure
    assert failure
    if isinstance(failure, CaptureMismatchError) and signature.dims:
        raise CaptureMismatchError(failure.cause, _FROZEN_SIZE) from failure
    raise failure


def _require_own_batch(forks: Fork | Route, batch: int | None) -> None:
    if batch != 1:
        raise MixesSamplesError(
            f"The batch cannot change, since all its samples go one way at {next(routes_of(forks)).shown}",
            "Leave out --batch, or choose for each sample with torch.where.",
        )


def with_tinynn(
    on_network: OnNetwork, native_groups: bool, allowed: Allowed | None = None, ranges: Ranges = ()
) -> ModelFile:
    # TinyNeuralNetwork traces the network, and so has the hazards of the first exporter.
    findings = _survey(on_network, load_exporter(EXPORTERS[0]), allowed, ranges, 1)
    if findings.wrong:
        raise _refusal(findings.wrong)
    if findings.forks:
        raise CheckFailedError(
            f"Tracing would freeze the branch at {next(routes_of(findings.forks)).shown}",
            "Leave out --converter tinynn. qship's own converter keeps both sides.",
        )
    content = on_network(tinynn.convert, native_groups, findings)
    return ModelFile.of_tflite(content, Path("tflite"))


def _export(
    on_network: OnNetwork, signature: Signature, exporter: Exporter, batch: int | None, findings: Findings
) -> ModelFile:
    if findings.forks:
        trace = partial(_export_route, on_network, signature, exporter, findings)
        model = joined(findings.forks, signature, trace)
    else:
        model = tidy(on_network(exporter.to_onnx, batch, findings), exporter, signature, batch)
    if findings.calls & DYNAMIC_CALLS:  # The graph has these layers in float.
        record_contract(model, replace(onnx_contract(model), precision="int8-dynamic"))
    return ModelFile.of_onnx(model, Path("onnx"))


def _export_route(
    on_network: OnNetwork, signature: Signature, exporter: Exporter, findings: Findings, route: Route
) -> ModelProto:
    conditions = [TensorSpec(f"qship_condition{x}", (1,), "bool") for x in range(len(route.conditions))]
    longer = replace(signature, outputs=(*signature.outputs, *conditions))
    content = on_network(exporter.route_to_onnx, replace(findings, forks=None), route, longer)
    return tidy(content, exporter, longer, 1)


def _survey(
    on_network: OnNetwork, exporter: Exporter, allowed: Allowed | None, ranges: Ranges, batch: int | None
) -> Findings:
    findings: Findings = on_network(exporter.survey, [] if allowed else None, ranges, batch)
    if not (allowed and findings.needs_samples):
        return findings
    count = min(_SAMPLES, max(2, _SAMPLE_BYTES // sum(x.nbytes for x in findings.example)))
    samples = [list(sample) for sample in zip(*allowed(count), strict=True)]
    return on_network(exporter.survey, samples, ranges, batch)


def _refusal(hazard: Hazard) -> CheckFailedError:
    return CheckFailedError(f"{hazard.cause}\n{hazard.harm}, so nothing was written.", f"{hazard.remedy}.")
