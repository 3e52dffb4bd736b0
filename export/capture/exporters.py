"""PyTorch to ONNX, on the worker's side."""

import builtins
import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from export.capture.findings import Findings
from export.capture.forms.quantised import batch_norms_folded
from export.capture.padded_encoders import padding_zeroed
from export.capture.parametrised import weights_settled
from export.capture.plain_forms import PlainForms
from export.capture.survey import survey
from qship.console import silenced_output
from qship.loading.network import LARGE_SAMPLE, Network
from qship.loading.outputs import named_outputs

OPSETS = {"torchscript": 17, "dynamo": 18}


class _FlatOutputs(nn.Module):
    def __init__(self, network: nn.Module, forms: PlainForms, copies_inputs: bool) -> None:
        super().__init__()
        self.qship_inner, self.forms, self.copies_inputs, self.training = network, forms, copies_inputs, False

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        own = [x.clone() for x in inputs] if self.copies_inputs else inputs
        with self.forms:
            outputs = named_outputs(self.qship_inner(*own)).values()
        # One tensor cannot carry both an input's name and an output's.
        return tuple(x.clone() if any(x is given for given in inputs) else x for x in outputs)

    def train(self, mode: bool = True) -> "_FlatOutputs":
        return self  # The network is in eval mode already, and exported programs refuse the call.


def to_onnx(network: Network, exporter: str, batch: int | None, findings: Findings | None = None) -> bytes:
    """A batch of None is left open."""
    findings = findings or survey(network, None)
    signature, module, traces = network.signature, network.module, exporter == "torchscript"
    names = {
        "input_names": [s.name for s in signature.inputs],
        "output_names": [s.name for s in signature.outputs],
    }
    # Exporters may take a size of 1 for a constant. The tracer seldom does, so it gets one large sample.
    is_large = traces and sum(x.size for x in findings.example) >= LARGE_SAMPLE
    count = batch or (1 if is_large else 2)
    examples = tuple(torch.tensor(x if count == 1 else np.concatenate([x] * count)) for x in findings.example)
    forms = PlainForms({} if traces else findings.pinned, carry_writes=traces or not findings.lost_write)
    is_script = isinstance(module, torch.jit.ScriptModule)
    flat = module if is_script else _FlatOutputs(module, forms, copies_inputs=bool(findings.lost_write))
    remedy = "Replace that op, or keep that step outside the network."
    with (
        network.code.running(f"capturing {network.arch} with PyTorch's {exporter} exporter", remedy),
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
        _traced_lengths(count) if traces and batch is None else contextlib.nullcontext(),
        batch_norms_folded(module),
        padding_zeroed(module),
        weights_settled(module),
    ):
        return (_trace if traces else _compile)(
            flat, examples, batch is None, opset_version=OPSETS[exporter], **names
        )


def _trace(module: nn.Module, examples: tuple[Tensor, ...], open_batch: bool, **options: Any) -> bytes:
    content: Any = io.BytesIO()
    names = options["input_names"] + options["output_names"]
    axes = {name: {0: "batch"} for name in names} if open_batch else None
    export = partial(torch.onnx.export, module, examples, content, dynamo=False, dynamic_axes=axes, **options)
    with _quietly(), _without_importing_onnx():
        try:
            export()
        except torch.onnx.errors.UnsupportedOperatorError as first:
            # It names one op and no module. This way all such ops stay in the graph, to be listed.
            try:
                export(operator_export_type=torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH)
            except Exception:
                raise first from None
    return content.getvalue()


def _compile(module: nn.Module, examples: tuple[Tensor, ...], open_batch: bool, **options: Any) -> bytes:
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in examples),) if open_batch else None
    try:
        with _quietly():
            program = torch.onnx.export(
                module, examples, dynamo=True, dynamic_shapes=shapes, verbose=False, **options
            )
    except torch.onnx.OnnxExporterError as error:
        raise error.__cause__ or error from None  # Its own text is only advice on filing a report.
    assert program
    graph = program.model.graph
    # onnxscript's optimiser names the bounds of a Clip after its input, and keeps only the last of each name.
    for value in [value for node in graph for value in node.inputs if value and not value.producer()]:
        if value.const_value is not None and value.name not in graph.initializers:
            graph.register_initializer(value)
    return program.model_proto.SerializeToString()


@contextlib.contextmanager
def _traced_lengths(batch: int) -> Iterator[None]:
    """`len(x)` must be a plain number, which freezes the batch. The tracer follows `x.size(0)`."""
    plain = builtins.len

    def length(x: Any, /) -> int:
        size = plain(x)
        return x.size(0) if size == batch and type(x) is Tensor else size

    builtins.len = length
    try:
        yield
    finally:
        builtins.len = plain


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters print whole graphs when they fail, some of it from C++."""
    logging.disable(logging.CRITICAL)
    try:
        with silenced_output():
            yield
    finally:
        logging.disable(logging.NOTSET)


@contextlib.contextmanager
def _without_importing_onnx() -> Iterator[None]:
    """The tracer imports onnx only to add custom functions, which would add a third to an export."""
    try:
        from torch.onnx._internal.torchscript_exporter import onnx_proto_utils as utils

        original = utils._add_onnxscript_fn
    except (ImportError, AttributeError):
        yield
        return
    utils._add_onnxscript_fn = lambda model_bytes, custom_opsets: (
        original(model_bytes, custom_opsets) if custom_opsets else model_bytes
    )
    try:
        yield
    finally:
        utils._add_onnxscript_fn = original
