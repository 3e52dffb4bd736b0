"""A traced or exported program keeps the mode in which it was recorded, and `eval()` cannot change it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from qship import BadInputError

_FLAGS = ("training", "train", "use_input_stats")


def leave_training_with_scales(module: nn.Module) -> None:
    """PT2E records a graph for quantisation-aware training in training mode, so its flags are cleared."""
    aten = torch.ops.aten
    # Each op takes its training flag at this place.
    flags = {aten.batch_norm.default: 5, aten.dropout.default: 2, aten.dropout_.default: 2}
    for layer in module.modules():
        if not (
            isinstance(layer, torch.fx.GraphModule)
            and any(hasattr(x, "fake_quant_enabled") for x in layer.children())
        ):
            continue
        for node in layer.graph.nodes:
            if node.target in flags:
                node.update_arg(flags[node.target], False)
            elif node.target is aten.add_.Tensor and "num_batches_tracked" in str(node.args[0]):
                node.target = aten.add.Tensor
        layer.recompile()


def require_eval_mode(module: nn.Module, name: str) -> None:
    for op, arguments in _recorded_calls(module):
        # Without running statistics or a rate of dropout, the two modes are the same.
        differs = arguments.get("running_mean") is not None or arguments.get("p") or arguments.get("dropout")
        if differs and any(arguments.get(flag) is True for flag in _FLAGS):
            raise BadInputError(
                f"{name} was recorded in training mode: its {op} would not act as it does in use.",
                "Call model.eval() before torch.export.export or torch.jit.trace, or give the state dict.",
            )


def _recorded_calls(module: nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each op, with its arguments by name."""
    if isinstance(module, torch.jit.ScriptModule):
        if hasattr(module, "forward") and hasattr(module.forward, "inlined_graph"):
            yield from _script_calls(module.forward.inlined_graph)
        return
    if isinstance(module, torch.fx.GraphModule):
        for node in module.graph.nodes:
            if schema := getattr(node.target, "_schema", None):
                names = (argument.name for argument in schema.arguments)
                yield schema.name, dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    for child in module.children():
        yield from _recorded_calls(child)


def _script_calls(graph: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for node in graph.nodes():
        if node.kind().startswith("aten::") and any(f"bool {flag}" in node.schema() for flag in _FLAGS):
            names = (argument.name for argument in torch._C.parse_schema(node.schema()).arguments)
            values = (x.toIValue() if x.node().kind() == "prim::Constant" else x for x in node.inputs())
            yield node.kind(), dict(zip(names, values, strict=False))
