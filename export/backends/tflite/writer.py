"""Writing a graph as a flatbuffer, through Google's generated schema. Equal graphs give equal bytes."""

import hashlib
import struct
from collections import Counter
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.backends.tflite.legalise.overwrites import without_overwrites
from export.backends.tflite.metadata import standard_metadata, with_label_files
from export.backends.tflite.sizes import stored_size, with_computed_sizes
from export.backends.tflite.stored_weights import with_runnable_weights
from export.backends.tflite.suppression import with_stable_suppression
from export.backends.tflite.unsigned import without_uint8_casts
from export.backends.tflite.whiles import While, version_of, with_whiles
from export.ir.graph import Graph, Op, Tensor, constant
from export.ir.nibbles import block_size, packed_nibbles
from export.ir.sizes import Size, varies
from qship import BadInputError
from qship.arrays import Array
from qship.formats.contract import Contract
from qship.formats.tflite_file import CONTRACT_ENTRY, OPTION_ENUMS
from qship.formats.tflite_metadata import STANDARD_ENTRY

ALIGNMENT = 16  # Runtimes read weights in place, with vector loads.
_LARGEST_FILE = 2**31 - 2**24
_OPTION_TABLES = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "L2_POOL_2D": "Pool2D",
    "L2_NORMALIZATION": "L2Norm",
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), "Reducer"),
    "BATCH_MATMUL": "BatchMatMul",
}


