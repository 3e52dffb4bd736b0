"""Linear layers whose weights are mostly zero, such as the adjacency matrix of a graph."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.fusion import Fused
from export.backends.compiled.moves import reshaped, transposed
from export.backends.compiled.ops.elementwise import activated
from export.backends.compiled.ops.float_weights import as_stored, floats
from export.backends.compiled.ops.indexing import taken
from export.backends.compiled.program import Argument, Call, Struct
from export.backends.compiled.values import Value, View, allocate, apply, require, stored

_DENSEST = 0.15  # Beyond, reading the places costs more time and flash than the zeros would.


def is_sparse(b: Builder, op: Fused) -> bool:
    weights, rows = as_stored(b, op.inputs[1]), op.data.size // op.inputs[1].shape[1]
    if op.data.dtype != "float32" or weights.data is None or rows % 4:
        return False
    centred = not (weights.quantisation and weights.quantisation.zero_point)
    return centred and 0 < int(np.count_nonzero(weights.data)) <= _DENSEST * weights.size


def sparse_linear(b: Builder, op: Fused) -> Value:
    """The result is a transposed view. A TRANSPOSE before or after it therefore costs nothing."""
    (outputs, depth), bias = op.inputs[1].shape, floats(b, op.inputs[2]) if op.inputs[2:] else None
    require(not bias or bias.shape == (outputs,), "a bias of the wrong size")
    rows = op.data.size // depth
    x = b.contiguous(transposed(b.reshape(b.read(op.data), [rows, depth]), [1, 0]))
    used = np.flatnonzero(as_stored(b, op.inputs[1]).values)
    dense = reshaped(b.contiguous(floats(b, op.inputs[1])), [outputs * depth])

    def pick() -> View:
        return (
            b.contiguous(taken(b, dense, 0, used)) if b.has_setup else stored(np.asarray(dense.array)[used])
        )

    low, high = activation_range(op.activation)
    y = allocate("float32", outputs, rows)
    arguments: list[Argument] = [
        Struct("qs_sparse_shape", {"rows": rows, "outputs": outputs, "low": low, "high": high}),
        x,
        stored(np.searchsorted(used, np.arange(outputs + 1) * depth), "int32"),
        stored(used % depth * rows, "int32"),
        b.once(("sparse", dense), pick),
        bias and b.contiguous(bias),
        y,
    ]
    b.steps.append(Call("sparse.h", "qs_sparse", arguments, y))
    result = b.reshape(transposed(y, [1, 0]), op.output.shape)
    if op.add and op.residual:
        total = apply("{0} + {1}", "float32", result, b.read(op.residual))
        return activated(total, op.add.activation)
    return result
