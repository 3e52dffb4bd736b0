"""Leave as few reshapes as possible, since most runtimes copy for each.

An elementwise op that broadcasts nothing can run in any shape. Tensors that such ops and reshapes connect
form a family, whose ops all run in the shape that needs the fewest reshapes around them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from export.ir.builder import GraphBuilder, rebuild
from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait
from qship.arrays import Shape

_MOST_AXES = 4  # Every target broadcasts over so many.


@dataclass
class _Family:
    """A tensor here stands for all its reshapes too."""

    reshapes: int = 0
    results: set[Tensor] = field(default_factory=set)  # Of its elementwise ops.
    operands: dict[Tensor, None] = field(default_factory=dict)
    widths: set[int] = field(default_factory=set)  # Of constant vectors, which need the last axis kept.
    wanted: dict[tuple[Tensor, Shape], None] = field(default_factory=dict)  # By all other readers.

    def best_shape(self) -> Shape | None:
        shapes = dict.fromkeys([*(x.shape for x in self.operands), *(shape for _, shape in self.wanted)])
        fitting = [x for x in shapes if 0 < len(x) <= _MOST_AXES and self.widths <= {x[-1]}]
        best = min(fitting, key=self._cost, default=None)
        return best if best and self._cost(best) < self.reshapes else None

    def _cost(self, shape: Shape) -> float:
        needs = {*self.wanted, *((x, shape) for x in self.operands)}
        moved = [x for x, needed in needs if needed != (shape if x in self.results else x.shape)]
        # Back ends take care to move no booleans.
        return float("inf") if any(x.dtype == "bool" for x in moved) else len(moved)


def drop_reshapes(graph: Graph) -> Counter[str]:
    codes = {op.code for op in graph.ops}
    if {"RESHAPE", "TRANSPOSE"} <= codes:
        for _ in range(2):  # Each step can give the other more to do.
            _transpose_before_reshaping(graph)
            _choose_shapes(graph)
    elif "RESHAPE" in codes:
        _choose_shapes(graph)
    return Counter()


def _choose_shapes(graph: Graph) -> None:
    g = GraphBuilder(graph)
    shapes: dict[Tensor, Shape] = {}
    for family in _families(graph):
        if shape := family.best_shape():
            shapes.update(dict.fromkeys(family.results, shape))

    def replacement(op: Op) -> list[Tensor] | None:
        result = op.data if op.code == "RESHAPE" else None
        if shape := shapes.get(op.output):
            operands = [x if _is_broadcast(x) else g.reshaped(x, shape) for x in op.inputs]
            result = g.emit(op.code, operands, op.output.dtype, **op.options)
        elif _reads_rows(op) and (before := g.producers.get(op.data)) and before.code == "RESHAPE":
            op.inputs[0] = before.data if before.data.shape else op.data
        return [g.reshaped(result, op.output.shape)] if result else None

    rebuild(g, replacement)
    graph.drop_unused_ops()


def _families(graph: Graph) -> Iterable[_Family]:
    origins: dict[Tensor, Tensor] = {}
    leaders: dict[Tensor, Tensor] = {}

    def leader(tensor: Tensor) -> Tensor:
        while (above := leaders.get(tensor, tensor)) is not tensor:
            leaders[tensor] = leaders.get(above, above)
            tensor = above
        return tensor

    free = set(filter(_runs_in_any_shape, graph.ops))
    for op in graph.ops:
        if op.code == "RESHAPE":
            origins[op.output] = origins.get(op.data, op.data)
            leaders[leader(op.output)] = leader(op.data)
        elif op in free:
            for x in _computed(op):
                leaders[leader(op.output)] = leader(x)
    families: defaultdict[Tensor, _Family] = defaultdict(_Family)
    wanted = list(graph.outputs.values())
    for op in graph.ops:
        if op.code == "RESHAPE":
            families[leader(op.output)].reshapes += 1
        elif op in free:
            family = families[leader(op.output)]
            family.results.add(op.output)
            family.operands.update((origins.get(x, x), None) for x in _computed(op))
            family.widths.update(x.size for x in op.inputs if _is_broadcast(x) and x.shape)
        elif not _reads_rows(op):
            wanted += _computed(op)
    for x in wanted:
        families[leader(x)].wanted[origins.get(x, x), x.shape] = None
    return [family for family in families.values() if family.reshapes and family.results]


def _computed(op: Op) -> list[Tensor]:
    return [x for x in op.inputs if x.data is None]


def _is_broadcast(x: Tensor) -> bool:
    return x.data is not None and len(x.shape) <= 1


def _runs_in_any_shape(op: Op) -> bool:
    return (
        op.has(Trait.ELEMENTWISE)
        and op.code != "PRELU"  # Some runtimes have it for images alone.
        and all(_is_broadcast(x) or x.shape == op.output.shape for x in op.inputs)
        and bool(_computed(op))
    )


def _reads_rows(op: Op) -> bool:
    return op.code == "FULLY_CONNECTED" and not op.option("keepNumDims")


def _transpose_before_reshaping(graph: Graph) -> None:
    """It acts where the reshape only adds axes of size 1. After the transpose, it may not be needed."""
    g, readers = GraphBuilder(graph), graph.readers()

    def replacement(op: Op) -> list[Tensor] | None:
        before = g.producers.get(op.data) if op.code == "TRANSPOSE" else None
        if not before or before.code != "RESHAPE" or len(readers[op.data]) > 1:
            return None
        kept = [axis for axis, size in enumerate(op.data.shape) if size != 1]
        if before.data.shape != tuple(op.data.shape[axis] for axis in kept):
            return None
        axes = [kept.index(axis) for axis in op.inputs[1].values.tolist() if axis in kept]
        return [g.reshaped(g.transposed(before.data, axes), op.output.shape)]

    rebuild(g, replacement)
    graph.drop_unused_ops()
