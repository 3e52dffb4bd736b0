"""The one reader of TFLite files, whoever wrote them."""

import io
import zipfile
from dataclasses import dataclass, field, replace
from mmap import mmap
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qship.arrays import Array, Shape
from qship.formats.contract import Contract, Port
from qship.formats.signature import Dims, TensorSpec
from qship.formats.tflite_metadata import STANDARD_ENTRY, with_standard_metadata

CONTRACT_ENTRY = "qship"  # The contract has this name among the file's metadata.


def labels_entry(output: int) -> str:
    """Names an output's labels in the zip archive that ends a file with labels."""
    return f"labels{output or ''}.txt"


def _enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_OP_NAMES, _TYPE_NAMES = _enum_names(schema.BuiltinOperator), _enum_names(schema.TensorType)
_SUBGRAPH_OPTIONS = [f"{role}SubgraphIndex" for role in ("cond", "body", "then", "else", "init")]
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
    data: Array | None = field(repr=False)  # A constant's bytes stay in place in the file.
    scale: tuple[float, ...]  # It has one value, or one per index of `quantised_axis`, or none.
    zero_points: tuple[int, ...]
    quantised_axis: int
    is_variable: bool
    sparsity: Any = field(default=None, repr=False)  # This is the schema's table, or None.
    block: int = 0  # If it is not 0, each run of so many values has the next scale.

    @property
    def stored_bytes(self) -> int:
        return 0 if self.data is None else len(self.data)

    @property
    def is_sparse(self) -> bool:
        return self.sparsity is not None

    @property
    def zero_point(self) -> int:
        return self.zero_points[0] if self.zero_points else 0

    def to_real(self, stored: Array) -> Array:
        if len(self.scale) != 1:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale[0])


@dataclass(frozen=True)
class FileOp:
    name: str
    version: int
    inputs: list[FileTensor]  # Optional ones that the file leaves out are not listed.
    outputs: list[FileTensor]
    options: Any = field(repr=False)  # This is the schema's table, or None.
    operands: list[FileTensor | None] = field(repr=False)  # Here each input keeps its place.
    subgraphs: list["Subgraph"] = field(repr=False)  # Those of a WHILE are its condition and its body.
    custom_options: bytes = field(default=b"", repr=False)

    @property
    def attributes(self) -> dict[str, Any]:
        """Gives the options as plain values, with each enum by its name."""
        attributes = dict(vars(self.options)) if self.options else {}
        for name, value in attributes.items():
            if name in OPTION_ENUMS:
                attributes[name] = _enum_names(OPTION_ENUMS[name])[value]
            elif isinstance(value, np.ndarray):
                attributes[name] = value.tolist()
        return attributes


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: list[FileTensor]
    outputs: list[FileTensor]
    ops: list[FileOp]


@dataclass(frozen=True)
class TfliteGraph:
    description: str
    main: Subgraph
    ops: list[FileOp]  # Those of the main subgraph come first, and then those in its loops and branches.
    inputs: list[tuple[str, FileTensor]]  # They are in graph order, under their signature names.
    outputs: list[tuple[str, FileTensor]]
    contract: Contract  # The file records it, or else its tensors show it.
    signature: str | None  # This is the key of the main subgraph's signature, if it has one.
    signature_names_all: bool  # A signature may leave some inputs or outputs out.


