"""Reading any ONNX file, and the PyTorch modules that its nodes came from."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import Message
from onnx import TensorProto

from qship.dimensions import Dimension
from qship.formats.contract import Contract, Port
from qship.formats.layers import without_wrappers
from qship.formats.opsets import OLDEST_RUNNABLE, upgraded
from qship.formats.signature import Signature, TensorSpec
from qship.storage.reads import note_read

CONTRACT_ENTRY = "qship"  # The contract has this key among the metadata.
_NIBBLES = TensorProto.INT4, TensorProto.UINT4
_SMALL_WEIGHTS = 1024  # Values. Shapes, axes and thresholds have fewer.


def read_onnx(content: bytes, folder: Path) -> onnx.ModelProto:
    """Weights in a second file are taken in."""
    model = onnx.load_model_from_string(content)
    if not model.graph.output or not model.opset_import:
        raise ValueError("it has no outputs or no opset")
    for name in set(_side_files(model)):
        note_read(folder / name)
    onnx.load_external_data_for_model(model, str(folder))
    return upgraded(model, OLDEST_RUNNABLE)


def _side_files(message: Message) -> Iterator[str]:
    """Tensors lie in initializers, attributes, subgraphs and functions."""
    if isinstance(message, TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for part in [value] if isinstance(value, Message) else value:
                yield from _side_files(part)


def outline_of(model: onnx.ModelProto) -> onnx.ModelProto:
    """It takes the values out of all but the small weights. Protobuf frees nothing, so the result is new."""
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _SMALL_WEIGHTS and tensor.HasField("raw_data"):
            tensor.ClearField("raw_data")
            tensor.data_location = TensorProto.EXTERNAL
    return onnx.load_model_from_string(model.SerializeToString())


def onnx_signature(model: onnx.ModelProto) -> Signature:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = tuple(value_spec(value) for value in model.graph.input if value.name not in weights)
    return Signature(inputs, tuple(map(value_spec, model.graph.output)))


def onnx_contract(model: onnx.ModelProto) -> Contract:
    """The file records it, or else its graph shows it."""
    signature = onnx_signature(model)
    for entry in model.metadata_props:
        if entry.key == CONTRACT_ENTRY:
            return Contract.from_record(entry.value, signature)
    inputs, outputs = (tuple(map(Port, specs)) for specs in (signature.inputs, signature.outputs))
    return Contract(inputs, outputs, onnx_precision(model))


def record_contract(model: onnx.ModelProto, contract: Contract) -> None:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, entries | {CONTRACT_ENTRY: contract.record()})


def record_dimensions(model: onnx.ModelProto, signature: Signature) -> None:
    """Declare the axes as `signature` has them, and record the bounds, which ONNX itself cannot hold."""
    values = {value.name: value for value in (*model.graph.input, *model.graph.output)}
    contract, specs = onnx_contract(model), {x.name: x for x in (*signature.inputs, *signature.outputs)}
    for name, spec in specs.items():
        for axis, dim in enumerate(values[name].type.tensor_type.shape.dim[: len(spec.shape)]):
            if isinstance(size := spec.shape[axis], Dimension):
                dim.dim_param = size.name
            elif size is None:
                dim.Clear()
            elif axis:  # An open batch stays open.
                dim.dim_value = size
    inputs, outputs = (
        tuple(replace(port, stored=specs[port.stored.name]) for port in ports)
        for ports in (contract.inputs, contract.outputs)
    )
    record_contract(model, replace(contract, inputs=inputs, outputs=outputs))


def value_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        for dim in tensor.shape.dim
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else "unknown"
    return TensorSpec(value.name, shape, dtype)


def onnx_precision(model: onnx.ModelProto) -> str:
    ops = {node.op_type for node in model.graph.node}
    if "QuantizeLinear" in ops or any(op.startswith(("QLinear", "QGemm")) for op in ops):
        return "int8"
    if "MatMulNBits" in ops or any(t.data_type in _NIBBLES for t in model.graph.initializer):
        return "int4-weights"
    if any(op.startswith(("DynamicQuantize", "MatMulInteger", "ConvInteger")) for op in ops):
        return "int8-dynamic"
    if "DequantizeLinear" in ops:
        return "int8-weights"
    return "fp16" if any(t.data_type == TensorProto.FLOAT16 for t in model.graph.initializer) else "fp32"


def module_of(node: onnx.NodeProto) -> str:
    """Such as `layer1.0.conv1`. Empty for the top module's own code, and where the file does not say."""
    scopes = {entry.key: entry.value for entry in node.metadata_props}.get("pkg.torch.onnx.name_scopes")
    if scopes:
        try:
            return without_wrappers(str(["", *ast.literal_eval(scopes)[:-1]][-1]))
        except (ValueError, SyntaxError, TypeError):
            return ""
    # The TorchScript exporter writes /layer1/layer1.0/conv1/Conv: a numbered child repeats its parent.
    parts: list[str] = []
    if not node.name.startswith("/"):
        return ""
    for scope in node.name.split("/")[1:-1]:
        if parts and re.match(re.escape(parts[-1]) + r"\.\d", scope):
            parts.pop()
        parts.append(scope)
    return without_wrappers(".".join(parts))
