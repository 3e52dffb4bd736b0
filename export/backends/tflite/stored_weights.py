"""Rounded weights and tables in the forms that TFLite's runtimes take, and that keep them small in memory.

The graph widens each with a DEQUANTIZE. LiteRT would then hold a whole table in float, and it reads scales by
block only in FULLY_CONNECTED and EMBEDDING_LOOKUP. A CONV_2D takes them without an error, and gives zeros.
"""

from dataclasses import replace

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.nibbles import block_size

_XNNPACK_BLOCK = 32  # It takes blocks of any multiple of this.
_UNSCALED = Quantisation(np.ones(1, np.float32))


def with_runnable_weights(graph: Graph) -> Graph:
    stored = {
        op.output: op.data
        for op in graph.ops
        if op.code == "DEQUANTIZE" and op.data.data is not None and op.data.quantisation
    }
    ops = [new for op in graph.ops for new in _runnable(op, stored)]
    runnable = replace(graph, ops=ops)
    if stored:
        runnable.drop_unused_ops()
    return runnable


def _runnable(op: Op, stored: dict[Tensor, Tensor]) -> list[Op]:
    if op.code == "DEQUANTIZE" and block_size(op.data):
        return _widened_as_one_row(op.data, op.output)
    if op.code == "GATHER" and op.data in stored:
        return _gathered_then_widened(op, stored[op.data])
    if op.code in ("FULLY_CONNECTED", "CONV_2D") and op.inputs[1] in stored:
        weights = stored[op.inputs[1]]
        size = block_size(weights)
        if size and size % _XNNPACK_BLOCK == 0 and _is_linear(op):
            return [_rounding_its_input(op, _as_matrix(weights, weights.shape[0]))]
    if op.code == "FULLY_CONNECTED" and op.data.dtype == "float32" and op.inputs[1].quantisation:
        return [_rounding_its_input(op, op.inputs[1])]
    return [op]


def _is_linear(op: Op) -> bool:
    if op.code == "FULLY_CONNECTED":
        return True
    is_pointwise = op.inputs[1].shape[1:] == (1, 1, op.data.shape[-1])
    return is_pointwise and op.option("strideH") == op.option("strideW") == 1


def _rounding_its_input(op: Op, weights: Tensor) -> Op:
    """Integer weights and a float input make LiteRT round each row of the input to int8."""
    options = {
        "fusedActivationFunction": op.activation,
        "keepNumDims": op.options.get("keepNumDims", op.code == "CONV_2D"),
        "asymmetricQuantizeInputs": True,
    }
    return Op("FULLY_CONNECTED", [op.data, weights, *op.inputs[2:]], op.outputs, options)


def _as_matrix(weights: Tensor, rows: int) -> Tensor:
    assert weights.quantisation
    if weights.shape == (rows, weights.size // rows):
        return weights
    data, scales = weights.values.reshape(rows, -1), weights.quantisation.scale.reshape(rows, -1)
    return Tensor(data.shape, weights.dtype, data, quantisation=Quantisation(scales))


def _widened_as_one_row(weights: Tensor, result: Tensor) -> list[Op]:
    row = Tensor((1, weights.size), "float32", source=result.source)
    return [
        Op("EMBEDDING_LOOKUP", [constant([0], "int32"), _as_matrix(weights, 1)], [row]),
        Op("RESHAPE", [row, constant(result.shape, "int32")], [result]),
    ]


def _gathered_then_widened(op: Op, table: Tensor) -> list[Op]:
    """Scales by row are a table of their own. Unlike EMBEDDING_LOOKUP's, they then work on every runtime."""
    found, indices, result = table.quantisation, op.inputs[1], op.output
    assert found
    takes_rows = (op.option("axis"), op.option("batchDims")) == (found.axis, 0) == (0, 0)
    if block_size(table):
        is_plain = takes_rows and len(table.shape) == 2 and len(indices.shape) == 1
        return [Op("EMBEDDING_LOOKUP", [indices, table], [result])] if is_plain else [op]
    if found.scale.size == 1:
        rows = replace(result, dtype=table.dtype, quantisation=found)
        return [Op("GATHER", [table, indices], [rows], op.options), Op("DEQUANTIZE", [rows], [result])]
    if not takes_rows:
        return [op]
    ones = (1,) * (len(table.shape) - 1)
    rows, wide = replace(result, dtype=table.dtype, quantisation=_UNSCALED), replace(result)
    scales = replace(result, shape=(*indices.shape, *ones))
    return [
        Op("GATHER", [replace(table, quantisation=_UNSCALED), indices], [rows], op.options),
        Op("GATHER", [constant(found.scale.reshape(-1, *ones)), indices], [scales], op.options),
        Op("DEQUANTIZE", [rows], [wide]),
        Op("MUL", [wide, scales], [result], {"fusedActivationFunction": "NONE"}),
    ]
