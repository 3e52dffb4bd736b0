"""Which runtimes will refuse a file, and why, judged from the file alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from qship.formats.model_file import ModelFile
from qship.settings.precision import PRESETS

if TYPE_CHECKING:
    from qship.formats.tflite_file import FileOp, TfliteGraph


def _table(*rows: tuple[str, str]) -> dict[str, set[str]]:
    return {name: set(types.split()) for types, names in rows for name in names.split()}


# These are Micro's ops, with the types that each takes as data. An empty set stands for all that occur.
MICRO_OPS = _table(
    ("float32", "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE"),
    (
        "float32 int8",
        "ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER GATHER_ND "
        "HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR "
        "SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF",
    ),
    (
        "float32 int8 int16",
        "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED LEAKY_RELU "
        "LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH "
        "TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    ),
    ("float32 int8 int32", "DIV"),
    ("float32 int8 int32 int64", "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE"),
    ("float32 int8 int32 int64 bool", "EQUAL NOT_EQUAL"),
    ("float32 int8 int16 int32", "ADD MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK"),
    ("float32 int8 int16 int32 int64", "GREATER MAXIMUM MINIMUM PACK"),
    ("float32 int8 int16 int32 int64 bool", "CONCATENATION"),
    ("float32 int8 int16 int32 bool", "SLICE STRIDED_SLICE"),
    ("float32 int8 int16 int32 uint32 bool", "CAST"),
    ("float32 int8 int16 int32 uint8", "QUANTIZE"),
    ("int8 int16 uint8", "DEQUANTIZE"),
    ("bool", "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL"),
    (
        "",
        "ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE DYNAMIC_UPDATE_SLICE FILL IF READ_VARIABLE "
        "RESHAPE REVERSE_V2 SHAPE SQUEEZE VAR_HANDLE WHILE",
    ),
)
MICRO_MOST_CONCATENATED = 10
_MICRO_QUANTISES_TO = _table(
    ("int8 int16", "float32 int32"),
    ("int8 int16 int32", "int16"),
    ("int8 int16 int32 uint8", "int8"),
    ("int8", "uint8"),
)
_DATA_OPERAND = {"EMBEDDING_LOOKUP": 1, "SPLIT": 1, "SELECT_V2": 1, "TRANSPOSE_CONV": 2}
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
# tfjs-tflite alpha.10 loads no newer version of these ops, which have since grown.
_TFJS_NEWEST = {
    "ABS": 4, "ADD": 4, "CAST": 4, "CONCATENATION": 3, "CONV_2D": 6, "DEPTHWISE_CONV_2D": 6, "DEQUANTIZE": 5,
    "EXP": 1, "FULLY_CONNECTED": 9, "GATHER": 5, "GATHER_ND": 3, "LOG": 1, "MUL": 6, "PAD": 4, "PADV2": 4,
    "RSQRT": 2, "SELECT_V2": 1, "SLICE": 5, "STRIDED_SLICE": 6, "TRANSPOSE": 5, "TRANSPOSE_CONV": 3,
    "BITCAST": 0, "SIGN": 1,
}  # fmt: skip
BROWSER_TYPES = {  # These can pass between JavaScript and the model.
    "litert-js": ("float32", "int32", "uint8"),
    "tfjs-tflite": ("float32", "float64", "bool", "int8", "uint8", "int16", "int32", "uint32"),
}
_TFLITE_RUNTIMES = ("litert", "litert-reference", "micro", "tensorflow", "litert-js", "tfjs-tflite")
_BLOCKS = "int4 weights in blocks"
XNNPACK_OP = "Convolution2DTransposeBias"  # It is MediaPipe's own, but XNNPACK runs it.
NEWEST_IR, NEWEST_OPSET = 10, 21  # onnxruntime 1.20 reads nothing newer.


def refusals(file: ModelFile) -> dict[str, str]:
    """Says what each runtime lacks that will not run the file."""
    found = list(_tflite_gaps(file.tflite)) if file.tflite else list(_onnx_gaps(file)) if file.onnx else []
    gaps: dict[str, dict[str, None]] = {}
    for runtime, gap in found:
        gaps.setdefault(runtime, {})[gap] = None
    return {runtime: "; ".join(entries) for runtime, entries in gaps.items()}


def missing_precision(file: ModelFile, runtime: str) -> str | None:
    """That is no fault of the file. Some runtimes cannot unpack such weights."""
    if runtime == "micro" and PRESETS[file.precision].is_weight_only and runtime in refusals(file):
        return f"Micro lacks {file.precision}: it cannot turn stored weights into float32. Use fp32 or int8."
    if file.tflite and any(runtime in _lacking_blocks(op) for op in file.tflite.ops):
        return f"{runtime} lacks {_BLOCKS}."
    return None


def data_type(op: "FileOp") -> str:
    place = _DATA_OPERAND.get(op.name, 0)
    return op.inputs[place].dtype if place < len(op.inputs) else "float32"


def _tflite_gaps(graph: "TfliteGraph") -> Iterator[tuple[str, str]]:
    for op in graph.ops:
        dtype = data_type(op)
        if not op.name.isupper() or (op.name == "PACK" and dtype == "bool"):
            gap = "PACK on bool" if op.name == "PACK" else f"the custom op {op.name}"
            lacking = ("litert-reference", "micro") if op.name == XNNPACK_OP else _TFLITE_RUNTIMES
            yield from ((runtime, gap) for runtime in lacking)
            continue
        yield from (("micro", gap) for gap in _micro_gaps(op, dtype))
        yield from ((runtime, _BLOCKS) for runtime in _lacking_blocks(op))
        if op.name == "CONV_2D" and op.version >= 6:
            yield "TensorFlow Lite before 2.9", f"CONV_2D version {op.version}"
        if op.version > _TFJS_NEWEST.get(op.name, op.version):
            yield "tfjs-tflite", f"{op.name} version {op.version}"
    if graph.contract.stored.dims:
        yield "micro", "sizes that vary"
        if any(op.name == "SHAPE" for op in graph.ops):
            yield "tfjs-tflite", "shapes that are computed at run time"
    for _, tensor in (*graph.inputs, *graph.outputs):
        for runtime, types in BROWSER_TYPES.items():
            if tensor.dtype not in types:
                yield runtime, f"{tensor.dtype} inputs and outputs"


def _lacking_blocks(op: "FileOp") -> tuple[str, ...]:
    if not any(x.block for x in op.inputs):
        return ()
    return ("micro", "tfjs-tflite", *(["litert-reference"] if op.name == "FULLY_CONNECTED" else []))


def _micro_gaps(op: "FileOp", dtype: str) -> Iterator[str]:
    if op.name not in MICRO_OPS:
        yield op.name
    elif dtype not in (MICRO_OPS[op.name] or {dtype}):
        yield "fp16 weights" if dtype == "float16" else f"{op.name} on {dtype}"
    elif op.name == "CAST" and op.outputs[0].dtype not in MICRO_OPS["CAST"]:
        yield f"CAST to {op.outputs[0].dtype}"
    elif op.name == "QUANTIZE" and op.outputs[0].dtype not in _MICRO_QUANTISES_TO[dtype]:
        yield f"QUANTIZE from {dtype} to {op.outputs[0].dtype}"
    elif op.name in ("ARG_MAX", "ARG_MIN") and op.outputs[0].dtype != "int32":
        yield f"{op.name} to {op.outputs[0].dtype}"
    elif op.name == "GATHER" and op.inputs[1].dtype != "int32":
        yield f"GATHER by {op.inputs[1].dtype}"
    elif op.name == "CONCATENATION" and len(op.inputs) > MICRO_MOST_CONCATENATED:
        yield f"CONCATENATION of over {MICRO_MOST_CONCATENATED} inputs"
    elif (op.name == "DEQUANTIZE" and len(op.inputs[0].scale) > 1) or (
        op.name in _WEIGHTED and dtype == "float32" and op.inputs[1].dtype == "int8"
    ):
        yield "int8 weights with float arithmetic"
    elif len(op.inputs[0].shape) > (most := {"STRIDED_SLICE": 4, "TRANSPOSE": 5, "SLICE": 5}.get(op.name, 6)):
        yield f"{op.name} on over {most} axes"


def _onnx_gaps(file: ModelFile) -> Iterator[tuple[str, str]]:
    assert file.onnx
    opset = max(
        (entry.version for entry in file.onnx.opset_import if entry.domain in ("", "ai.onnx")), default=0
    )
    if file.onnx.ir_version > NEWEST_IR:
        yield "onnxruntime 1.20", f"IR version {file.onnx.ir_version}"
    if opset > NEWEST_OPSET:
        yield "onnxruntime 1.20", f"opset {opset}"
    local = {function.domain for function in file.onnx.functions}
    for node in file.onnx.graph.node:
        if node.domain not in ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", *local):
            for runtime in ("onnxruntime", "onnxruntime-web"):
                yield runtime, f"the custom op {node.domain}.{node.op_type}"
