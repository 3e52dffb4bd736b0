"""What the search aims at in a network, and reading that from an ONNX graph."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from onnx import ModelProto

FEW_CONSTANTS = 16
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Clip", "Max", "Min")


@dataclass(frozen=True)
class Traits:
    edges: tuple[float, ...] = ()  # The constants in its comparisons and clamps.
    tables: tuple[int, ...] = ()  # The sizes of its embeddings and one-hots.
    is_recurrent: bool = False


def traits_of(edges: list[float], tables: list[int], is_recurrent: bool) -> Traits:
    """The usual noise meets 0 and 1 already."""
    telling = (edge for edge in edges if edge not in (0, 1) and np.isfinite(edge))
    return Traits(tuple(dict.fromkeys(telling)), tuple(dict.fromkeys(tables)), is_recurrent)


def onnx_traits(model: "ModelProto") -> Traits:
    from onnx import numpy_helper

    nodes = model.graph.node
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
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
    return traits_of(edges, tables, any(node.op_type in ("LSTM", "GRU", "RNN") for node in nodes))
