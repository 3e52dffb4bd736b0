"""Turning inputs of an ONNX model into constants."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qship.arrays import Array
from qship.errors import BadInputError
from qship.formats.onnx_file import CONTRACT_ENTRY, onnx_contract, onnx_signature, record_dimensions
from qship.formats.onnx_subgraphs import inline_decided_branches
from qship.formats.opsets import FREE_INITIALIZERS
from qship.formats.signature import TensorSpec


def pin_inputs(model: onnx.ModelProto, pins: Mapping[str, Any], path: Path) -> onnx.ModelProto:
    """A value is broadcast to its input's shape, so one number also fills a mask of any length."""
    graph, bounds = model.graph, onnx_contract(model).stored
    specs = {spec.name: spec for spec in onnx_signature(model).inputs}
    if unknown := pins.keys() - specs.keys():
        raise BadInputError(f"{path} has no input {min(unknown)} to pin.", f"It takes: {', '.join(specs)}.")
    if not specs.keys() - pins.keys():
        raise BadInputError(f"Every input of {path} is pinned.", "Leave one for the file to take.")
    declared = {value.name: value for value in graph.input if value.name in specs}
    for name in pins:
        graph.input.remove(declared[name])
    others = [value for name, value in declared.items() if name not in pins]
    for name, value in pins.items():
        _define(graph, declared[name], _as_array(value, specs[name]), others)
    inline_decided_branches(model)
    model.ir_version = max(model.ir_version, FREE_INITIALIZERS)
    for entry in [entry for entry in model.metadata_props if entry.key == CONTRACT_ENTRY]:
        model.metadata_props.remove(entry)  # It counts the inputs by their places.
    if bounds.dims:
        inputs = tuple(spec for spec in bounds.inputs if spec.name not in pins)
        record_dimensions(model, type(bounds)(inputs, bounds.outputs))
    return model


def _as_array(value: Any, spec: TensorSpec) -> Array:
    """Broadcast the value along the axes whose sizes are fixed."""
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(spec.dtype)
        if given.dtype.kind not in "biuf" or (array.dtype.kind != "f" and (array != given).any()):
            raise ValueError
        sizes = (1,) * (len(spec.shape) - array.ndim) + array.shape
        pairs = zip(spec.shape, sizes, strict=True)
        return np.broadcast_to(array, [own if isinstance(own, int) else size for own, size in pairs])
    except (ValueError, TypeError, OverflowError):
        raise BadInputError(
            f"{value!r:.60} does not fit the input {spec}.", "Pin it to a value of that type and shape."
        ) from None


def _define(
    graph: onnx.GraphProto, pinned: onnx.ValueInfoProto, array: Array, others: list[onnx.ValueInfoProto]
) -> None:
    """An axis that shares its name with one of another input follows that one's size."""
    leaders = {
        dim.dim_param: (other.name, axis)
        for other in others
        for axis, dim in enumerate(other.type.tensor_type.shape.dim)
        if dim.dim_param
    }
    axes = [leaders.get(dim.dim_param) for dim in pinned.type.tensor_type.shape.dim]

    def stored(name: str, values: Array) -> str:
        graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    if not any(axes):
        stored(pinned.name, array)
        return
    prefix, nodes = f"{pinned.name}.pinned", []
    sizes = [f"{prefix}.size{axis}" for axis in range(len(axes))]
    for size, leader in zip(sizes, axes, strict=True):
        if leader:
            index = stored(f"{size}.axis", np.array([leader[1]], np.int64))
            nodes.append(helper.make_node("Shape", [leader[0]], [f"{size}.shape"]))
            nodes.append(helper.make_node("Gather", [f"{size}.shape", index], [size]))
        else:
            stored(size, np.ones(1, np.int64))
    nodes.append(helper.make_node("Concat", sizes, [f"{prefix}.shape"], axis=0))
    nodes.append(helper.make_node("Expand", [stored(prefix, array), f"{prefix}.shape"], [pinned.name]))
    for place, node in enumerate(nodes):
        graph.node.insert(place, node)
