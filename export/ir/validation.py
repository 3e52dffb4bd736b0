"""Checking a graph against the op table. It reads no weights, so it is cheap enough to follow every pass."""

import math
from collections import Counter

from export.ir.graph import Graph, Op, Tensor
from export.ir.loops import flattened, has_loops, nested, scans_in
from export.ir.ops import OPS, Trait
from export.ir.printer import format_type
from export.ir.shapes import RunTimeShapeError


class InvalidGraphError(Exception):
    """A fault in the code that made the graph, not in the user's model."""


def validate(graph: Graph, after: str = "") -> None:
    """`after` names the step to blame."""
    known: set[Tensor] = set(graph.inputs.values())
    faults: dict[tuple[object, ...], str] = {}  # A long graph repeats a few kinds of op.
    blame = f"After {after}, " if after else ""
    for place, op in enumerate(graph.ops):
        key = op.code, len(op.inputs), str(op.options), *map(_outline, op.inputs + op.outputs)
        if key not in faults:
            faults[key] = _operand_fault(op) or _type_fault(op) or _shape_fault(op)
        fault = faults[key] if known.isdisjoint(op.outputs) else "writes a tensor again"
        for tensor in op.inputs:
            if tensor.data is None and not tensor.sizes and tensor not in known:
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
    if has_loops(graph.ops) and (fault := _loop_fault(graph)):
        raise InvalidGraphError(f"{blame}a loop {fault}.")


def _loop_fault(graph: Graph) -> str:
    steps = Counter(op.output for op in graph.ops if op.code == "SCAN")
    if steps != Counter(op.inputs[0] for op in graph.ops if op.code == "END_SCAN"):
        return "does not have one beginning and one end"
    items = nested(graph.ops)
    inside = {x for op in flattened(items) for x in op.outputs} - {x for item in items for x in item.outputs}
    if inside.intersection([*graph.outputs.values(), *(x for item in items for x in item.inputs)]):
        return "has a tensor of its body that is read outside it"
    for scan in scans_in(items):
        if not len(scan.states) == len(scan.begin.inputs) - 1 == scan.end.option("states"):
            return "ends with another number of states"
        for state in scan.states:
            if len(set(map(format_type, (state.initial, state.current, state.next, state.last)))) > 1:
                return f"changes the state {format_type(state.initial)} to {format_type(state.next)}"
    return ""


def _outline(tensor: Tensor) -> object:
    """Gives all that the checks read of a tensor. A constant may hold axes or sizes."""
    return (tensor.shape, tensor.dtype, tensor.sizes) if tensor.data is None else tensor


def _operand_fault(op: Op) -> str:
    if op.code not in OPS:
        return "is not in the op table"
    names = op.definition.operands
    least = max(len(names) - names[-1].endswith(("?", "*")), 1)
    most = math.inf if names[-1].endswith("*") else len(names)
    if not least <= len(op.inputs) <= most:
        return f"should have the operands {', '.join(names)}"
    if not op.outputs:
        return "has no outputs"
    if unknown := op.options.keys() - op.definition.attributes.keys():
        return f"has no attribute {min(unknown)}"
    return ""


def _type_fault(op: Op) -> str:
    if op.code in ("CAST", "QUANTIZE", "DEQUANTIZE", "EMBEDDING_LOOKUP", "POW", "PRELU"):
        return ""
    if op.has(Trait.MOVES | Trait.SELECTS | Trait.ELEMENTWISE | Trait.REDUCES):
        types = {tensor.dtype for tensor in op.carried}
        if len(types) > 1:
            return "mixes types"
        if {tensor.dtype for tensor in op.outputs} != ({"bool"} if op.has(Trait.COMPARES) else types):
            return "gives the wrong type"
    return ""


def _shape_fault(op: Op) -> str:
    try:
        shapes = op.definition.infer(op)
    except RunTimeShapeError:
        return ""
    except (ValueError, IndexError, ZeroDivisionError) as error:
        return f"breaks its shape rule: {error}"
    if len(shapes) != len(op.outputs):
        return f"should have {len(shapes)} outputs"
    for shape, tensor in zip(shapes, op.outputs, strict=True):
        if shape != tensor.shape:
            return f"should give the shape {list(shape)}"
    return ""
