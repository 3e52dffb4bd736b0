"""The lowest op version that is true of an op. A runtime refuses versions that it does not know."""

from export.ir.graph import Op


def _by_code(*rows: tuple[int, str]) -> dict[str, int]:
    return {code: version for version, codes in rows for code in codes.split()}


# These are the versions in which each op gained a type of data.
_BY_TYPE = {
    "int8": _by_code(
        (2, "ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION"),
        (2, "DEPTH_TO_SPACE DEQUANTIZE EQUAL EXP FLOOR_MOD GATHER GELU GREATER GREATER_EQUAL"),
        (2, "L2_NORMALIZATION LESS LESS_EQUAL LOG LOG_SOFTMAX LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM"),
        (2, "MIRROR_PAD MUL NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR"),
        (2, "RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V"),
        (2, "SQRT SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNPACK"),
        (3, "BROADCAST_TO CAST CONV_2D DEPTHWISE_CONV_2D FLOOR_DIV REVERSE_V2 TILE"),
        (4, "FULLY_CONNECTED"),
    ),
    "int16": _by_code(
        (2, "EXP FLOOR_MOD LEAKY_RELU LOG SQRT"),
        (3, "ABS ADD AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CONCATENATION DEQUANTIZE FLOOR_DIV GATHER_ND"),
        (3, "GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN"),
        (3, "RELU RELU6 RSQRT SOFTMAX TANH"),
        (4, "CONV_2D GATHER MAXIMUM MINIMUM MUL NOT_EQUAL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE"),
        (4, "SPLIT UNPACK"),
        (5, "DEPTHWISE_CONV_2D EQUAL SUB TRANSPOSE"),
        (7, "FULLY_CONNECTED"),
    ),
    "int32": _by_code((2, "SIGN"), (3, "SPLIT"), (5, "ABS")),
    "bool": _by_code(
        (2, "REVERSE_V2"), (3, "ARG_MAX ARG_MIN GATHER STRIDED_SLICE TRANSPOSE UNPACK"), (5, "PAD PADV2")
    ),
    "float16": {"DEQUANTIZE": 3},
    "float32": {"FLOOR_DIV": 2},
}
_OVER_FOUR_AXES = _by_code((4, "PAD PADV2 STRIDED_SLICE TRANSPOSE"), (5, "SLICE"))
_BROADCASTING_OVER_FOUR_AXES = _by_code((2, "DIV"), (3, "MAXIMUM MINIMUM SUB"))


def op_version(op: Op) -> int:
    """Covers the ops and types that qship writes."""
    versions = [_BY_TYPE.get(op.data.dtype, {}).get(op.code, 1), _by_features(op)]
    if max(len(x.shape) for x in (op.data, *op.carried)) > 4:
        versions.append(_OVER_FOUR_AXES.get(op.code, 1))
        if len({x.shape for x in op.inputs}) > 1:
            versions.append(_BROADCASTING_OVER_FOUR_AXES.get(op.code, 1))
    return max(versions)


def _by_features(op: Op) -> int:
    x, result = op.data, op.output
    match op.code:
        case "CONV_2D" if op.inputs[1].shape[3] != x.shape[3]:
            return 6
        case "CONV_2D" | "FULLY_CONNECTED" if not x.quantisation and (weights := op.inputs[1].quantisation):
            one_scale, several = (2, 5) if op.code == "CONV_2D" else (9, 12)
            return one_scale if weights.scale.size == 1 else several
        case "EMBEDDING_LOOKUP" if x.dtype == "int4":
            return 4
        case "DEPTHWISE_CONV_2D" if max(op.option("dilationHFactor"), op.option("dilationWFactor")) > 1:
            return 2
        case "TRANSPOSE_CONV" if op.activation != "NONE":
            return 4
        case "TRANSPOSE_CONV" if len(op.inputs) == 4:
            return 3
        case "FULLY_CONNECTED" if len(op.inputs) == 2:
            return 6
        case "FULLY_CONNECTED" | "GATHER" if op.options.get("keepNumDims") or op.options.get("batchDims"):
            return 5
        case "TRANSPOSE" if len(x.shape) > 5:
            return 6
        case "DEQUANTIZE" if x.quantisation and x.quantisation.scale.size > 1:
            return 5
        case "QUANTIZE" if result.dtype == "int16":
            return 2
        case "CAST" if result.dtype == "int8":
            return 3
        case "BROADCAST_TO":
            return 2
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" if op.option("halfPixelCenters"):
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if op.option("alignCorners"):
            return 3
        case "MUL" if result.quantisation:
            a, b = (each.quantisation.scale[0] for each in op.inputs if each.quantisation)
            return 3 if a * b >= result.quantisation.scale[0] else 1
    return 1
