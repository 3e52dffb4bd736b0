"""Checking a graph against the op table. It reads no weights, so it is cheap enough to follow every pass."""

import math
from itertools import zip_longest

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import OPS, Trait
from export.ir.printer import format_type


class InvalidGraphError(Exception):
    """A fault in the code that made the graph, not in the user's model."""


def validate(graph: Graph, after: str = "") -> None:
    """`after` names the step to blame."""
    known: set[Tensor] = set(graph.inputs.values())
    faults: dict[tuple[object, ...], str] = {}  # A long graph repeats a few forms of op.
    blame = f"After {after}, " if after else ""
    for place, op in enumerate(graph.ops):
        form = op.code, len(op.inputs), *op.options, *[(x.shape, x.dtype) for x in op.inputs + op.outputs]
        if form not in faults:
            faults[form] = _form_fault(op) or _type_fault(op) or _shape_fault(op)
        fault = faults[form] if known.isdisjoint(op.outputs) else "writes a tensor again"
        for tensor in op.inputs:
            if tensor.data is None and tensor not in known:
                fault = "reads a tensor before it is computed"
            elif tensor.data is not None and tensor.data.shape != tensor.shape:
                fault = "reads a constant whose data has another shape"
        if fault:
            operands, results = (", ".join(map(format_type, side)) for side in (op.inputs, op.outputs))
            raise InvalidGraphError(f"{blame}op {place}, {op.code}({operands}) -> {results}, {fault}.")
        known.update(op.outputs)
    for name, tensor in graph.outputs.items():
        if tensor not in known:
            raise InvalidGraphError(f"{blame}the output {name} is never computed.")


def _form_fault(op: Op) -> str:
    if op.code not in OPS:
        return "is not in the op table"
    names = op.definition.operands
    least, most = len(names) - names[-1].endswith("?"), math.inf if names[-1].endswith("*") else len(names)
    if not least <= len(op.inputs) <= most:
        return f"should have the operands {', '.join(names)}"
    if not op.outputs or (len(op.outputs) > 1 and not op.definition.many_outputs):
        return f"has {len(op.outputs)} outputs"
    if unknown := op.options.keys() - op.definition.attributes.keys():
        return f"has no attribute {min(unknown)}"
    return ""


def _type_fault(op: Op) -> str:
    if op.code in ("CAST", "QUANTIZE", "DEQUANTIZE", "POW", "PRELU"):
        return ""
    if op.has(Trait.MOVES | Trait.SELECTS | Trait.ELEMENTWISE | Trait.REDUCES):
        types = {tensor.dtype for tensor in op.carried}
        if len(types) > 1:
            return "mixes types"
        if {tensor.dtype for tensor in op.outputs} != ({"bool"} if op.has(Trait.COMPARES) else types):
            return "gives the wrong type"
    return ""


def _shape_fault(op: Op) -> str:
    shape = op.output.shape
    if op.has(Trait.ELEMENTWISE) and op.code != "SELECT":  # Its condition may pick whole rows.
        for size, *sizes in zip_longest(shape[::-1], *(x.shape[::-1] for x in op.inputs), fillvalue=1):
            if size not in sizes or not set(sizes) <= {1, size}:
                return "does not broadcast to its output"
    elif op.code in ("RESHAPE", "TRANSPOSE", "CONCATENATION", "SPLIT", "REVERSE_V2", "SOFTMAX"):
        if sum(x.size for x in op.carried) != sum(x.size for x in op.outputs):
            return "changes the number of values"
    elif op.has(Trait.WEIGHTED) and shape[-1] != op.inputs[1].shape[op.definition.channel_axis]:
        return "has weights for another number of channels"
    return ""
