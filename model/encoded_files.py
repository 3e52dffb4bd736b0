"""The encoding flags, for a network that is exported already."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from model.board import BOARD_SHAPE, COLUMNS, Positions
from model.encoding import PLANES, Encoding, scoring_output
from model.encoding_search import plays_the_game, settle_encoding
from model.puzzles import QValues
from qship import BadInputError
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.runtimes.in_process import LoadedFile
from qship.settings.reading import ModelOptions


@dataclass(frozen=True)
class EncodedFile:
    file: ModelFile
    encoding: Encoding
    output: str
    q_values: QValues


def apply_encoding(file: ModelFile, options: ModelOptions) -> EncodedFile:
    signature, name = file.contract.real, str(file.path)
    if len(signature.inputs) != 1:
        raise BadInputError(
            f"{name} maps {signature}, and the encoding flags need a single input.",
            "Give its checkpoint, with a --wrapper that maps boards to scores.",
        )
    (spec,), loaded, names = signature.inputs, LoadedFile(file), [x.name for x in signature.outputs]

    def outputs(encoding: Encoding, boards: Array) -> dict[str, Array]:
        return dict(zip(names, loaded.run([encoding.encode(boards).astype(spec.dtype)]), strict=True))

    def q_values(encoding: Encoding, boards: Array) -> Array:
        results = outputs(encoding, boards)
        return results[scoring_output(results, len(boards), options.q_output)].reshape(-1, COLUMNS)

    def player_for(encoding: Encoding) -> QValues:
        q_values(encoding, empty)
        return partial(q_values, encoding)

    empty = Positions.empty(1).boards()
    if None in spec.shape[1:] and not options.input_shapes:
        raise BadInputError(f"The input {spec} of {name} has open sizes.", "Give --input-shape.")
    encoding = settle_encoding(
        options, player_for, name, None if None in spec.shape[1:] else spec.unit_shape[1:]
    )
    plays_the_game(encoding, player_for, name)
    output = scoring_output(outputs(encoding, empty), 1, options.q_output)
    return EncodedFile(file, replace(encoding, dtype=spec.dtype), output, partial(q_values, encoding))


def with_encoding_built_in(file: ModelFile, options: ModelOptions) -> ModelFile:
    """An ONNX file that maps `board` to `q`, around the given one."""
    import onnx
    from onnx import helper, numpy_helper

    if not file.onnx:
        raise BadInputError(
            f"The encoding flags cannot be built into {file.path}.", "Give its checkpoint or its ONNX file."
        )
    encoded = apply_encoding(file, options)
    encoding, (spec,), model = (
        encoded.encoding,
        file.signature.inputs,
        onnx.compose.add_prefix(file.onnx_with_weights(), "inner.", rename_nodes=False),
    )
    graph, nodes, count = model.graph, [], len(encoding.planes) or 1

    def add(op_type: str, *operands: str | Array, output: str = "", **attributes: object) -> str:
        output = output or f"encoding.{len(nodes)}"
        names = [x if isinstance(x, str) else f"{output}.{at}" for at, x in enumerate(operands)]
        constants = [(x, name) for x, name in zip(operands, names, strict=True) if not isinstance(x, str)]
        graph.initializer.extend(numpy_helper.from_array(x, name) for x, name in constants)
        nodes.append(helper.make_node(op_type, names, [output], f"/{op_type}_{output}", **attributes))  # type: ignore[arg-type]
        return output

    # On discs of -1, 0 and 1 every plane is a quadratic, whose terms depend on the turn.
    discs = np.array([-1, 0, 1], np.float32)
    values = [[PLANES[plane](discs, turn) for plane in encoding.planes or ["board"]] for turn in (1, 0)]
    first, second = np.array(values) @ np.linalg.inv(np.vander(discs)).T
    layout = (1, 1, 1, count) if encoding.has_planes_last else (1, count, 1, 1)
    x = (
        add("Gather", "board", np.arange(BOARD_SHAPE[0])[::-1].copy(), axis=1)
        if encoding.top_row_first
        else "board"
    )
    x = add(
        "Reshape", x, np.array([-1, *BOARD_SHAPE, 1] if encoding.has_planes_last else [-1, 1, *BOARD_SHAPE])
    )
    terms: list[str | Array] = [np.float32(term).reshape(layout) for term in first.T]
    if (first != second).any():
        total = add("MatMul", add("Flatten", "board"), np.ones((np.prod(BOARD_SHAPE), 1), np.float32))
        lead = add("Reshape", total, np.array([-1, 1, 1, 1]))  # -1 on the second player's turn.
        shifts = [add("Mul", lead, np.float32(shift).reshape(layout)) for shift in (first - second).T]
        terms = [add("Add", shift, term) for shift, term in zip(shifts, terms, strict=True)]
    x = add("Add", add("Mul", add("Add", add("Mul", x, terms[0]), terms[1]), x), terms[2])
    x = add("Reshape", x, np.array([-1, *encoding.shape]))
    add("Cast", x, output=f"inner.{spec.name}", to=helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype)))
    nodes += graph.node
    add(
        "Reshape",
        add("Cast", f"inner.{encoded.output}", to=onnx.TensorProto.FLOAT),
        np.array([-1, COLUMNS]),
        output="q",
    )
    batch = spec.shape[0] or "batch"
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, *shape])]
        for name, shape in (("board", BOARD_SHAPE), ("q", [COLUMNS]))
    ]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, *ends, graph.initializer))
    model.ir_version = max(model.ir_version, 4)  # Before that, weights had to be inputs too.
    return ModelFile.of_onnx(model, file.path)
