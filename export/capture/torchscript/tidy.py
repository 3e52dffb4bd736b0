"""These remove the tracer's quirks from its graph."""

import hashlib
import math
import re

import onnx

from qship.formats.signature import Signature

_SMALL_CONSTANT = 256  # Up to this many values stay in place, where readers expect shapes and axes.


def restore_input_names(graph: onnx.GraphProto, signature: Signature) -> None:
    """The tracer adds `.1` to an input's name when it has used that name for something else."""
    names = {spec.name for spec in signature.inputs}
    renamed = {
        v.name: plain
        for v in graph.input
        if (plain := re.sub(r"\.\d+$", "", v.name)) != v.name and plain in names
    }
    renamed |= {plain: f"{plain}.inner" for plain in renamed.values()}
    if not renamed:
        return
    for node in graph.node:
        for values in (node.input, node.output):
            values[:] = [renamed.get(name, name) for name in values]


def store_constants_once(graph: onnx.GraphProto) -> None:
    """The tracer writes a tensor that is no weight again for each use."""
    first: dict[bytes, str] = {}
    for node in graph.node:
        if node.op_type == "Constant" and math.prod(node.attribute[0].t.dims) > _SMALL_CONSTANT:
            digest = hashlib.sha256(node.attribute[0].t.SerializeToString()).digest()
            if (name := first.setdefault(digest, node.output[0])) != node.output[0]:
                node.op_type = "Identity"
                node.input.append(name)
                node.ClearField("attribute")
