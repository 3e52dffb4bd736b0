"""Reading the structure of any TFLite file, whoever wrote it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qship.arrays import Array, Shape
from qship.signature import Dims


def _names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_OP_NAMES, _TYPE_NAMES = _names(schema.BuiltinOperator), _names(schema.TensorType)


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

    @property
    def precision(self) -> str:
        operands = [tensor for op in self.ops for tensor in op.inputs]
        if any(tensor.scale and not tensor.stored_bytes for tensor in operands):
            return "int8"
        if any(tensor.scale for tensor in operands):
            return "int8-weights"
        return "fp16" if any(tensor.dtype == "float16" for tensor in operands) else "fp32"


def read_tflite(content: bytes) -> TfliteGraph:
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

    return TfliteGraph(
        _text(model.description),
        ops,
        named(graph.inputs, signature and signature.inputs),
        named(graph.outputs, signature and signature.outputs),
    )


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
    )
