"""Reading the structure of any TFLite file, whoever wrote it."""

import io
import zipfile
from dataclasses import dataclass, field, replace
from mmap import mmap
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qship.arrays import Array, Shape
from qship.formats.contract import Contract, Port
from qship.signature import Dims, TensorSpec

CONTRACT_ENTRY = "qship"  # Among the file's metadata.


def labels_entry(output: int) -> str:
    """Its name in the zip archive that ends a file with labels."""
    return f"labels{output or ''}.txt"


def enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_OP_NAMES, _TYPE_NAMES = enum_names(schema.BuiltinOperator), enum_names(schema.TensorType)
OPTION_ENUMS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    **dict.fromkeys(("outputType", "outType", "quantizedBiasType"), schema.TensorType),
}


@dataclass(frozen=True, eq=False)
class FileTensor:
    index: int
    name: str
    shape: Shape
    dims: Dims
    dtype: str
    stored_bytes: int  # 0 for a tensor that is computed.
    scale: tuple[float, ...] = ()
    zero_point: int = 0
    data: Array | None = field(default=None, repr=False)  # The stored bytes, in place in the file.

    def to_real(self, stored: Array) -> Array:
        if len(self.scale) != 1:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale[0])


@dataclass(frozen=True)
class FileOp:
    name: str
    version: int
    inputs: list[FileTensor]  # Without the optional ones that are left out.
    outputs: list[FileTensor]
    options: Any = field(repr=False)


@dataclass(frozen=True)
class TfliteGraph:
    description: str
    ops: list[FileOp]
    inputs: list[tuple[str, FileTensor]]  # In graph order, under their signature names.
    outputs: list[tuple[str, FileTensor]]
    contract: Contract  # As the file records it, or else as its tensors show it.

    @property
    def precision(self) -> str:
        return self.contract.precision


def read_tflite(content: bytes | mmap) -> TfliteGraph:
    """The main subgraph. A damaged file raises whichever error its damage leads to."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    tensors = [_read_tensor(index, tensor, model, len(content)) for index, tensor in enumerate(graph.tensors)]

    def pick(indices: Any) -> list[FileTensor]:
        return [tensors[index] for index in (() if indices is None else indices) if index != -1]

    ops = []
    for op in graph.operators or ():
        code = model.operatorCodes[op.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        name = _text(code.customCode) or _OP_NAMES.get(number, f"op number {number}")
        ops.append(FileOp(name, code.version, pick(op.inputs), pick(op.outputs), op.builtinOptions))
    signature = next((entry for entry in model.signatureDefs or () if entry.subgraphIndex == 0), None)

    def named(indices: Any, entries: Any) -> list[tuple[str, FileTensor]]:
        names = {entry.tensorIndex: _text(entry.name) for entry in entries or ()}
        return [(names.get(tensor.index, tensor.name), tensor) for tensor in pick(indices)]

    inputs = named(graph.inputs, signature and signature.inputs)
    outputs = named(graph.outputs, signature and signature.outputs)
    contract = Contract(_ports(inputs), _ports(outputs), _evident_precision(ops))
    for entry in model.metadata or ():
        if _text(entry.name) == CONTRACT_ENTRY:
            recorded = Contract.from_record(model.buffers[entry.buffer].data.tobytes(), contract.stored)
            contract = _with_labels(recorded, content)
    return TfliteGraph(_text(model.description), ops, inputs, outputs, contract)


def _ports(tensors: list[tuple[str, FileTensor]]) -> tuple[Port, ...]:
    return tuple(
        Port(TensorSpec(name, x.dims, x.dtype), x.scale[0] if len(x.scale) == 1 else None, x.zero_point)
        for name, x in tensors
    )


def _evident_precision(ops: list[FileOp]) -> str:
    operands = [tensor for op in ops for tensor in op.inputs]
    if computed := {tensor.dtype for tensor in operands if tensor.scale and not tensor.stored_bytes}:
        return "int16x8" if computed == {"int16"} else "int8"
    if any(tensor.scale for tensor in operands):
        return "int8-weights"
    return "fp16" if any(tensor.dtype == "float16" for tensor in operands) else "fp32"


def _with_labels(contract: Contract, content: bytes | mmap) -> Contract:
    if content[-22:-18] != b"PK\x05\x06":  # How a zip archive ends.
        return contract
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        outputs = tuple(
            replace(port, labels=tuple(_text(archive.read(name)).split("\n")[:-1]))
            if (name := labels_entry(index)) in archive.namelist()
            else port
            for index, port in enumerate(contract.outputs)
        )
    return replace(contract, outputs=outputs)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _read_tensor(index: int, tensor: Any, model: Any, file_size: int) -> FileTensor:
    shape = () if tensor.shape is None else tuple(map(int, tensor.shape))
    declared = shape if tensor.shapeSignature is None else tuple(map(int, tensor.shapeSignature))
    buffer = model.buffers[tensor.buffer]
    if buffer.offset + buffer.size > file_size:
        raise ValueError("its weights lie beyond its end")
    quantization = tensor.quantization
    scale = (
        () if quantization is None or quantization.scale is None else tuple(map(float, quantization.scale))
    )
    has_zero_point = scale and quantization.zeroPoint is not None and len(quantization.zeroPoint)
    dtype = _TYPE_NAMES[tensor.type].lower()
    return FileTensor(
        index,
        _text(tensor.name),
        shape,
        tuple(None if size < 0 else size for size in declared or shape),
        dtype,
        buffer.size if buffer.data is None else len(buffer.data),
        scale if "int" in dtype else (),
        int(quantization.zeroPoint[0]) if has_zero_point else 0,
        buffer.data,
    )
