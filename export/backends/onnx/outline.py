"""An ONNX model as far as the quantiser needs it: its layers, its tables, and what flows where.

Unlike the lowering, this takes any op. The graph cannot run; `writing.py` turns it back into ONNX.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from export.ir.graph import Graph, Op, Tensor, constant
from export.lowering.folding import attributes_of
from export.passes.constants import share_constants
from qship.arrays import Array
from qship.formats.onnx_subgraphs import names_read, nodes_in, subgraphs_of
from qship.formats.signature import Signature

# The quantiser asks about these ops. Any other stands as an ADD_N, of which it assumes nothing.
_CODES = {
    **{name: name.upper() for name in ("Add", "Sub", "Mul", "Div", "Sqrt", "Log", "Softmax")},
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), "GREATER"),
    **dict.fromkeys(("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity"), "TRANSPOSE"),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "ReduceL2"), "L2_NORMALIZATION"),
}
_SELECTING = ("NonZero", "NonMaxSuppression", "Compress", "Unique")


@dataclass(frozen=True)
class Site:
    """Where an op of the outline stands in the model."""

    place: int  # That of its node.
    output: str  # For a MatMul, that of the Add of its bias.


class Outline:
    """A tensor's source is the name of its value in the model."""

    def __init__(self, model: onnx.ModelProto, signature: Signature) -> None:
        self.model, self.graph = model, Graph()
        self.sites: dict[Tensor, Site] = {}  # They are found by the op's output.
        self.views: dict[Tensor, Callable[[Array], Array]] = {}  # These lay out a value, stacked by call.
        self.gates: dict[Tensor, tuple[int, int]] = {}  # These are the node and operand of recurrent weights.
        self.lines: set[Tensor] = set()  # These are the outputs of the convs that have one axis.
        self.readers: defaultdict[str, list[NodeProto | None]] = defaultdict(list)
        for node in model.graph.node:
            for name in names_read(node):
                self.readers[name].append(node)
        for value in model.graph.output:
            self.readers[value.name].append(None)
        self._constants, self._selected = _float_constants(model.graph), _sized_by_values(model.graph)
        self._tensors = {x.name: Tensor(x.unit_shape, x.dtype, source=x.name) for x in signature.inputs}
        self.graph.inputs = dict(self._tensors)
        for place, node in enumerate(model.graph.node):
            if not (node.output[0] in self._constants or node.output[0] in self._tensors):
                self._add(place, node)
        for spec in signature.outputs:
            self.graph.outputs[spec.name] = result = Tensor(spec.unit_shape, spec.dtype, source=spec.name)
            self.graph.ops.append(Op("TRANSPOSE", [self._tensor(spec.name)], [result]))
        share_constants(self.graph)

    def flat(self, name: str, size: int) -> Tensor:
        """Gives a tensor by which that value can be observed, whatever its shape."""
        self.views[tensor := Tensor((size, 1), "float32", source=name)] = partial(_as_rows, 1)
        return tensor

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            values = self._constants.get(name)
            # A long vector is a bias or a norm's statistics, which runtimes fuse into a layer.
            is_opaque = values is None or (values.ndim == 1 and values.size > 1024)
            self._tensors[name] = Tensor((1,), "float32", source=name) if is_opaque else constant(values)
        return self._tensors[name]

    def _add(self, place: int, node: NodeProto) -> None:
        is_standard = node.domain in ("", "ai.onnx")
        # Calls of different sizes cannot be observed together, so those weights are rounded as a table is.
        may_be_layer = is_standard and self._selected.isdisjoint(node.input)
        if may_be_layer and (self._add_linear(place, node) or self._add_conv(place, node)):
            return
        inputs = [self._tensor(name) for name in node.input] or [self._tensor("")]
        if is_standard and node.op_type in ("LSTM", "GRU", "RNN"):
            inputs[1:3] = (self._add_gates(node, place, operand) for operand in (1, 2))
            inputs[3:] = (self._tensor("") if x.data is not None else x for x in inputs[3:])
        code, options = _CODES.get(node.op_type, "ADD_N") if is_standard else "ADD_N", {}
        if is_standard and node.op_type == "Gather" and not attributes_of(node).get("axis"):
            code, options, inputs[1] = "GATHER", {"axis": 0}, Tensor((1,), "int32")
        op = Op(code, inputs, [self._tensor(name) for name in node.output if name], options)
        self.sites[op.output] = Site(place, node.output[0])
        self.graph.ops.append(op)

    def _add_gates(self, node: NodeProto, place: int, operand: int) -> Tensor:
        """A recurrent layer's weights are rounded as a table is, with a row for each gate."""
        if (weights := self._constants.get(node.input[operand])) is None:
            return self._tensor(node.input[operand])
        rows = constant(weights.reshape(-1, weights.shape[-1]))
        lookup = Op("GATHER", [rows, Tensor((1,), "int32")], [Tensor(weights.shape, "float32")], {"axis": 0})
        self.gates[lookup.output] = place, operand
        self.graph.ops.append(lookup)
        return lookup.output

    def _add_linear(self, place: int, node: NodeProto) -> bool:
        if node.op_type not in ("MatMul", "Gemm") or node.input[0] in self._constants:
            return False
        options, weights = attributes_of(node), self._constants.get(node.input[1])
        if weights is None or weights.ndim != 2 or options.get("transA"):
            return False
        rows, output = weights if options.get("transB") else weights.T, node.output[0]
        bias = self._bias(node, len(rows))
        if bias is None or (options.get("alpha", 1), options.get("beta", 1)) != (1, 1):
            return False
        match self.readers[output]:
            case [NodeProto(op_type="Add") as add] if node.op_type == "MatMul":
                terms = [self._constants[name] for name in add.input if name in self._constants]
                if terms and terms[0].shape == bias.shape:
                    bias, output = terms[0], add.output[0]
        layer = Op(
            "FULLY_CONNECTED", [Tensor((1, rows.shape[1]), "float32"), constant(rows), constant(bias)], []
        )
        self._add_layer(layer, node, Site(place, output), partial(_as_rows, rows.shape[1]))
        return True

    def _add_conv(self, place: int, node: NodeProto) -> bool:
        weights = self._constants.get(node.input[1]) if node.op_type == "Conv" else None
        if weights is None or weights.ndim not in (3, 4) or (bias := self._bias(node, len(weights))) is None:
            return False
        given, axes = attributes_of(node), weights.ndim - 2
        strides, dilations = ([1, *given.get(name, [1] * axes)][-2:] for name in ("strides", "dilations"))
        options = {
            "padding": "SAME" if given.get("auto_pad", "").startswith("SAME") else "VALID",
            **dict(zip(("strideH", "strideW"), strides, strict=True)),
            **dict(zip(("dilationHFactor", "dilationWFactor"), dilations, strict=True)),
        }
        kernel = np.moveaxis(weights, 1, -1).reshape(len(weights), -1, weights.shape[-1], weights.shape[1])
        image = Tensor((1, 1, 1, weights.shape[1] * given.get("group", 1)), "float32")
        layer = Op("CONV_2D", [image, constant(kernel), constant(bias)], [], options)
        view = partial(_as_padded_images, given.get("pads", [0, 0] * axes))
        self._add_layer(layer, node, Site(place, node.output[0]), view)
        if axes == 1:
            self.lines.add(layer.output)
        return True

    def _bias(self, node: NodeProto, outputs: int) -> Array | None:
        if len(node.input) < 3 or not node.input[2]:
            return np.zeros(outputs, np.float32)
        bias = self._constants.get(node.input[2])
        return bias if bias is not None and bias.shape == (outputs,) else None

    def _add_layer(self, layer: Op, node: NodeProto, site: Site, view: Callable[[Array], Array]) -> None:
        """It stands between two ops that only move values, so that nothing is rescaled across it."""
        layer.data.source, self.views[layer.data] = node.input[0], view
        layer.outputs = [self.flat(site.output, 1)]
        self.sites[layer.output] = site
        self.graph.ops += [
            Op("TRANSPOSE", [self._tensor(node.input[0])], [layer.data]),
            layer,
            Op("TRANSPOSE", [layer.output], [self._tensor(site.output)]),
        ]

    def set_sizes(self, layers: list[Op], inputs: list[Array], outputs: list[Array]) -> None:
        """One call shows how large the layers' tensors are, by which the quantiser budgets its samples."""
        for op, x, y in zip(layers, inputs, outputs, strict=True):
            op.data.shape = x.shape[1:]
            op.output.shape = max(1, y[0].size // op.inputs[1].shape[0]), op.inputs[1].shape[0]


def _float_constants(graph: onnx.GraphProto) -> dict[str, Array]:
    stored = [(x.name, x) for x in graph.initializer]
    stored += [(x.output[0], x.attribute[0].t) for x in graph.node if x.op_type == "Constant"]
    found = {name: numpy_helper.to_array(x) for name, x in stored if x.data_type == onnx.TensorProto.FLOAT}
    for node in graph.node:
        if node.op_type in ("Identity", "Transpose") and node.input[0] in found:
            values = found[node.input[0]]
            is_moved = node.op_type == "Transpose"
            found[node.output[0]] = values.transpose(attributes_of(node).get("perm")) if is_moved else values
    return found


def _sized_by_values(graph: onnx.GraphProto) -> set[str]:
    """Finds what follows a selection, such as a detector's second stage. A scatter keeps its size."""
    found: set[str] = set()
    for node in graph.node:
        inner = [x for body in subgraphs_of(node) for x in nodes_in(body)]
        sources = node.input[:1] if node.op_type.startswith("Scatter") else names_read(node)
        if found.intersection(sources) or any(x.op_type in _SELECTING for x in (node, *inner)):
            found.update(filter(None, node.output))
    return found


def _as_rows(width: int, calls: Array) -> Array:
    return calls.reshape(len(calls), math.prod(calls.shape[1:]) // width, width)


def _as_padded_images(pads: list[int], calls: Array) -> Array:
    axes = len(pads) // 2
    padded = np.pad(calls, [(0, 0)] * 3 + list(zip(pads[:axes], pads[axes:], strict=True)))
    return np.moveaxis(padded if axes == 2 else padded[..., None, :], 2, -1)
