"""Functions that Micro lacks, from those that it has."""

import math
from collections import Counter

import numpy as np

from export.ir.builder import rebuild
from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait
from export.lowering.arithmetic import add, maximum, minimum, mul, sub, unary
from export.lowering.functions import gelu, power
from export.lowering.movement import take
from export.lowering.value import Builder, Value

_LONGEST_TABLE = 64  # On each side of 0.


def spell_out_gelu(graph: Graph) -> Counter[str]:
    g = Builder(graph)

    def replacement(op: Op) -> list[Tensor] | None:
        return [gelu(g.value(op.data), op.option("approximate")).plain()] if op.code == "GELU" else None

    return rebuild(g, replacement)


def spell_out_powers(graph: Graph) -> Counter[str]:
    """It needs one constant exponent or base. Micro cannot run the others."""
    g, stepped = Builder(graph), _before_a_step(graph)

    def replacement(op: Op) -> list[Tensor] | None:
        if op.code != "POW":
            return None
        base, exponent = (x.data.item() if x.data is not None and x.size == 1 else None for x in op.inputs)
        if exponent is not None:
            result = power(g.value(op.inputs[0]), exponent)
        elif base is not None and base > 0:
            x = g.value(op.inputs[1])
            result = _exact_at_whole_numbers(base, x) if op in stepped else _exponential(base, x)
        else:
            return None
        return [g.reshaped(result.plain(), op.output.shape)]

    return rebuild(g, replacement)


def _exponential(base: float, x: Value) -> Value:
    return unary("EXP", mul(x, math.log(base)))


def _exact_at_whole_numbers(base: float, x: Value) -> Value:
    """`(10 ** x).long()` must not be 99 at 2. A table gives the nearest whole power."""
    most = int(min(_LONGEST_TABLE, 87 / max(abs(math.log(base)), 1e-9)))
    whole = minimum(maximum(unary("ROUND", x), -most), most)
    table = x.builder.lift(base ** np.arange(-most, most + 1.0))
    return mul(
        take(table, 0, add(whole, most).reshape([x.size])).reshape(x.shape), _exponential(base, sub(x, whole))
    )


def _before_a_step(graph: Graph) -> set[Op]:
    """Finds the ops whose last bit a rounding or a comparison may magnify."""
    tensors: set[Tensor] = set()
    ops = set()
    for op in reversed(graph.ops):
        steps = op.code in ("CAST", "CEIL", "FLOOR", "FLOOR_MOD", "ROUND") or op.has(Trait.COMPARES)
        if steps or (not tensors.isdisjoint(op.outputs) and not op.has(Trait.WEIGHTED)):
            tensors.update(op.carried)
            ops.add(op)
    return ops
