"""Reshape a tensor once, instead of each of several results computed from it."""

from collections import Counter, defaultdict
from typing import TypeAlias

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait

_Chain: TypeAlias = list[Op]  # From the first op after the shared tensor to the RESHAPE.


def share_reshapes(graph: Graph) -> Counter[str]:
    """Planes such as `(board > 0).float()` are each reshaped for stacking. Reshape the board instead."""
    producers, readers = graph.producers(), graph.readers()
    chains: defaultdict[tuple[Tensor, tuple[int, ...]], list[_Chain]] = defaultdict(list)
    for op in graph.ops:
        chain = [op] if op.code == "RESHAPE" else []
        while chain and _is_pointwise(before := producers.get(chain[0].inputs[0])):
            assert before
            if len(readers[before.output]) > 1:
                break
            chain.insert(0, before)
        if len(chain) > 1 and chain[0].inputs[0].dtype == "float32":
            chains[chain[0].inputs[0], op.output.shape].append(chain)
    places = {op: place for place, op in enumerate(graph.ops)}
    inserted: dict[Op, Op] = {}
    dropped = set()
    for (source, shape), group in chains.items():
        if len(group) < 2:
            continue
        shared = Tensor(shape, source.dtype, source=group[0][-1].output.source)
        inserted[min((chain[0] for chain in group), key=places.__getitem__)] = Op(
            "RESHAPE", [source, group[0][-1].inputs[1]], [shared]
        )
        for *steps, reshape in group:
            steps[0].inputs[0] = shared
            for step in steps:
                step.output.shape = shape
            steps[-1].outputs = reshape.outputs
            dropped.add(reshape)
    graph.ops = [each for op in graph.ops if op not in dropped for each in (inserted.get(op), op) if each]
    return Counter()


def _is_pointwise(op: Op | None) -> bool:
    return (
        op is not None
        and (op.code == "CAST" or op.has(Trait.COMPARES))
        and all(x.data is not None and not x.shape for x in op.inputs[1:])
    )
