"""A dynamic batch, without symbolic shapes: lower at two batch sizes and see what differs.

Sizes that differ must be in proportion to the batch. Among constants only a RESHAPE's target may
differ, in one place, which becomes -1. Anything else has the batch size baked in, and is refused.
"""

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant
from export.passes.constants import share_constants
from qship import BadInputError

PROBE_SIZES = (211, 223)  # Primes that are unlikely to be the size of anything else.


def merge_probes(graph: Graph, other: Graph) -> Graph:
    """Turn `graph` into one for batch 1 whose batch can be resized."""
    pairs = dict(zip(graph.inputs.values(), other.inputs.values(), strict=True))
    for op, twin in zip(graph.ops, other.ops, strict=False):
        if (op.code, op.options, len(op.inputs)) != (twin.code, twin.options, len(twin.inputs)):
            raise _baked_in(op.output)
        if op.code == "RESHAPE":
            op.inputs[1] = twin.inputs[1] = _open_target(op, twin)
        for mine, theirs in zip(op.inputs, twin.inputs, strict=True):
            if mine.data is not None and (
                theirs.data is None or not np.array_equal(mine.data, theirs.data, equal_nan=True)
            ):
                raise _baked_in(op.output)
        pairs.update(zip(op.outputs, twin.outputs, strict=True))
    if len(graph.ops) != len(other.ops):
        raise _baked_in(graph.ops[-1].output)
    for mine, theirs in pairs.items():
        sizes = list(zip(mine.shape, theirs.shape, strict=True))
        if any(a != b and a * PROBE_SIZES[1] != b * PROBE_SIZES[0] for a, b in sizes):
            raise _baked_in(mine)
        mine.open_axes = tuple(axis for axis, (a, b) in enumerate(sizes) if a != b)
        mine.shape = tuple(a if a == b else a // PROBE_SIZES[0] for a, b in sizes)
    share_constants(graph)
    return graph


def _open_target(op: Op, twin: Op) -> Tensor:
    target = [a if a == b else -1 for a, b in zip(op.output.shape, twin.output.shape, strict=False)]
    if target.count(-1) > 1 or len(op.output.shape) != len(twin.output.shape):
        raise _baked_in(op.output)
    return constant(target, "int32")


def _baked_in(tensor: Tensor) -> BadInputError:
    return BadInputError(
        f"The batch cannot be dynamic: {tensor.source or 'an input'} needs to know its size.",
        "Export with a fixed size, such as --batch 8.",
    )
