"""Which ops of a TFLite file an accelerator leaves to the CPU, judged from the file alone.

The Ethos-U's rules are those that Vela 5.2 reports, and the GPU's those of LiteRT's `gpu_compatibility.cc`.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from qship.formats.tflite_file import FileOp, FileTensor, TfliteGraph

_ON_BOTH = (
    "ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D ELU EXP FULLY_CONNECTED "
    "GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG PACK PAD "
    "PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR "
    "RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX SPLIT SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE "
    "SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV "
)
_ON_NPU = _ON_BOTH + "ARG_MAX EXPAND_DIMS RELU_0_TO_1 SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK"
_ON_GPU = _ON_BOTH + (
    "ADD_N ATAN2 CAST CEIL COS CUMSUM DENSIFY DEPTH_TO_SPACE DEQUANTIZE DIV EMBEDDING_LOOKUP EQUAL FLOOR "
    "FLOOR_DIV FLOOR_MOD GATHER GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR "
    "LSTM NOT_EQUAL ONE_HOT POW REDUCE_ALL REDUCE_ANY REDUCE_PROD ROUND SELECT SELECT_V2 SIGN SIN "
    "REVERSE_V2 SPACE_TO_DEPTH SQRT SQUARE TOPK_V2"
)
_NPU_OPS, _GPU_OPS = set(_ON_NPU.split()), set(_ON_GPU.split())
_NPU_ON_INT32 = ("ADD", "MUL", "NEG", "RESHAPE", "SUB", "SUM")
_GPU_CASTS = ({"bool", "float32"}, {"int32", "float32"}, {"int32"}, {"float32"})
_VALID = 1  # The schema's Padding numbers it so.
_MOST_NAMED = 6


class Accelerator(NamedTuple):
    name: str
    obstacle: Callable[["FileOp"], str]  # Says why it leaves that op, or nothing if it takes it.


@dataclass(frozen=True)
class Placement:
    """These fields are its JSON."""

    accelerator: str
    ops: int
    left_to_cpu: dict[str, int]  # It counts the ops for each reason.

    def summary(self) -> str:
        left = sum(self.left_to_cpu.values())
        if not left:
            return f"{self.accelerator} takes all {self.ops:,} ops"
        reasons = [f"{why} x{count}" if count > 1 else why for why, count in self.left_to_cpu.items()]
        named = ", ".join(reasons[:_MOST_NAMED]) + (", ..." if len(reasons) > _MOST_NAMED else "")
        return f"{self.accelerator} leaves {left:,} of {self.ops:,} ops to the CPU: {named}"


def placement(graph: "TfliteGraph", accelerator: Accelerator) -> Placement:
    """Ops that only unpack weights do not count."""
    ops = [op for op in graph.ops if _computed(op.inputs)]
    reasons = Counter(filter(None, map(accelerator.obstacle, ops)))
    return Placement(accelerator.name, len(ops), dict(reasons.most_common()))


def _computed(tensors: list["FileTensor"]) -> list["FileTensor"]:
    return [x for x in tensors if not x.stored_bytes]


def _ethos_obstacle(op: "FileOp") -> str:
    tensors = [*_computed(op.inputs), *op.outputs]
    if any("float" in x.dtype for x in tensors):
        return "float op"
    if op.name not in _NPU_OPS:
        return op.name
    plain = [x for x in tensors[: -1 if op.name == "ARG_MAX" else None] if not x.scale]
    if plain and (op.name not in _NPU_ON_INT32 or plain[0].dtype != "int32"):
        return f"{op.name} on {plain[0].dtype}"
    limit = _ethos_limit(op, tensors[0], op.outputs[0])
    return limit and f"{op.name} {limit}"


def _ethos_limit(op: "FileOp", x: "FileTensor", result: "FileTensor") -> str:
    options = op.options
    stride = max(getattr(options, "strideH", 1), getattr(options, "strideW", 1))
    is_padded = getattr(options, "padding", _VALID) != _VALID
    match op.name:
        case "ARG_MAX" | "BATCH_MATMUL" | "ELU" | "GELU" | "HARD_SWISH" if x.dtype == "int16":
            return "on int16"
        case "CONV_2D" | "MAX_POOL_2D" | "AVERAGE_POOL_2D" if stride > 3 and is_padded:
            return "with padding and a stride over 3"
        case "DEPTHWISE_CONV_2D" if stride > 3:
            return "with a stride over 3"
        case "AVERAGE_POOL_2D" if is_padded and max(options.filterHeight, options.filterWidth) > 8:
            return "with padding and a window over 8"
        case "TRANSPOSE_CONV" if stride > 2 or (options.strideH != options.strideW and 1 not in x.shape[1:3]):
            return "with such a stride"
        case "ARG_MAX" if x.shape[-1] > 127 or _numbers(op.inputs[1])[0] not in (-1, len(x.shape) - 1):
            return "other than over up to 127 channels"
        case "MEAN":
            return _mean_limit(x, [axis % len(x.shape) for axis in _numbers(op.inputs[1])])
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" if x.shape[1:3] not in ((1, 1), result.shape[1:3]):
            less = int(options.alignCorners)
            sizes = {pair for pair in zip(x.shape[1:3], result.shape[1:3], strict=True) if pair != (1, 1)}
            factors = {(new - less) / max(old - less, 1) for old, new in sizes}
            allowed = {2} if op.name == "RESIZE_BILINEAR" and options.halfPixelCenters else {2, 4, 8}
            return "" if len(factors) == 1 and factors <= allowed else "by such a factor"
        case "STRIDED_SLICE":
            strides = _numbers(op.inputs[3])
            return "with such a stride" if min(strides) < 0 or max([*strides[:-3], strides[-1]]) > 1 else ""
        case "SOFTMAX" if math.prod(x.shape[-3:-1]) >= 2**16:
            return "on so many cells"
    return ""


def _mean_limit(x: "FileTensor", axes: list[int]) -> str:
    if len(x.shape) > 3 and x.shape[0] > 1:
        return "of a batch"
    if len(x.shape) - 1 in axes and len(x.shape) > 2 and 1 not in x.shape[-3:]:
        return "over the channels of an image"
    return "over so many values" if any(x.shape[axis] > 4096 for axis in axes) else ""


def _numbers(tensor: "FileTensor") -> list[int]:
    return [0] if tensor.data is None else tensor.data.view(tensor.dtype).tolist()


def _gpu_obstacle(op: "FileOp") -> str:
    """It computes in floats, also for an 8-bit file."""
    tensors = [*_computed(op.inputs), *op.outputs]
    if any(x.dtype == "int16" for x in tensors):
        return "int16 op"
    if op.name not in _GPU_OPS:
        return op.name
    if max(len(x.shape) for x in tensors) > 4:
        return f"{op.name} on over 4 axes"
    x, other = op.inputs[0], op.inputs[:2][-1]
    match op.name:
        case "CAST":
            is_known = {x.dtype, op.outputs[0].dtype} in _GPU_CASTS
            return "" if is_known else f"CAST from {x.dtype} to {op.outputs[0].dtype}"
        case "ADD" | "MUL" if not _gpu_broadcasts(x.shape, other.shape):
            return f"{op.name} of unequal ranks"
        case "GATHER" if len(other.shape) != 1:
            return "GATHER by more than a list"
        case "SLICE" | "STRIDED_SLICE" | "PAD" | "PADV2" | "MIRROR_PAD" if len(x.shape) < 3:
            return f"{op.name} on under 3 axes"
        case "SELECT" | "SELECT_V2" if not all(_gpu_selects(side, op.outputs[0]) for side in op.inputs[1:]):
            return f"{op.name} that broadcasts"
    return ""


def _gpu_broadcasts(*shapes: tuple[int, ...]) -> bool:
    short, long = sorted(shapes, key=len)
    if len(short) in (0, 1, len(long)):
        return True
    if len(long) != 4:
        return False
    return (
        long[0] == 1 if len(short) == 3 else short == (long[0], long[3]) or (short == (1, 1) and long[0] == 1)
    )


def _gpu_selects(side: "FileTensor", result: "FileTensor") -> bool:
    return side.shape in ((), (1,), result.shape) and not (side.stored_bytes and len(side.shape) == 2)


ETHOS_U = Accelerator("Ethos-U55", _ethos_obstacle)
GPU_DELEGATE = Accelerator("Android's GPU delegate", _gpu_obstacle)
