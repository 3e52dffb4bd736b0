"""This calls PyTorch's dynamo exporter, in the worker."""

import sys
from collections import deque
from typing import Any

import torch
from torch import nn

from export.capture.calls import READS, Place
from export.capture.dynamo.rewrites import DYNAMO_REWRITES
from export.capture.dynamo.size_floats import SIZE_FLOATS
from export.capture.findings import Findings, Pinned
from export.capture.preparing import FlatOutputs, example_batch, exporting, port_names
from export.capture.rewrites.mode import Rewriting
from export.capture.rewrites.table import Rewrites, methods_replaced
from export.capture.rewrites.varying import VARYING_REWRITES
from qship.loading.network import Network

_OPSET = 18


class _Pinning(Rewriting):
    """`torch.export` runs on tensors without data, so each read into Python gets a value from before."""

    def __init__(self, network: nn.Module, pinned: Pinned, rewrites: Rewrites) -> None:
        super().__init__({**DYNAMO_REWRITES, **rewrites, "stored_number": self._stored_number})
        self._stored = [
            (layer, name, float(value))
            for layer in network.modules()
            for name, value in (*layer.named_buffers(recurse=False), *layer.named_parameters(recurse=False))
            if value.numel() == 1 and not value.is_complex()
        ]
        self._pinned = {site: deque(values) for site, values in pinned.items()}

    def call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in READS and (values := self._pinned.get(Place.of(sys._getframe()).site)):
            values.rotate(-1)  # The exporter may run the network again.
            return values[-1]
        return super().call(name, func, args, kwargs)

    def _stored_number(self, x: Any) -> float:
        numbers = [number for layer, name, number in self._stored if getattr(layer, name) is x]
        return numbers[0] if numbers else float(x)


def to_onnx(network: Network, batch: int | None, findings: Findings) -> bytes:
    examples = example_batch(findings, batch or 2)  # A size of 1 would be taken for a constant.
    mode = _Pinning(network.module, findings.pinned, VARYING_REWRITES if network.signature.dims else {})
    module = FlatOutputs(network, mode, copies_inputs=findings.writes_inputs)
    # With bounds, torch refuses whatever it cannot prove for all sizes. The gate tries them instead.
    axes = [dict.fromkeys(spec.open_axes, torch.export.Dim.AUTO) for spec in network.signature.inputs]
    if batch is None:
        size = torch.export.Dim("batch")
        axes = [{0: size, **own} for own in axes]
    shapes = (tuple(axes),) if any(axes) else None
    options = {"dynamic_shapes": shapes, "opset_version": _OPSET, **port_names(network)}
    options["custom_translation_table"] = SIZE_FLOATS
    # The survey has passed these checks, which would fix the batch size of a packed sequence.
    unchecked = {x: lambda *_: None for x in network.module.modules() if isinstance(x, nn.RNNBase)}
    with exporting(network, "dynamo"), methods_replaced("check_forward_args", unchecked):
        try:
            program = torch.onnx.export(module, examples, dynamo=True, verbose=False, **options)
        except torch.onnx.OnnxExporterError as error:
            raise error.__cause__ or error from None  # Its own text is only advice on filing a report.
    assert program
    graph = program.model.graph
    # onnxscript's optimiser names the bounds of a Clip after its input, and keeps only the last of each name.
    for value in [value for node in graph for value in node.inputs if value and not value.producer()]:
        if value.const_value is not None and value.name not in graph.initializers:
            graph.register_initializer(value)
    return program.model_proto.SerializeToString()
