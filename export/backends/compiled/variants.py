"""One graph for each of a few sizes, behind the inputs and outputs of a single graph whose sizes vary."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.sizes import at, dimensions, minimum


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


def joined_variants(variants: Sequence[tuple[Mapping[str, int], Graph]]) -> Variants:
    """There is one for each combination of the listed sizes. Other dimensions may vary within each."""
    listed, first = variants[0]
    dims = {**first.dims, **{name: tuple(sorted({x[name] for x, _ in variants})) for name in listed}}
    sizes, constants = dimensions(dims), dict[Hashable, Tensor]()
    cases = [
        (
            math.prod(1 - minimum(abs(sizes[name] - n), 1) for name, n in choice.items()),
            _sharing(graph, constants),
        )
        for choice, graph in variants
    ]
    assert sum(applies for applies, _ in cases) == 1, "Each choice of the sizes needs one variant."

    def port(tensors: Sequence[Tensor]) -> Tensor:
        axes = zip(*(x.shape for x in tensors), strict=True)
        shape = (sum(at(n, sizes) * x for n, (x, _) in zip(axis, cases, strict=True)) for axis in axes)
        return replace(tensors[0], shape=tuple(shape))

    return Variants(
        {name: port([graph.inputs[name] for _, graph in cases]) for name in first.inputs},
        {name: port([graph.outputs[name] for _, graph in cases]) for name in first.outputs},
        [op for _, graph in cases for op in graph.ops],
        dims=dims,
        cases=cases,
    )


def _sharing(graph: Graph, constants: dict[Hashable, Tensor]) -> Graph:
    """Equal constants become one tensor, and so are stored and packed once."""
    seen: dict[Tensor, Tensor] = {}

    def shared(x: Tensor) -> Tensor:
        if x.data is not None and x not in seen:
            found = x.quantisation
            scales = found and (found.scale.tobytes(), found.zero_point, found.axis)
            digest = hashlib.sha256(np.ascontiguousarray(x.data)).digest()
            seen[x] = constants.setdefault((x.dtype, x.shape, scales, digest), x)
        return seen.get(x, x)

    return replace(graph, ops=[replace(op, inputs=list(map(shared, op.inputs))) for op in graph.ops])
