"""What the search aims at in a network, and reading that from an ONNX graph."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from qship.arrays import Array

if TYPE_CHECKING:
    from onnx import ModelProto

FEW_CONSTANTS = 16
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Clip", "Max", "Min")

# These torch calls find a scale at run time, from all the values that they are given.
DYNAMIC_CALLS = {
    *("linear_dynamic", "choose_qparams", "choose_qparams_symmetric", "quantized_lstm", "quantized_gru"),
    *(f"quantized_{kind}_cell_dynamic" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")),
}


@dataclass
class Traits:
    edges: list[float] = field(default_factory=list)  # The constants in its comparisons and clamps.
    size_edges: list[float] = field(default_factory=list)  # The numbers in code that reads a size.
    reads_sizes: bool = False  # Whether its own code reads a size, where some vary.
    tables: list[int] = field(default_factory=list)  # The sizes of its embeddings and one-hots.
    # For each input that the network normalises itself: what it makes of 0, and of 1.
    normalised: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    is_recurrent: bool = False
    reads_values: bool = False  # What it does with one sample may then depend on the others in the call.
    sorts: bool = False
    is_dynamic: bool = False  # Whether the samples of one call share a scale, and so affect each other.
    may_have_scales: bool = False  # Whether it may have been quantised in training.


def onnx_traits(model: "ModelProto") -> Traits:
    from onnx import numpy_helper

    from qship.formats.onnx_subgraphs import graphs_in, nodes_in

    nodes = nodes_in(model.graph)
    stored = {tensor.name: tensor for graph in graphs_in(model.graph) for tensor in graph.initializer}
    stored |= {
        n.output[0]: n.attribute[0].t for n in nodes if n.op_type == "Constant" and n.attribute[0].t.data_type
    }

    def small(name: str) -> list[float]:
        if name not in stored or np.prod(stored[name].dims) > FEW_CONSTANTS:
            return []
        return numpy_helper.to_array(stored[name]).astype(float).ravel().tolist()

    edges = [x for node in nodes if node.op_type in _COMPARING for name in node.input for x in small(name)]
    tables = [int(x) for node in nodes if node.op_type == "OneHot" for x in small(node.input[1])]
    gathered = (stored.get(node.input[0]) for node in nodes if node.op_type == "Gather")
    tables += [table.dims[0] for table in gathered if table and table.dims]
    ops = {node.op_type for node in nodes}
    return Traits(
        edges,
        tables=tables,
        is_recurrent=bool(ops & {"LSTM", "GRU", "RNN"}),
        reads_values=bool(ops & {"If", "Loop"}),
        is_dynamic=any(op.startswith("DynamicQuantize") for op in ops),
        may_have_scales=bool(ops & {"QuantizeLinear", "DequantizeLinear"}),
    )
