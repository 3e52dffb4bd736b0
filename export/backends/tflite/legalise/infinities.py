"""Infinities. Micro and LiteRT's reference kernels clamp them to ±3.4e38 after arithmetic."""

import math
from collections import Counter

from export.ir.builder import rebuild
from export.ir.graph import Graph, Op, Tensor
from export.ir.intervals import LARGEST_FLOAT
from export.ir.ops import Trait
from export.ir.ranges import Ranges
from export.lowering.arithmetic import compare, maximum, minimum, select, unary
from export.lowering.value import Builder

_CLAMPING = ("ADD", "SUB", "MUL", "DIV", "REDUCE_MAX", "REDUCE_MIN", "MAX_POOL_2D")
_SATURATING = ("SOFTMAX", "EXP", "LOGISTIC", "TANH", "ARG_MAX", "ARG_MIN")  # 3.4e38 is as good to these.
_LARGEST_LOGIT = 1e26


def restore_infinities(graph: Graph) -> Counter[str]:
    """It acts where one from a mask or a logarithm can show, or where the model looks for one."""
    ranges, sides = Ranges(graph, likely=True), {}
    shown, sought = set(graph.outputs.values()), set()
    for op in reversed(graph.ops):
        if op.code in _CLAMPING and op.output.dtype == "float32":
            if op.output in sought:
                sides[op] = [-math.inf, math.inf]
            elif op.output in shown and (infinite := list(filter(math.isinf, ranges[op.output]))):
                sides[op] = infinite
        if op.has(Trait.COMPARES):
            if any(x.data is not None and math.isinf(ranges.magnitude(x)) for x in op.inputs):
                sought.update(op.inputs)
        elif op.code not in _SATURATING and not op.has(Trait.WEIGHTED):
            for tensors in (shown, sought):
                if not tensors.isdisjoint(op.outputs):
                    tensors.update(op.carried)
    g = Builder(graph)

    def replacement(op: Op) -> list[Tensor] | None:
        if op not in sides:
            return None
        x = g.value(g.emit(op.code, op.inputs, **op.options))
        for end in sides[op]:
            x = select(compare("EQUAL", x, math.copysign(LARGEST_FLOAT, end)), end, x)
        return [x.plain()]

    return rebuild(g, replacement) if sides else Counter()


def bound_huge_logits(graph: Graph) -> Counter[str]:
    """With AVX-512, XNNPACK's LOGISTIC gives NaN from 4e26 on. A layer's results are taken to be smaller."""
    ranges, huge = Ranges(graph, likely=True), set(graph.inputs.values())
    for op in graph.ops:
        if op.has(Trait.WEIGHTED) or op.code == "BATCH_MATMUL":
            continue
        if any(ranges.magnitude(x) > _LARGEST_LOGIT for x in op.carried if x in huge or x.data is not None):
            huge.update(op.outputs)
    g, unbounded = Builder(graph), {op for op in graph.ops if op.code == "LOGISTIC" and op.output in huge}

    def replacement(op: Op) -> list[Tensor] | None:
        if op not in unbounded:
            return None
        bounded = minimum(maximum(g.value(op.data), -_LARGEST_LOGIT), _LARGEST_LOGIT)
        return [unary("LOGISTIC", bounded).plain()]

    return rebuild(g, replacement) if unbounded else Counter()
