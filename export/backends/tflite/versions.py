"""The lowest op version that is true of an op. A runtime refuses versions that it does not know."""

from export.ir.graph import Op

_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "RESHAPE": 1, "CAST": 1}
_OVER_FOUR_AXES = {"TRANSPOSE": 4, "PAD": 4, "PADV2": 4, "STRIDED_SLICE": 4}


def op_version(op: Op) -> int:
    """Covers the ops and types that qship writes."""
    data = op.inputs[1 if op.code == "SPLIT" else 0]
    match op.code:
        case "CONV_2D" if op.inputs[1].shape[3] != data.shape[3]:
            return 6
        case "TRANSPOSE_CONV":
            return 3  # With a bias.
        case "TRANSPOSE" if len(data.shape) > 5:
            return 6
        case code if code in _OVER_FOUR_AXES and len(data.shape) > 4:
            return _OVER_FOUR_AXES[code]
        case "DEQUANTIZE":
            return 3 if data.quantisation is None else 5 if data.quantisation.scale.size > 1 else 2
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" if op.options["halfPixelCenters"]:
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if op.options["alignCorners"]:
            return 3
        case code if data.dtype == "int8":
            return _INT8_VERSIONS.get(code, 2)
        case "DEPTHWISE_CONV_2D" if max(op.options["dilationHFactor"], op.options["dilationWFactor"]) > 1:
            return 2
    return 1
