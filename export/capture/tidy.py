"""Tidying makes an exporter's ONNX widely accepted, the same each time, and free of local paths."""

import copy
from collections import Counter
from typing import Any

import numpy as np
import onnx

from export.capture.exporter import Exporter
from qship import BadInputError, __version__
from qship.dimensions import Dimension
from qship.errors import first_line
from qship.formats.onnx_file import module_of, record_dimensions
from qship.formats.onnx_subgraphs import nodes_in
from qship.formats.signature import Signature

IR_VERSION = 8  # onnxruntime has accepted this, with opset 18, since 1.14.


def tidy(content: bytes, exporter: Exporter, signature: Signature, batch: int | None) -> onnx.ModelProto:
    """Node names become /module/Op, which is all that is kept of where a node came from."""
    model = onnx.load_model_from_string(content)
    model.ir_version, model.producer_name, model.producer_version = IR_VERSION, "qship", __version__
    graph, uses = model.graph, Counter[str]()
    exporter.tidy(graph, signature)
    _keep_small_sigmoids(graph)
    for node in graph.node:
        name = "/".join(["", *filter(None, [module_of(node)]), node.op_type])
        node.name = f"{name}_{uses[name]}" if uses[name] else name
        uses[name] += 1
        node.ClearField("doc_string")
    parts: tuple[Any, ...] = (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer)
    for part in parts:
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    # Exporters drop inputs that are never read, and leave sizes open that they could not infer.
    for declared, specs in ((graph.input, signature.inputs), (graph.output, signature.outputs)):
        del declared[:]
        for spec in specs:
            shape = [size.name if isinstance(size, Dimension) else size for size in spec.shape]
            if batch != 1:
                shape[0] = batch or "batch"
            kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
            declared.append(onnx.helper.make_tensor_value_info(spec.name, kind, shape))
    if signature.dims:
        record_dimensions(model, signature)
    return model


def _keep_small_sigmoids(graph: onnx.GraphProto) -> None:
    """onnxruntime's Sigmoid is off by up to 1e-7, which a logarithm magnifies. exp(-softplus(-x)) is not."""
    logged: set[str] = set()
    for index, node in reversed(list(enumerate(graph.node))):
        is_logged = not logged.isdisjoint(node.output)
        if node.op_type == "Log" or (
            is_logged and node.op_type in ("Add", "Mul", "Clip", "Reshape", "Gather")
        ):
            logged.update(node.input)
        elif is_logged and node.op_type == "Sigmoid":
            names = [node.input[0], *(f"{node.output[0]}.{step}" for step in range(3)), node.output[0]]
            for step, op_type in enumerate(("Neg", "Softplus", "Neg")):
                graph.node.insert(index + step, node)
                added = graph.node[index + step]
                added.op_type, added.input[0], added.output[0] = op_type, names[step], names[step + 1]
            node.op_type, node.input[0] = "Exp", names[3]


def require_valid(model: onnx.ModelProto, name: str) -> None:
    if left := [node for node in nodes_in(model.graph) if node.domain.endswith(("aten", "prim"))]:
        lines = dict.fromkeys(f"{node.op_type}, in module {module_of(node) or '(top)'}" for node in left)
        raise BadInputError(
            "\n  ".join(["These ops have no ONNX form:", *lines]),
            "Build them from other ops, or apply them outside the network.",
        )
    try:
        onnx.checker.check_model(_with_absent_weights_as_inputs(model), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise BadInputError(
            f"The ONNX graph of {name} is not valid: {first_line(error)}", "Try another --exporter."
        ) from error


def _with_absent_weights_as_inputs(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    graph, declared = model.graph, {value.name for value in model.graph.input}
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            if tensor.name not in declared:
                graph.input.append(
                    onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
            del graph.initializer[index]
    return model
