"""Constants in int4, which stay two to a byte until a value is read."""

import math

from export.backends.compiled.builder import QUANTISED_RULES, Builder, compiles
from export.backends.compiled.values import (
    Buffer,
    Value,
    View,
    apply,
    look_up,
    packed_strides,
    positions,
    require,
    stored,
)
from export.ir.graph import Op, Tensor
from export.ir.nibbles import block_size, packed_nibbles


def stored_nibbles(b: Builder, tensor: Tensor) -> tuple[View, View]:
    """Gives the bytes, and the scales. A table and the head that is tied to it share them."""
    return b.once(("nibbles", tensor), lambda: _bytes(tensor)), b.once(
        ("scales", tensor), lambda: _scales(tensor)
    )


def widened(tensor: Tensor) -> Value:
    places = View(Buffer("int32", tensor.size, "index"), 0, tensor.shape, packed_strides(tensor.shape))
    return _values_at(places, tensor, _bytes(tensor), _scales(tensor))


def widened_from(b: Builder, tensor: Tensor) -> Tensor | None:
    """Gives the int4 constant of which the tensor is the float form, if there is one."""
    op = b.producers.get(tensor)
    return op.data if op and (op.code, op.data.dtype) == ("DEQUANTIZE", "int4") else None


def picked_rows(b: Builder, table: Tensor, indices: Tensor) -> Value:
    require(indices.dtype.startswith(("int", "uint")), f"{indices.dtype} indices")
    count, width = table.shape[0], table.size // table.shape[0]
    rows = b.reshape(b.view(indices), [*indices.shape, 1])
    columns = positions((*indices.shape, width), len(indices.shape))
    places = apply(f"qs_index({{0}}, {count}) * {width} + {{1}}", "int32", rows, columns)
    values = b.contiguous(_values_at(places, table, *stored_nibbles(b, table)))
    return b.reshape(values, [*indices.shape, *table.shape[1:]])


@compiles("EMBEDDING_LOOKUP", QUANTISED_RULES)
def embed(b: Builder, op: Op) -> Value | None:
    return picked_rows(b, op.data, op.inputs[0]) if op.data.dtype == "int4" else None


def _bytes(tensor: Tensor) -> View:
    return stored(packed_nibbles(tensor.values))


def _scales(tensor: Tensor) -> View:
    found = tensor.quantisation
    assert found
    require(not found.zero_point, "int4 values with a zero point")
    return stored(found.scale.ravel(), "float16" if block_size(tensor) else "float32")


def _values_at(places: Value, tensor: Tensor, nibbles: View, scales: View) -> Value:
    assert tensor.quantisation
    if size := block_size(tensor):
        template = f"qs_from_finite_half({{0}}[{{1}} / {size}])"
    else:
        run = math.prod(tensor.shape[tensor.quantisation.axis + 1 :])
        template = f"{{0}}[{{1}} / {run} % {scales.shape[0]}]"
    whole = look_up("qs_nibble({0}, {1})", "int32", nibbles, places)
    return apply("(float){0} * {1}", "float32", whole, look_up(template, "float32", scales, places))
