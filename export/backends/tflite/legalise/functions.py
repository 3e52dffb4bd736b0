"""Functions that Micro lacks, from those that it has."""

from collections import Counter

from export.ir.builder import rebuild
from export.ir.graph import Graph, Op, Tensor
from export.lowering.functions import gelu, power
from export.lowering.value import Builder


def spell_out_gelu(graph: Graph) -> Counter[str]:
    g = Builder(graph)

    def replacement(op: Op) -> list[Tensor] | None:
        return [gelu(g.value(op.data), op.option("approximate")).plain()] if op.code == "GELU" else None

    return rebuild(g, replacement)


def spell_out_powers(graph: Graph) -> Counter[str]:
    """Those with one constant exponent. Micro cannot run the others."""
    g = Builder(graph)

    def replacement(op: Op) -> list[Tensor] | None:
        if op.code != "POW" or op.inputs[1].data is None or op.inputs[1].size > 1:
            return None
        return [g.reshaped(power(g.value(op.data), op.inputs[1].values.item()).plain(), op.output.shape)]

    return rebuild(g, replacement)
