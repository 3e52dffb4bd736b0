"""This calls PyTorch's TorchScript exporter, in the worker."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from export.capture.findings import Findings
from export.capture.preparing import FlatOutputs, example_batch, exporting, port_names
from export.capture.rewrites.mode import Rewriting
from export.capture.rewrites.table import Rewrites
from export.capture.rewrites.varying import VARYING_REWRITES
from export.capture.torchscript import spectra  # noqa: F401
from export.capture.torchscript.aliases import CARRIED_WRITES, is_basic
from export.capture.torchscript.rewrites import TRACER_REWRITES
from export.capture.torchscript.traced_sizes import TracedSizes, lengths_followed, sizes_followed
from qship.dimensions import Dimension
from qship.loading.conversions import replaced
from qship.loading.network import LARGE_SAMPLE, Network
from qship.loading.operands import tensors_in

_OPSET = 17
_LOGICAL = {form.format(op) for op in ("and", "or", "xor") for form in ("__{}__", "__r{}__", "bitwise_{}")}


class _Tracing(Rewriting):
    """Adds the tracer's own rewrites, and carries each write to a view through to the view's parent."""

    def __init__(self, sizes: TracedSizes, rewrites: Rewrites) -> None:
        super().__init__({**TRACER_REWRITES, **rewrites})
        self._views: dict[int, tuple[Tensor, Tensor, Any]] = {}  # Each has its parent and its index there.
        self._sizes = sizes  # The tracer makes tensors of sizes, and those need no rewrite.

    def call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in _LOGICAL:  # The tracer has no op for `flag & tensor`.
            args = tuple(torch.tensor(x) if isinstance(x, bool) else x for x in args)
        operands = list(tensors_in((args, kwargs)))
        if name in ("size", "shape", "numel") or (operands and all(x in self._sizes for x in operands)):
            result = self._sizes.compute(func, args, kwargs)
            for tensor in tensors_in(result):
                self._sizes.add(tensor)
            return result
        args = tuple(map(self._sizes.as_operand, args))
        kwargs = {key: self._sizes.as_operand(value) for key, value in kwargs.items()}
        if name in CARRIED_WRITES and id(args[0]) in self._views:
            # The tracer loses a write to a view, as in `planes[:, 0][mask] = 1`.
            _, parent, index = self._views[id(args[0])]
            changed = parent[index].clone()
            if name == "copy_" and args[1:] and isinstance(args[1], Tensor):  # The exporter has no such op.
                changed = args[1].to(changed.dtype).expand_as(changed).clone()
            else:
                super().call(name, func, (changed, *args[1:]), kwargs)
            self.call("__setitem__", Tensor.__setitem__, (parent, index, changed), {})
            return changed
        result = super().call(name, func, args, kwargs)
        if name == "__getitem__" and is_basic(args[1], self._sizes):
            self._views[id(result)] = result, *args
        return result


def to_onnx(network: Network, batch: int | None, findings: Findings) -> bytes:
    # The tracer seldom takes a size of 1 for a constant, so one sample will do where two take much memory.
    count = batch or (1 if sum(x.size for x in findings.example) >= LARGE_SAMPLE else 2)
    module, options = network.module, port_names(network)
    sizes = TracedSizes(vary := bool(network.signature.dims))
    if not isinstance(module, torch.jit.ScriptModule):
        module = FlatOutputs(network, _Tracing(sizes, VARYING_REWRITES if vary else {}))
    axes = {name: {0: "batch"} for names in options.values() for name in names} if batch is None else {}
    for spec in network.signature.inputs:
        for axis, size in enumerate(spec.shape):
            if isinstance(size, Dimension):
                axes.setdefault(spec.name, {})[axis] = size.name
    options["dynamic_axes"] = axes
    content: Any = io.BytesIO()
    examples = example_batch(findings, count)
    with (
        exporting(network, "torchscript"),
        lengths_followed(None if vary else count) if axes else contextlib.nullcontext(),
        sizes_followed(network.module, sizes) if vary else contextlib.nullcontext(),
        _without_importing_onnx(),
    ):
        if isinstance(module, FlatOutputs) and any(
            isinstance(x, torch.jit.ScriptModule) for x in module.modules()
        ):
            # The exporter's own trace cannot call into TorchScript, as a wrapper or --pin does.
            module = torch.jit.trace(module, examples, check_trace=False)
        export = partial(torch.onnx.export, module, examples, content, dynamo=False, opset_version=_OPSET)
        try:
            export(**options)
        except torch.onnx.errors.UnsupportedOperatorError as first:
            # That error names one op and no module. This way all such ops stay in the graph, to be listed.
            try:
                export(operator_export_type=torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH, **options)
            except Exception:
                raise first from None
    return content.getvalue()


@contextlib.contextmanager
def _without_importing_onnx() -> Iterator[None]:
    """The tracer imports onnx only to add custom functions, which would add a third to an export."""
    try:
        from torch.onnx._internal.torchscript_exporter import onnx_proto_utils as utils

        original = utils._add_onnxscript_fn
    except (ImportError, AttributeError):
        yield
        return

    def add_functions(model_bytes: bytes, custom_opsets: Any) -> bytes:
        return original(model_bytes, custom_opsets) if custom_opsets else model_bytes

    with replaced(utils, "_add_onnxscript_fn", add_functions):
        yield
