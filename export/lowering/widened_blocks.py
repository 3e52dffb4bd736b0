"""TFLite's DEQUANTIZE takes no scales by block, so a file widens such weights with an EMBEDDING_LOOKUP."""

from export.ir.graph import Graph, Op, Quantisation, Tensor
from export.ir.nibbles import block_size


def restore_dequantise(graph: Graph) -> None:
    """Looking up a table's only row and reshaping it becomes the DEQUANTIZE that compiled layers know."""
    tables = {
        op.output: op.data
        for op in graph.ops
        if op.code == "EMBEDDING_LOOKUP" and block_size(op.data) and op.output.shape == op.data.shape
        if op.data.shape[0] == 1
    }
    for place, op in enumerate(graph.ops):
        if op.code == "RESHAPE" and (row := tables.get(op.data)) and row.quantisation:
            shape, scales = op.output.shape, row.quantisation.scale
            if scales.size % shape[0] == 0:
                by_row = Quantisation(scales.reshape(shape[0], -1))
                weights = Tensor(shape, row.dtype, row.values.reshape(shape), quantisation=by_row)
                graph.ops[place] = Op("DEQUANTIZE", [weights], op.outputs)
    if tables:
        graph.drop_unused_ops()
