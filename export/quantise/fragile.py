"""The layers that rounding would hurt on the inputs that the network's own constants point to.

A trained network works where its layers' results are near 1. So a bias of 5,000 shows that the weighted
sum cancels it, and the rounding errors of that sum do not cancel. Faint weights show large inputs.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait
from export.quantise.flow import after_layers, before_layers, reaching, weighted
from export.quantise.weights import Rounded, rows_of
from qship.arrays import Array

_LARGE = 8  # Ordinary layers stay under this, in their bias and in the length of their rows.
_FAR = 30  # No ordinary hidden values have such a shift.
_WORST_CASE = 5  # How much more error the worst row, or the worst direction of the inputs, may have.
_MOST_SOLVED = 64  # Layers with more columns ignore some directions without any input lying along them.
_NORMALISING = ("RSQRT", "SQRT", "L2_NORMALIZATION")
_CANCELLED = 0.01  # A sum that is this small a share of the weights is no accident.


def fragile_layers(graph: Graph, layers: Mapping[Op, Rounded], limit: float) -> set[Op]:
    """`limit` is the error that a result of size 1 may have."""
    inputs, outputs = before_layers(graph), after_layers(graph, set(graph.outputs.values()))
    carriers, amplified, fragile = _carrying_offsets(graph), _amplified(graph), set()
    for op, rounded in layers.items():
        is_first = op.data in inputs
        # Where a result is enlarged later, even a small bias may be far more than it varies by.
        hides_offset = is_first and op.output in amplified and _has_far_inputs(op)
        with np.errstate(all="ignore"):
            harms = _harms(op, rounded, is_first, op.output in outputs)
            if op.output in carriers or hides_offset or not all(harm <= limit for harm in harms):
                fragile.add(op)
    return fragile


def _harms(op: Op, rounded: Rounded, is_first: bool, is_last: bool) -> Iterator[float]:
    """Yields estimates of the error in a result of size 1."""
    rows, bias = rows_of(op), op.inputs[-1].values
    errors = rounded.rows(op) - rows
    relative = float(_ratio(errors, rows))
    yield relative
    if is_last:  # Each row is an answer, however faint.
        yield _ratio(errors, rows, axis=1).max() / _WORST_CASE
    if is_first or not is_last:
        yield relative * _rms(bias)
    if not is_first or not errors.any():
        return
    # Nothing bounds the network's inputs, so any direction that these weights play down may be large.
    channels = op.inputs[1].shape[-1]
    if op.code != "DEPTHWISE_CONV_2D":
        yield _rms(_ratio(errors.reshape(-1, channels), rows.reshape(-1, channels), axis=0))
    yield relative * _row_length(rows)
    if _rms(rows.sum(axis=1)) < _CANCELLED * _row_length(rows):
        yield float(_ratio(errors.sum(axis=1), rows.sum(axis=1))) / _WORST_CASE
    if rows.shape[1] <= _MOST_SOLVED and len(rows) >= 2 * (rows.shape[1] + 1):
        yield _worst_leak(errors, rows) / _WORST_CASE


def _worst_leak(errors: Array, rows: Array) -> float:
    """The largest |errors @ x| / |rows @ x|, which is where the rows cancel each other."""
    lengths = np.linalg.norm(rows.astype(np.float64), axis=0)
    lengths[lengths == 0] = 1
    _, gains, directions = np.linalg.svd(np.nan_to_num(rows / lengths), full_matrices=False)
    leaks = (errors / lengths) @ directions.T / np.maximum(gains, 1e-8)
    return float(np.linalg.norm(leaks, 2))


def _carrying_offsets(graph: Graph) -> set[Tensor]:
    """The tensors on the way to a far shift, which hold a small signal on the offset that it cancels."""
    hidden = after_layers(graph, {op.data for op in weighted(graph)})
    masked, readers, found = reaching(graph, "SOFTMAX", "ADD"), graph.readers(), set[Tensor]()
    for op in reversed(graph.ops):
        shift = _shift(op, readers[op.output])
        if _rms(shift) > _FAR:
            # A positive amount that is added after the last layer gives the outputs their level.
            is_level = op.output not in hidden and shift.min() > -_LARGE
            if op.has(Trait.WEIGHTED) or not (is_level or op.output in masked):
                found.add(op.output)
        if found.intersection(op.outputs):
            found.update(op.inputs)
    return found


def _amplified(graph: Graph) -> set[Tensor]:
    """The tensors that are normalised, or read by large weights, before any other layer."""
    found = {op.data for op in graph.ops if op.code in _NORMALISING}
    for uses in graph.layers_by_weights().values():
        if _row_length(rows_of(uses[0])) > _LARGE:
            found.update(op.data for op in uses)
    return after_layers(graph, found)


def _has_far_inputs(op: Op) -> bool:
    return _rms(op.inputs[-1].values) > _LARGE * _row_length(rows_of(op))


def _shift(op: Op, readers: list[Op | None]) -> Array:
    """The constant that the op adds, times any constant factor that follows."""
    if op.has(Trait.WEIGHTED):
        shift = op.inputs[-1].values
    elif op.code in ("ADD", "SUB") and (term := _constant_operand(op)):
        shift = -term.values if op.code == "SUB" and term is op.inputs[1] else term.values
    else:
        return np.zeros(1)
    for reader in readers:
        if reader and reader.code in ("MUL", "DIV") and (factor := _constant_operand(reader)):
            size = _rms(factor.values) or 1
            return shift * max(1, size if reader.code == "MUL" else 1 / size)
    return shift


def _constant_operand(op: Op) -> Tensor | None:
    return next((x for x in op.inputs if x.data is not None and x.dtype == "float32"), None)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _row_length(rows: Array) -> float:
    return float(np.sqrt(np.einsum("ij,ij", rows, rows, dtype=np.float64) / len(rows)))


def _ratio(errors: Array, values: Array, axis: int | None = None) -> Array:
    """Gives the ratio of their lengths, which is 0 where there is no error."""
    above, below = (np.square(each, dtype=np.float64).sum(axis=axis) for each in (errors, values))
    return np.where(above == 0, 0, np.sqrt(above / below))
