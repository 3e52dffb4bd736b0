"""Linear algebra"""

import math

import numpy as np

from export.ir.graph import constant
from export.ir.sizes import broadcast_shapes
from export.lowering.arithmetic import add, mul, reduce
from export.lowering.movement import take
from export.lowering.registry import lowers
from export.lowering.value import Builder, UnsupportedError, Value, typed_constant
from qship.arrays import Array


def times_matrix(x: Value, axis: int, weights: Array) -> Value:
    """Multiply one axis by weights of the shape (outputs, inputs). The other axes keep their order."""
    g, order = x.builder, x.order_ending_in(axis)
    if x.shape[axis] != weights.shape[1]:
        raise UnsupportedError(
            f"{x.shape[axis]} features for weights that take {weights.shape[1]}", "Check the input shape."
        )
    stored = x.stored(order)
    rows = g.reshaped(stored, (math.prod(stored.shape[:-1]), stored.shape[-1]))
    # Leaving out the bias, or keeping more axes, takes a version that old runtimes lack.
    operands = [rows, typed_constant(weights, "float32"), constant(np.zeros(len(weights)))]
    product = g.emit("FULLY_CONNECTED", operands, fusedActivationFunction="NONE")
    return x.holding(g.reshaped(product, (*stored.shape[:-1], len(weights))), order)


@lowers("MatMul")
def matmul(g: Builder, a: Value | Array, b: Value | Array) -> Value:
    if b.ndim == 1:
        product = matmul(g, a, b.reshape([*b.shape, 1]))
        return product.reshape(product.shape[:-1])
    if a.ndim == 1:
        product = matmul(g, a.reshape([1, *a.shape]), b)
        return product.reshape([*product.shape[:-2], product.shape[-1]])
    if isinstance(a, Value) and isinstance(b, np.ndarray) and b.ndim == 2:
        return times_matrix(a, a.ndim - 1, b.T)
    if isinstance(b, Value) and isinstance(a, np.ndarray) and a.ndim == 2:
        return times_matrix(b, b.ndim - 2, a)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = [*batch, a.shape[-2], b.shape[-1]]
    if len(batch) > 2 and a.shape[:-2] == b.shape[:-2]:
        return matmul(g, *(x.reshape([math.prod(batch), *x.shape[-2:]]) for x in (a, b))).reshape(shape)
    if len(batch) > 3:
        raise UnsupportedError("broadcasting over more than 3 batch axes")
    left, right = (g.lift(x).reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in (a, b))
    return g.value(g.emit("BATCH_MATMUL", [left.plain(), right.plain()], adjX=False), dtype=left.dtype)


@lowers("Gemm")
def gemm(
    g: Builder,
    a: Value | Array,
    b: Value | Array,
    c: Value | Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = matmul(g, a.transpose([1, 0]) if transA else a, b.transpose([1, 0]) if transB else b)
    product = product if alpha == 1 else mul(product, alpha)
    if c is None:
        return product
    return add(product, c if beta == 1 else mul(c, beta) if isinstance(c, Value) else c * beta)


@lowers("Einsum")
def einsum(g: Builder, *operands: Value | Array, equation: str) -> Value:
    terms, arrow, wanted = equation.replace(" ", "").partition("->")
    labels = terms.split(",")
    dots = [x.ndim - len(term) + 3 if "..." in term else 0 for x, term in zip(operands, labels, strict=True)]
    digits = "0123456789"[: max(dots)]
    labels = [
        term.replace("...", digits[len(digits) - count :]) for term, count in zip(labels, dots, strict=True)
    ]
    once = sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1)
    wanted = wanted.replace("...", digits) if arrow else digits + "".join(once)
    # Those that vary go first, so that every product has one.
    (first, found), *rest = sorted(
        map(_diagonal, operands, labels), key=lambda x: not isinstance(x[0], Value)
    )
    product = g.lift(first)
    for done, (operand, term) in enumerate(rest, 1):
        needed = wanted + "".join(later for _, later in rest[done:])
        product, found = _contract(g, (product, operand), [found, term], needed)
    product = reduce(
        "SUM", product, [axis for axis, label in enumerate(found) if label not in wanted], keep=False
    )
    kept = [label for label in found if label in wanted]
    return product.transpose([kept.index(label) for label in wanted])


def _diagonal(x: Value | Array, term: str) -> tuple[Value | Array, str]:
    """Gives the operand with each index once."""
    twice = next((label for label in term if term.count(label) > 1), None)
    if twice is None:
        return x, term
    pair = term.index(twice), term.rindex(twice)
    others = [axis for axis in range(x.ndim) if axis not in pair]
    size = x.shape[pair[0]]
    flat = x.transpose([*others, *pair]).reshape([*(x.shape[axis] for axis in others), size * size])
    cells = range(0, size * size, size + 1)
    picked = take(flat, len(others), cells) if isinstance(flat, Value) else flat[..., cells]
    return _diagonal(picked, "".join(term[axis] for axis in others) + twice)


def _contract(
    g: Builder, operands: tuple[Value | Array, ...], labels: list[str], wanted: str
) -> tuple[Value, str]:
    left, right = labels
    shared = [label for label in left if label in right]
    batch, summed = [x for x in shared if x in wanted], [x for x in shared if x not in wanted]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    sizes = {
        label: size
        for x, term in zip(operands, labels, strict=True)
        for label, size in zip(term, x.shape, strict=True)
    }

    def as_matrices(x: Value | Array, term: str, *groups: list[str]) -> Value | Array:
        moved = x.transpose([term.index(label) for group in groups for label in group])
        return moved.reshape(
            [math.prod(sizes[label] for label in group) for group in groups[0 if batch else 1 :]]
        )

    product = matmul(
        g,
        as_matrices(operands[0], left, batch, rows, summed),
        as_matrices(operands[1], right, batch, summed, columns),
    )
    found = "".join(batch + rows + columns)
    return product.reshape([sizes[label] for label in found]), found
