"""Functions of one tensor. However many ops spell one, a lookup table can take their place."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from export.ir import shapes
from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import OpDef, Trait
from export.quantise.flow import carries, computed
from qship.arrays import Array

Function = Callable[[Array], Array]
_LONGEST_CHAIN = 4  # Every op rounds, so a longer one is better off as a table.
_STEPS = ("CEIL", "FLOOR", "ROUND", "SIGN")
# These have integer rules, but a long chain around one is better off as a table.
_CURVED = ("ELU", "HARD_SWISH", "LOGISTIC", "RSQRT", "SQUARE", "TANH")
_LOOKUP = OpDef(("x",), Trait.ELEMENTWISE, {}, shapes.same)


@dataclass(eq=False)
class Lookup(Op):
    """Stands for `steps`, which lead from its input to its output. It stays inside the quantiser."""

    steps: list[Op] = field(default_factory=list)

    @property
    def definition(self) -> OpDef:
        return _LOOKUP

    def spelled_out(self) -> list[Op]:
        """The steps get tensors of their own, since another table may begin with the same steps."""
        own = {op.output: replace(op.output) for op in self.steps[:-1]}
        return [
            Op(op.code, [own.get(x, x) for x in op.inputs], [own.get(op.output, op.output)], op.options)
            for op in self.steps
        ]


def function_of(op: Op) -> Function:
    """Gives the function of a `Lookup`, or of an elementwise op with one operand."""

    def function(x: Array) -> Array:
        values: dict[Tensor, Any] = {op.data: x.astype(np.float32)}
        with np.errstate(all="ignore"):
            for step in op.steps if isinstance(op, Lookup) else [op]:
                operands = [values[each] if each.data is None else each.data.ravel() for each in step.inputs]
                values[step.output] = step.evaluate(*operands).astype(step.output.dtype)
        return values[op.output].astype(np.float64)

    return function


def with_lookups(graph: Graph, dtype: str, has_rule: Callable[[Op], object]) -> Graph:
    """Only tensors inside a table vanish. `has_rule` says whether an op can compute in integers itself."""
    roots: dict[Tensor, Tensor] = {}
    steps: dict[Tensor, dict[Op, None]] = {}
    ops = []
    for op in graph.ops:
        sources = {roots.get(tensor, tensor) for tensor in computed(op.inputs)}
        if len(sources) == 1 and _is_pointwise(op, root := sources.pop(), dtype):
            chain = {step: None for tensor in op.inputs for step in steps.get(tensor, ())} | {op: None}
            roots[op.output], steps[op.output] = root, chain
            if _needs_table(list(chain), dtype, has_rule):
                op = Lookup("LOOKUP", [root], op.outputs, steps=list(chain))
        ops.append(op)
    collapsed = replace(graph, ops=ops)
    collapsed.drop_unused_ops()
    return collapsed


def _is_pointwise(op: Op, root: Tensor, dtype: str) -> bool:
    """The straight pieces of an int16 table would blur a jump."""
    jumps = op.code in _STEPS or (op.code, op.data.dtype) == ("CAST", "float32")
    return (
        op.definition.evaluate is not None
        and not (jumps and dtype == "int16")
        and (root.dtype, root.shape) == ("float32", op.output.shape)
        and all(tensor.data is None or tensor.size == 1 for tensor in op.inputs)
    )


def _needs_table(chain: list[Op], dtype: str, has_rule: Callable[[Op], object]) -> bool:
    """Plain ops are preferred where they will do: an NPU has those, and no GATHER."""

    def lacks_integer_op(op: Op) -> bool:
        match op.code:
            case "CAST":
                return op.data.dtype == "float32"
            case "DIV":
                return op.inputs[1].data is None
            case "SELECT_V2":  # One table rounds less than two products and a sum.
                return dtype == "int8" and bool(computed(op.carried))
        return not has_rule(op) or op.code in _STEPS or (op.code, dtype) == ("ELU", "int16")

    # Sums, clamps and comparisons of whole numbers stay exact, however many there are.
    curves = any(op.code in _CURVED or (op.code == "MUL" and len(computed(op.inputs)) == 2) for op in chain)
    is_long = sum(not carries(op) for op in chain) > _LONGEST_CHAIN
    is_logic = any(op.has(Trait.COMPARES) for op in chain)
    return any(map(lacks_integer_op, chain)) or (curves and is_long and not is_logic)
