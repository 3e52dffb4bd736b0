"""Bringing an old ONNX model to a newer opset, with ONNX's own converter."""

import onnx

from qship.errors import BadInputError, first_line

OLDEST_RUNNABLE = 7  # onnxruntime has no kernels for an older opset.
FREE_INITIALIZERS = 4  # Before this IR version, each initializer had to be an input too.


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Gives the model itself if it has that opset or a later one."""
    old = opset_of(model)
    if not 0 < old < opset:
        return model
    from onnx import version_converter

    try:
        model = version_converter.convert_version(model, opset)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise BadInputError(
            f"The model has opset {old}, and ONNX's converter cannot bring it to {opset}: "
            f"{first_line(error, 200)}",
            f"Export it again with opset {opset} or later.",
        ) from error
    model.ir_version = max(model.ir_version, FREE_INITIALIZERS)
    if old < 11 <= opset:
        _keep_resizes_asymmetric(model.graph)
    return model


def _keep_resizes_asymmetric(graph: onnx.GraphProto) -> None:
    """Opset 11 samples at the centres of pixels unless it is told otherwise, and the converter does not."""
    for node in graph.node:
        if node.op_type == "Resize":
            stated = {attribute.name for attribute in node.attribute}
            meant = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            node.attribute.extend(
                onnx.helper.make_attribute(k, x) for k, x in meant.items() if k not in stated
            )
        for attribute in node.attribute:
            _keep_resizes_asymmetric(attribute.g)
