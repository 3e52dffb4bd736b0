"""Give each constant one identity, so that a weight used many times is stored and rounded once."""

from collections import Counter, defaultdict

import numpy as np

from export.ir.graph import Graph, Tensor

_SAMPLED = 32


def share_constants(graph: Graph) -> Counter[str]:
    """Equal constants become one Tensor. A few values tell most apart, so weights are rarely read whole."""
    alike: defaultdict[tuple[object, ...], list[Tensor]] = defaultdict(list)
    chosen: dict[Tensor, Tensor] = {}

    def shared(tensor: Tensor) -> Tensor:
        if tensor.data is None:
            return tensor
        if tensor not in chosen:
            sample = tensor.data.flat[:: max(1, tensor.size // _SAMPLED)].tobytes()
            others = alike[tensor.shape, tensor.dtype, tensor.quantisation, sample]
            chosen[tensor] = next((other for other in others if _same_bits(other, tensor)), tensor)
            if chosen[tensor] is tensor:
                others.append(tensor)
        return chosen[tensor]

    for op in graph.ops:
        op.inputs = list(map(shared, op.inputs))
    return Counter()


def _same_bits(a: Tensor, b: Tensor) -> bool:
    bits = f"u{a.values.itemsize}"
    return a.size <= _SAMPLED or np.array_equal(a.values.view(bits), b.values.view(bits))
