"""Booleans and integers, carried as float32: the one type that every op has on every runtime.

That is done only where it is provably exact. Other integers stay in int32.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from export.backends.tflite.legalise.int32 import in_int32
from export.ir.builder import rebuild
from export.ir.graph import Graph, Op, Tensor
from export.ir.intervals import LARGEST_EXACT
from export.ir.ops import Trait
from export.ir.ranges import Ranges
from export.lowering.arithmetic import maximum, mul, sub
from export.lowering.value import Builder, Value

_LOGIC: dict[str, Callable[..., Value]] = {
    "LOGICAL_AND": mul,
    "LOGICAL_OR": maximum,
    "LOGICAL_NOT": lambda x: sub(1.0, x),
}


def carry_integers_as_floats(graph: Graph) -> Counter[str]:
    return _carry(graph, prefer_int32=False)


def carry_booleans_as_floats(graph: Graph) -> Counter[str]:
    """The quantiser takes booleans as floats. What arrives as int32 stays so if it can."""
    return _carry(graph, prefer_int32=True)


def _carry(graph: Graph, prefer_int32: bool) -> Counter[str]:
    originals = {op: list(op.inputs) for op in graph.ops if any(map(_is_whole, op.carried))}
    if not originals and not any(_is_whole(op.output) for op in graph.ops):
        return Counter()
    g, ranges = Builder(graph), Ranges(graph)
    wide = _too_wide_for_floats(graph, ranges)
    bounds = {op: [ranges[x] for x in op.carried] for op in originals}
    types = {op: [x.dtype for x in op.inputs] for op in graph.ops}

    def replacement(op: Op) -> Sequence[Tensor] | None:
        if op.code == "CAST":  # A cast of a whole number waits until an op needs that type.
            waits = op in originals and op.output.dtype == "int32"
            return [op.data if waits else g.converted(op.data, op.output.dtype)]
        if op.code in _LOGIC:
            if all(x.dtype == "bool" and x.data is None for x in op.inputs):
                return None
            result = _LOGIC[op.code](*(g.value(g.converted(x, "float32")) for x in op.inputs))
            return [result.plain()]
        if op not in originals:
            op.inputs = list(map(g.converted, op.inputs, types[op]))
            return None
        arrives_whole = all(x.dtype == "int32" for x in op.carried)
        dtype = "int32" if op in wide or (prefer_int32 and arrives_whole) else "float32"
        names = op.definition.operands
        op.inputs = [
            g.converted(x, dtype if names[min(place, len(names) - 1)] in ("x", "y", "parts*") else old)
            for place, (x, old) in enumerate(zip(op.inputs, types[op], strict=True))
        ]
        return in_int32(g, op, bounds[op]) if dtype == "int32" else _in_floats(g, op)

    return rebuild(g, replacement)


def _is_whole(tensor: Tensor) -> bool:
    return tensor.dtype in ("bool", "int32", "int16", "int8", "uint8") and tensor.quantisation is None


def _in_floats(g: Builder, op: Op) -> Sequence[Tensor] | None:
    if op.has(Trait.COMPARES) or op.code in ("ARG_MAX", "ARG_MIN"):
        return None
    if op.code == "RESHAPE":
        return [g.reshaped(op.data, op.output.shape)]
    results = g.emit_many(op.code, op.inputs, **op.options)
    return [g.converted(results[0], "int32")] if op.code == "DIV" else results


def _too_wide_for_floats(graph: Graph, ranges: Ranges) -> set[Op]:
    """Rounding keeps the order of numbers. So an op that only picks among them may round, if its result
    is small anyway, or is only wanted as a float."""

    def small(tensor: Tensor) -> bool:
        return tensor.dtype != "int32" or ranges.magnitude(tensor) < LARGEST_EXACT

    def picks(op: Op) -> bool:
        return op.has(Trait.MOVES | Trait.SELECTS) or op.code in ("ABS", "NEG")

    from_floats: set[Tensor] = set()  # Large, perhaps, but float32 holds them.

    def fits(tensor: Tensor) -> bool:
        return tensor in from_floats or small(tensor)

    for op in graph.ops:
        if (op.code == "CAST" and op.data.dtype == "float32") or (picks(op) and all(map(fits, op.carried))):
            from_floats.update(op.outputs)
    needed, wide = set(graph.outputs.values()), set()
    for op in reversed(graph.ops):
        if op.code == "CAST":
            exact = op.output.dtype == "float32" or op.data.dtype != "int32"
        elif picks(op):
            exact = fits(op.output) or needed.isdisjoint(op.outputs)
        elif op.has(Trait.COMPARES):
            exact = any(map(small, op.carried)) or all(map(fits, op.carried))
        else:
            exact = small(op.output) and all(map(small if op.code == "DIV" else fits, op.carried))
        if not exact:
            wide.add(op)
            needed.update(op.carried)
    return wide
