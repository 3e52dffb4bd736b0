"""Building the encoding flags into an ONNX file."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from model.board import BOARD_SHAPE, CELLS, COLUMNS, ROWS
from model.encoded_files import apply_encoding
from model.encoding import PLANES, Encoding
from qship import BadInputError
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.settings.reading import ModelOptions

_INNER = "inner."


class _Nodes:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, op_type: str, *operands: str | Array, output: str = "", **attributes: Any) -> str:
        output, names = output or f"encoding.{len(self.nodes)}", []
        for place, operand in enumerate(operands):
            names.append(operand if isinstance(operand, str) else f"{output}.{place}")
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(operand, names[-1]))
        self.nodes.append(helper.make_node(op_type, names, [output], f"/{op_type}_{output}", **attributes))
        return output

    def reshape(self, x: str, *shape: int, output: str = "") -> str:
        return self.add("Reshape", x, np.array([-1, *shape], np.int64), output=output)


def with_encoding_built_in(file: ModelFile, options: ModelOptions) -> ModelFile:
    """Wrap the file's graph in one that maps `board` to `q`."""
    if not file.onnx:
        raise BadInputError(
            f"--planes, --top-row-first and --q-output cannot be built into {file.path}.",
            "Give its checkpoint or its ONNX file.",
        )
    encoded, spec, g = apply_encoding(file, options), file.signature.inputs[0], _Nodes()
    model = onnx.compose.add_prefix(
        file.onnx_with_weights(), _INNER, rename_nodes=False, rename_functions=False
    )
    its_type = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
    g.add("Cast", _encode(g, encoded.encoding), output=_INNER + spec.name, to=its_type)
    g.nodes += model.graph.node
    g.reshape(g.add("Cast", _INNER + encoded.output, to=TensorProto.FLOAT), COLUMNS, output="q")
    batch = spec.shape[0] if isinstance(spec.shape[0], int) else "batch"
    board, q = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, *shape])
        for name, shape in (("board", BOARD_SHAPE), ("q", (COLUMNS,)))
    )
    weights = [*model.graph.initializer, *g.constants]
    model.graph.CopyFrom(helper.make_graph(g.nodes, model.graph.name, [board], [q], weights))
    model.ir_version = max(model.ir_version, 4)  # Before that, weights had to be inputs too.
    return ModelFile.of_onnx(model, file.path)


def _encode(g: _Nodes, encoding: Encoding) -> str:
    """On discs of -1, 0 and 1 every plane is a quadratic, whose terms depend on the turn."""
    discs = np.array([-1, 0, 1], np.float32)
    values = [[PLANES[plane](discs, turn) for plane in encoding.planes or ["board"]] for turn in (1, 0)]
    first, second = (np.array(values) @ np.linalg.inv(np.vander(discs)).T).astype(np.float32)
    x = "board"
    if encoding.top_row_first:
        x = g.add("Gather", x, np.arange(ROWS - 1, -1, -1, dtype=np.int64), axis=1)
    x = g.reshape(x, *BOARD_SHAPE, 1) if encoding.has_planes_last else g.reshape(x, 1, *BOARD_SHAPE)
    layout = (1, 1, 1, -1) if encoding.has_planes_last else (1, -1, 1, 1)
    terms: list[str | Array] = [term.reshape(layout) for term in first.T]
    if (first != second).any():
        total = g.add("MatMul", g.add("Flatten", "board"), np.ones((CELLS, 1), np.float32))
        lead = g.reshape(total, 1, 1, 1)  # It is -1 on the second player's turn.
        shifts = [g.add("Mul", lead, shift.reshape(layout)) for shift in (first - second).T]
        terms = [g.add("Add", shift, term) for shift, term in zip(shifts, terms, strict=True)]
    x = g.add("Add", g.add("Mul", g.add("Add", g.add("Mul", x, terms[0]), terms[1]), x), terms[2])
    return g.reshape(x, *encoding.shape)
