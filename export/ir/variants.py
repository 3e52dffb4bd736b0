"""A network that needs plain numbers, lowered once for each choice from a short list of sizes.

The variants are joined into one graph for the quantiser, so that it rounds each weight once and gives the
inputs and outputs one scale. There each variant reads the input cut or repeated to its own size.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from export.ir.builder import GraphBuilder, add_output, rebuild
from export.ir.graph import Graph, Op, Tensor, fixed_at, integers
from export.ir.shapes import numbers
from export.ir.sizes import Dims, dimensions, minimum
from qship import BadInputError
from qship.dimensions import Sizes, show_sizes

MOST_VARIANTS = 16
_SOURCE = "variants/Choose"  # This marks the ops that pick one variant's result.


@dataclass
class Variants(Graph):
    """It has the ops of all the cases. Each case has a size that is 1 where it applies, and else 0."""

    cases: list[tuple[int, Graph]] = field(default_factory=list)

    def readers(self) -> defaultdict[Tensor, list[Op | None]]:
        readers = super().readers()
        for _, graph in self.cases:
            for tensor in graph.outputs.values():
                readers[tensor].append(None)
        return readers


def choices_of(dims: Dims) -> list[Sizes]:
    """Gives none if there are too many."""
    if math.prod(map(len, dims.values())) > MOST_VARIANTS:
        return []
    return [dict(zip(dims, sizes, strict=True)) for sizes in itertools.product(*dims.values())]


def joined(variants: Sequence[tuple[Sizes, Graph]], dims: Dims) -> Graph:
    g, sizes, (_, first) = GraphBuilder(Graph(dims=dims)), dimensions(dims), variants[0]
    chosen = [_applies(choice, sizes) for choice, _ in variants]

    def one_of(options: Sequence[int]) -> int:
        return sum(is_chosen * option for is_chosen, option in zip(chosen, options, strict=True))

    def shape_of(name: str, tensors: Sequence[Tensor]) -> tuple[int, ...]:
        for (choice, _), x in zip(variants, tensors, strict=True):
            if (len(x.shape), x.dtype) != (len(tensors[0].shape), tensors[0].dtype):
                raise BadInputError(
                    f"{name} has other axes or another type at {show_sizes(choice)}.",
                    "Give squeeze() an axis, or export each size by itself.",
                )
        return tuple(map(one_of, zip(*(x.shape for x in tensors), strict=True)))

    for name, own in first.inputs.items():
        g.graph.inputs[name] = x = replace(own, shape=shape_of(name, [v.inputs[name] for _, v in variants]))
        if own in first.input_ranges:
            g.graph.input_ranges[x] = first.input_ranges[own]
    for _, graph in variants:
        fitted = {x: _fitted(g, g.graph.inputs[name], x.shape) for name, x in graph.inputs.items()}
        for op in graph.ops:
            g.add(replace(op, inputs=[fitted.get(x, x) for x in op.inputs]))
    g.source = _SOURCE
    for name in first.outputs:
        parts = [graph.outputs[name] for _, graph in variants]
        shape, ends = shape_of(name, parts), [0, *itertools.accumulate(x.size for x in parts)]
        whole = g.emit("CONCATENATION", [g.reshaped(x, [x.size]) for x in parts], axis=0)
        bounds = (integers([bound]) for bound in (one_of(ends[:-1]), one_of(ends[1:]), 1))
        add_output(g, name, g.reshaped(g.emit("STRIDED_SLICE", [whole, *bounds], beginMask=0), shape))
    return g.graph


def _applies(choice: Sizes, sizes: Mapping[str, int]) -> int:
    return 1 - minimum(sum(abs(sizes[name] - size) for name, size in choice.items()), 1)


def _fitted(g: GraphBuilder, x: Tensor, shape: Sequence[int]) -> Tensor:
    for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if size != wanted:
            x = g.emit("GATHER", [x, integers([index % size for index in range(wanted)])], axis=axis)
    return x


def separated(graph: Graph) -> Graph:
    """Takes apart what `joined` made, also once it is quantised. Any other graph stays as it is."""
    if not any(x.source == _SOURCE for x in graph.outputs.values()):
        return graph
    sizes = {str(size): size for x in graph.inputs.values() for size in x.shape}
    cases = [(_applies(choice, sizes), _alone(fixed_at(graph, choice))) for choice in choices_of(graph.dims)]
    ops = [op for _, case in cases for op in case.ops]
    return Variants(graph.inputs, graph.outputs, ops, dims=graph.dims, cases=cases)


def _alone(graph: Graph) -> Graph:
    g = GraphBuilder(graph)

    def replacement(op: Op) -> list[Tensor] | None:
        if op.code == "GATHER" and op.inputs[1].data is not None and op.output.shape == op.data.shape:
            is_whole = op.inputs[1].data.tolist() == list(range(op.data.shape[op.option("axis")]))
            return [op.data] if is_whole else None
        join = g.producers.get(op.data) if op.code == "STRIDED_SLICE" else None
        if not join or join.code != "CONCATENATION" or len(op.data.shape) != 1:
            return None
        spans = itertools.pairwise([0, *itertools.accumulate(x.size for x in join.inputs)])
        parts: Mapping[tuple[int, ...], Tensor] = {
            (*span, 1): x for span, x in zip(spans, join.inputs, strict=True)
        }
        part = parts.get(tuple(numbers(bound)[0] for bound in op.inputs[1:]))
        return [part] if part else None

    rebuild(g, replacement)
    graph.drop_unused_ops()
    return graph