class _AlignedBuffer:
    """The generated BufferT neither aligns its data nor avoids copying it."""

    def __init__(self, data: Array) -> None:
        self.data = data

    def Pack(self, builder: Any) -> int:
        raw = _raw(self.data)
        builder.StartVector(1, len(raw), ALIGNMENT)
        builder.head -= len(raw)
        memoryview(builder.Bytes)[builder.head : builder.head + len(raw)] = raw
        vector = builder.EndVector()
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def _raw(data: Array) -> memoryview:
    return np.ascontiguousarray(data, data.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def write_tflite(graph: Graph, contract: Contract | None = None) -> bytes:
    model = schema.ModelT()
    model.version, model.description, model.subgraphs, model.buffers = 3, "qship", [], [schema.BufferT()]
    graph = without_overwrites(without_uint8_casts(with_runnable_weights(with_stable_suppression(graph))))
    bar, graph = _bar_to_micro(graph), with_computed_sizes(with_whiles(graph))
    codes: dict[tuple[str, int], int] = {}
    places = _add_subgraph(graph, "main", model, codes, {})
    model.operatorCodes = [_operator_code(*code) for code in codes]
    signature = schema.SignatureDefT()
    signature.signatureKey = "serving_default"
    signature.inputs, signature.outputs = (
        _tensor_maps(side, places) for side in (graph.inputs, graph.outputs)
    )
    model.signatureDefs = [signature]
    if contract:
        entries = {CONTRACT_ENTRY: contract.record().encode(), STANDARD_ENTRY: standard_metadata(contract)}
        _add_metadata(model, entries | bar)

    weights = sum(buffer.data.nbytes for buffer in model.buffers[1:])
    if weights > _LARGEST_FILE:
        raise BadInputError(
            f"The weights take {weights:,} bytes, and a TFLite file ends at 2 GB.", "Try int8."
        )
    builder = flatbuffers.Builder(
        weights + sum(256 + 12 * x.quantisation.scale.size if x.quantisation else 256 for x in places) + 4096
    )
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    content = bytes(memoryview(builder.Bytes)[builder.head :])
    return with_label_files(content, contract) if contract else content


def _add_subgraph(
    graph: Graph, name: str, model: Any, codes: dict[tuple[str, int], int], buffers: dict[bytes, int]
) -> dict[Tensor, int]:
    model.subgraphs.append(subgraph := schema.SubGraphT())
    subgraph.name, subgraph.tensors, subgraph.operators = name, [], []
    places = _add_tensors(graph, model, subgraph, buffers)
    subgraph.inputs, subgraph.outputs = (
        [places[t] for t in side.values()] for side in (graph.inputs, graph.outputs)
    )
    for op in graph.ops:
        if isinstance(op, While):
            for role, inner in (("cond", op.condition), ("body", op.body)):
                op.options[f"{role}SubgraphIndex"] = len(model.subgraphs)
                _add_subgraph(inner, f"{role}{len(model.subgraphs)}", model, codes, buffers)
        code = codes.setdefault((op.code, version_of(op)), len(codes))
        subgraph.operators.append(_operator(op, code, places))
    return places


def _bar_to_micro(graph: Graph) -> dict[str, bytes]:
    """Micro's DEQUANTIZE applies the first channel's scale to all, without an error.

    Only Micro reads an offline memory plan, and it refuses to load a file whose plan lacks its tensors.
    """
    parameters = (op.data.quantisation for op in graph.ops if op.code == "DEQUANTIZE")
    if any(each and each.scale.size > 1 for each in parameters):
        return {"OfflineMemoryAllocation": struct.pack("<3i", 1, 0, 0)}  # It plans 0 tensors.
    return {}


def _add_metadata(model: Any, entries: dict[str, bytes | None]) -> None:
    model.metadata = []
    for name, content in entries.items():
        if content:
            model.metadata.append(entry := schema.MetadataT())
            entry.name, entry.buffer = name, len(model.buffers)
            model.buffers.append(_AlignedBuffer(np.frombuffer(content, np.uint8)))


def _add_tensors(graph: Graph, model: Any, main: Any, buffers: dict[bytes, int]) -> dict[Tensor, int]:
    """Constants with the same bytes are stored once."""
    places: dict[Tensor, int] = {}
    twins: dict[tuple[object, ...], int] = {}
    names = {tensor: name for side in (graph.inputs, graph.outputs) for name, tensor in side.items()}
    uses = Counter(names.values())

    def place(tensor: Tensor) -> int:
        buffer = 0
        if tensor.data is not None:
            data = packed_nibbles(tensor.data) if tensor.dtype == "int4" else tensor.data
            buffer = buffers.setdefault(hashlib.sha256(_raw(data)).digest(), len(model.buffers))
            if buffer == len(model.buffers):
                model.buffers.append(_AlignedBuffer(data))
            identity = buffer, tensor.shape, tensor.dtype, tensor.quantisation
            if (twin := twins.setdefault(identity, len(main.tensors))) < len(main.tensors):
                return twin
        index = len(main.tensors)
        main.tensors.append(_tensor(tensor, names.get(tensor) or _unique(tensor.source or "c", uses), buffer))
        if tensor.quantisation and (size := block_size(tensor)):
            scales = place(constant(tensor.quantisation.scale, "float16"))
            main.tensors[index].quantization = _by_block(scales, size)
        return index

    for tensor in (*graph.inputs.values(), *(t for op in graph.ops for t in (*op.inputs, *op.outputs))):
        if tensor not in places:
            places[tensor] = place(tensor)
    return places


def _by_block(scales: int, size: int) -> Any:
    """`scales` is the index of the tensor that holds them."""
    entry = schema.QuantizationParametersT()
    entry.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    entry.details = schema.BlockwiseQuantizationT(scales=scales, zeroPoints=-1, blockSize=size)
    return entry


def _unique(name: str, uses: Counter[str]) -> str:
    unique = name
    while unique in uses:
        uses[name] += 1
        unique = f"{name}{uses[name]}"
    uses[unique] = 1
    return unique


def _tensor(tensor: Tensor, name: str, buffer: int) -> Any:
    entry = schema.TensorT()
    entry.name, entry.shape, entry.buffer = name, list(map(stored_size, tensor.shape)), buffer
    entry.type = getattr(schema.TensorType, tensor.dtype.upper())
    entry.hasRank = not tensor.shape  # Without it, an empty shape may mean an unknown one.
    if varies(tensor.shape):
        entry.shapeSignature = [-1 if isinstance(size, Size) else size for size in tensor.shape]
    if (quantisation := tensor.quantisation) and not block_size(tensor):
        entry.quantization = schema.QuantizationParametersT()
        entry.quantization.scale = quantisation.scale.astype(np.float32).ravel()
        entry.quantization.zeroPoint = np.full(quantisation.scale.size, quantisation.zero_point, np.int64)
        entry.quantization.quantizedDimension = quantisation.axis
    return entry


def _operator(op: Op, code_index: int, places: dict[Tensor, int]) -> Any:
    entry = schema.OperatorT()
    entry.opcodeIndex = code_index
    entry.inputs, entry.outputs = [places[t] for t in op.inputs], [places[t] for t in op.outputs]
    if op.options:
        table = _OPTION_TABLES.get(op.code, op.code.title().replace("_", "")) + "Options"
        entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        entry.builtinOptions = getattr(schema, table + "T")()
        for field, value in op.options.items():
            assert hasattr(entry.builtinOptions, field), f"{table} has no field {field}"
            stored = getattr(OPTION_ENUMS[field], value) if field in OPTION_ENUMS else value
            setattr(entry.builtinOptions, field, stored)
    return entry


def _operator_code(name: str, version: int) -> Any:
    entry = schema.OperatorCodeT()
    entry.builtinCode, entry.version = getattr(schema.BuiltinOperator, name), version
    entry.deprecatedBuiltinCode = min(
        entry.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
    )
    return entry


def _tensor_maps(side: dict[str, Tensor], places: dict[Tensor, int]) -> list[Any]:
    entries = [schema.TensorMapT() for _ in side]
    for entry, (name, tensor) in zip(entries, side.items(), strict=True):
        entry.name, entry.tensorIndex = name, places[tensor]
    return entries