def read_tflite(content: bytes | mmap) -> TfliteGraph:
    """A damaged file raises whichever error its damage leads to."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    subgraphs: dict[int, Subgraph | None] = {}
    main = _read_subgraph(0, model, content, subgraphs)
    ops = [op for subgraph in subgraphs.values() if subgraph for op in subgraph.ops]
    signature = next((entry for entry in model.signatureDefs or () if entry.subgraphIndex == 0), None)

    input_names, output_names = (
        {entry.tensorIndex: _text(entry.name) for entry in getattr(signature, side, None) or ()}
        for side in ("inputs", "outputs")
    )
    inputs = [(input_names.get(x.index, x.name), x) for x in main.inputs]
    outputs = [(output_names.get(x.index, x.name), x) for x in main.outputs]
    names_all = all(x.index in input_names for _, x in inputs) and all(
        x.index in output_names for _, x in outputs
    )
    contract = Contract(_ports(inputs), _ports(outputs), _evident_precision(ops))
    entries = {_text(entry.name): model.buffers[entry.buffer].data for entry in model.metadata or ()}
    if CONTRACT_ENTRY in entries:
        recorded = Contract.from_record(entries[CONTRACT_ENTRY].tobytes(), contract.stored)
        contract = _with_labels(recorded, _text_files(content))
    elif entries.get(STANDARD_ENTRY) is not None:
        contract = with_standard_metadata(contract, entries[STANDARD_ENTRY].tobytes(), _text_files(content))
    key = _text(signature.signatureKey) if signature else None
    return TfliteGraph(_text(model.description), main, ops, inputs, outputs, contract, key, names_all)


def _read_subgraph(
    number: int, model: Any, content: bytes | mmap, read: dict[int, Subgraph | None]
) -> Subgraph:
    if number in read:
        if (known := read[number]) is None:
            raise ValueError("a subgraph calls itself")
        return known
    graph, read[number] = model.subgraphs[number], None
    tensors = [
        _read_tensor(index, tensor, model, content) for index, tensor in enumerate(graph.tensors or ())
    ]
    tensors = [_with_blocks(x, graph.tensors[x.index], tensors) for x in tensors]

    def pick(indices: Any) -> list[FileTensor]:
        return [tensors[index] for index in _listed(indices) if index != -1]

    ops = []
    for op in graph.operators or ():
        code, options = model.operatorCodes[op.opcodeIndex], op.builtinOptions
        builtin = max(code.builtinCode, code.deprecatedBuiltinCode)
        name = _text(code.customCode) or _OP_NAMES.get(builtin, f"op number {builtin}")
        operands = [None if index == -1 else tensors[index] for index in _listed(op.inputs)]
        called = [getattr(options, key) for key in _SUBGRAPH_OPTIONS if hasattr(options, key)]
        inner = [_read_subgraph(each, model, content, read) for each in called]
        inputs, outputs, custom = pick(op.inputs), pick(op.outputs), bytes(_listed(op.customOptions))
        ops.append(FileOp(name, code.version, inputs, outputs, options, operands, inner, custom))
    subgraph = read[number] = Subgraph(pick(graph.inputs), pick(graph.outputs), ops)
    return subgraph


def _ports(tensors: list[tuple[str, FileTensor]]) -> tuple[Port, ...]:
    return tuple(
        Port(TensorSpec(name, x.dims, x.dtype), x.scale[0] if len(x.scale) == 1 else None, x.zero_point)
        for name, x in tensors
    )


def _evident_precision(ops: list[FileOp]) -> str:
    operands = [tensor for op in ops for tensor in op.inputs]
    if computed := {tensor.dtype for tensor in operands if tensor.scale and not tensor.stored_bytes}:
        return "int16x8" if computed == {"int16"} else "int8"
    if any(tensor.dtype == "int4" for tensor in operands):
        return "int4-weights"
    if any(op.name.endswith(("CONV_2D", "FULLY_CONNECTED")) and op.inputs[1].scale for op in ops):
        return "int8-dynamic"
    if any(tensor.scale for tensor in operands):
        return "int8-weights"
    return "fp16" if any(tensor.dtype == "float16" for tensor in operands) else "fp32"


def _text_files(content: bytes | mmap) -> dict[str, list[str]]:
    """Gives the lines of each file in the zip archive that may end a model."""
    if content[-22:-18] != b"PK\x05\x06":  # A zip archive ends so.
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # Labels are stored plainly. Whatever is packed could unpack to any size.
        names = [x.filename for x in archive.infolist() if x.compress_type == zipfile.ZIP_STORED]
        return {name: _text(archive.read(name)).removesuffix("\n").split("\n") for name in names}


def _with_labels(contract: Contract, files: dict[str, list[str]]) -> Contract:
    outputs = [
        replace(port, labels=tuple(files.get(labels_entry(index), ())))
        for index, port in enumerate(contract.outputs)
    ]
    return replace(contract, outputs=tuple(outputs))


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _listed(vector: Array | None) -> tuple[Any, ...]:
    return () if vector is None else tuple(vector.tolist())


def _with_blocks(tensor: FileTensor, entry: Any, tensors: list[FileTensor]) -> FileTensor:
    """Scales by block are a tensor of their own."""
    details = entry.quantization.details if entry.quantization else None
    if not isinstance(details, schema.BlockwiseQuantizationT):
        return tensor
    if (scales := tensors[details.scales]).data is None:
        raise ValueError("the scales of a tensor's blocks are missing")
    return replace(tensor, scale=_listed(scales.data.view(scales.dtype)), block=details.blockSize)


def _read_tensor(index: int, tensor: Any, model: Any, content: bytes | mmap) -> FileTensor:
    shape, buffer, dtype = (
        _listed(tensor.shape),
        model.buffers[tensor.buffer],
        _TYPE_NAMES[tensor.type].lower(),
    )
    if buffer.offset + buffer.size > len(content):
        raise ValueError("its weights lie beyond its end")
    quantisation = tensor.quantization or schema.QuantizationParametersT()
    scale = _listed(quantisation.scale) if "int" in dtype else ()
    return FileTensor(
        index,
        _text(tensor.name),
        shape,
        tuple(None if size < 0 else size for size in _listed(tensor.shapeSignature) or shape),
        dtype,
        np.frombuffer(content, np.uint8, buffer.size, buffer.offset) if buffer.size else buffer.data,
        scale,
        _listed(quantisation.zeroPoint) if scale else (),
        quantisation.quantizedDimension,
        tensor.isVariable,
        tensor.sparsity,
    )
