"""Functions of one tensor. However many ops spell one, a lookup table can take their place."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from export.ir.curves import gelu
from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import OpDef, Trait
from export.quantise.flow import carries, computed
from qship.arrays import Array

Function = Callable[[Array], Array]
_LONGEST_CHAIN = 4  # Every op rounds, so a longer one is better off as a table.
_FUSED: dict[str, Function] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
}
_AS_IN_NUMPY = (
    "ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "SIGN", "SIN", "SQRT", "SQUARE", "TANH", "ZEROS_LIKE",
    "ADD", "MAXIMUM", "MINIMUM", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT",
    "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL",
)  # fmt: skip
_PLAIN: dict[str, Callable[..., Array]] = {
    **{code: getattr(np, code.lower()) for code in _AS_IN_NUMPY},
    "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide, "NEG": np.negative, "POW": np.power,
    "ROUND": np.rint, "FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod,
    "SELECT_V2": lambda condition, x, y: np.asarray(np.where(condition, x, y)),
    "CAST": _FUSED["NONE"], "RELU": _FUSED["RELU"], "RELU6": _FUSED["RELU6"],
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "ELU": lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))),
    "HARD_SWISH": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}  # fmt: skip

_WITH_OPTIONS: dict[str, Callable[[Op, Array], Array]] = {
    "LEAKY_RELU": lambda op, x: np.where(x > 0, x, x * op.option("alpha")),
    "GELU": lambda op, x: gelu(x, op.option("approximate")),
}
# What LiteRT or Micro lacks in integers, and what no few integer ops can do.
_STEPS = ("CEIL", "FLOOR", "ROUND", "SIGN")
_ONLY_AS_TABLES = (*_STEPS, "COS", "EXP", "FLOOR_DIV", "FLOOR_MOD", "GELU", "LOG", "POW", "SIN", "SQRT")
_CURVED = ("ELU", "HARD_SWISH", "LOGISTIC", "RSQRT", "SQUARE", "TANH")
_LOOKUP = OpDef(("x",), Trait.ELEMENTWISE, {})


@dataclass(eq=False)
class Lookup(Op):
    """Stands for `steps`, which lead from its input to its output. It stays inside the quantiser."""

    steps: list[Op] = field(default_factory=list)

    @property
    def definition(self) -> OpDef:
        return _LOOKUP

    def spelled_out(self) -> list[Op]:
        """With tensors of their own in between, since another table may begin with the same steps."""
        own = {op.output: replace(op.output) for op in self.steps[:-1]}
        return [
            Op(op.code, [own.get(x, x) for x in op.inputs], [own.get(op.output, op.output)], op.options)
            for op in self.steps
        ]


def function_of(op: Op) -> Function:
    """Of a `Lookup`, or of an elementwise op with one operand."""

    def function(x: Array) -> Array:
        values: dict[Tensor, Any] = {op.data: x.astype(np.float32)}
        with np.errstate(all="ignore"):
            for step in op.steps if isinstance(op, Lookup) else [op]:
                operands = [values[each] if each.data is None else each.data.ravel() for each in step.inputs]
                special = _WITH_OPTIONS.get(step.code)
                result = special(step, *operands) if special else _PLAIN[step.code](*operands)
                fused = _FUSED[step.activation]
                values[step.output] = fused(result).astype(step.output.dtype)
        return values[op.output].astype(np.float64)

    return function


def with_lookups(graph: Graph, dtype: str) -> Graph:
    """The same tensors, but for those that vanish inside a table."""
    roots: dict[Tensor, Tensor] = {}
    steps: dict[Tensor, dict[Op, None]] = {}
    ops = []
    for op in graph.ops:
        sources = {roots.get(tensor, tensor) for tensor in computed(op.inputs)}
        if len(sources) == 1 and _is_pointwise(op, root := sources.pop(), dtype):
            chain = {step: None for tensor in op.inputs for step in steps.get(tensor, ())} | {op: None}
            roots[op.output], steps[op.output] = root, chain
            if _needs_table(list(chain), dtype):
                op = Lookup("LOOKUP", [root], op.outputs, steps=list(chain))
        ops.append(op)
    collapsed = replace(graph, ops=ops)
    collapsed.drop_unused_ops()
    return collapsed


def _is_pointwise(op: Op, root: Tensor, dtype: str) -> bool:
    """The straight pieces of an int16 table would blur a jump."""
    jumps = op.code in _STEPS or (op.code, op.data.dtype) == ("CAST", "float32")
    return (
        (op.code in _PLAIN or op.code in _WITH_OPTIONS)
        and not (jumps and dtype == "int16")
        and (root.dtype, root.shape) == ("float32", op.output.shape)
        and all(tensor.data is None or tensor.size == 1 for tensor in op.inputs)
    )


def _needs_table(chain: list[Op], dtype: str) -> bool:
    """Plain ops are preferred where they will do: an NPU has those, and no GATHER."""

    def lacks_integer_form(op: Op) -> bool:
        match op.code:
            case "CAST":
                return op.data.dtype == "float32"
            case "DIV":
                return op.inputs[1].data is None
            case "SELECT_V2":  # One table rounds less than two products and a sum.
                return dtype == "int8" and bool(computed(op.carried))
        return op.code in _ONLY_AS_TABLES or (op.code, dtype) == ("ELU", "int16")

    # Sums, clamps and comparisons of whole numbers stay exact, however many there are.
    curves = any(op.code in _CURVED or (op.code == "MUL" and len(computed(op.inputs)) == 2) for op in chain)
    is_long = sum(not carries(op) for op in chain) > _LONGEST_CHAIN
    is_logic = any(op.has(Trait.COMPARES) for op in chain)
    return any(map(lacks_integer_form, chain)) or (curves and is_long and not is_logic)
