"""The nodes that end an ONNX detector: NMS after a YOLO-style head, and padding to a fixed number of rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from qship.formats.contract import Contract, Port
from qship.formats.detections import BOXES, CLASSES, SCORES, Detections, Head
from qship.formats.onnx_file import onnx_contract, onnx_signature, record_contract, record_dimensions
from qship.formats.onnx_subgraphs import graphs_in, nodes_in
from qship.formats.opsets import opset_of, upgraded
from qship.formats.signature import Signature, TensorSpec

_OPSET = 13
_HUGE = 1e30


class _Tail:
    """Appends nodes. An operand that is no name becomes a constant."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph, self._opset = model.graph, opset_of(model)

    def __call__(self, op_type: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        name = f"/nms/{op_type}_{len(self._graph.node)}"
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self._graph.node.append(helper.make_node(op_type, inputs, [output or name], name, **attributes))
        return output or name

    def largest(self, values: str, axis: int) -> str:
        return (
            self("ReduceMax", values, [axis]) if self._opset >= 18 else self("ReduceMax", values, axes=[axis])
        )

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"/nms/constant_{len(self._graph.initializer)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def has_suppression(model: onnx.ModelProto) -> bool:
    return any(node.op_type == "NonMaxSuppression" for node in nodes_in(model.graph))


def with_detections(model: onnx.ModelProto, detections: Detections, signature: Signature) -> onnx.ModelProto:
    """Changes the model, which is to have that signature. Its outputs are still the network's own."""
    model = upgraded(model, _OPSET)
    contract, graph = onnx_contract(model), model.graph
    results = {x.name: f"/nms/{x.name}" for x in graph.output if detections.head or x.name in detections.axes}
    _rename(
        graph, {x.name: f"/nms/{x.name}" for x in signature.outputs if x.name not in _kept(graph, results)}
    )
    tail = _Tail(model)
    if head := detections.head:
        own = graph.output[head.output].name
        is_renamed = any(spec.name == own for spec in signature.outputs)
        results = _suppressed(tail, results[own] if is_renamed else own, head, detections.most)
    _pad(tail, results, detections, signature)
    del graph.output[:], graph.value_info[:]
    graph.output.extend(map(_declared, signature.outputs))
    for value in graph.input:  # An open batch would now give wrong answers.
        spec = next((x for x in signature.inputs if x.name == value.name), None)
        if spec and spec.shape[:1] == (1,) and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_value = 1
    declared = onnx_signature(model)
    inputs, outputs = (tuple(map(Port, specs)) for specs in (declared.inputs, declared.outputs))
    record_contract(model, Contract(inputs, outputs, contract.precision, detections=detections))
    if signature.dims:
        record_dimensions(model, signature)
    return model


def _kept(graph: onnx.GraphProto, changed: Mapping[str, str]) -> set[str]:
    return {x.name for x in graph.output} - changed.keys()


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """The new outputs take names that values of the network may have."""
    for each in graphs_in(graph):
        for node in each.node:
            node.input[:] = [names.get(x, x) for x in node.input]
            node.output[:] = [names.get(x, x) for x in node.output]
        for value in (*each.initializer, *([] if each is graph else each.output)):
            value.name = names.get(value.name, value.name)


def _declared(spec: TensorSpec) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else None for size in spec.shape]
    return helper.make_tensor_value_info(
        spec.name, helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype)), shape
    )


def _suppressed(tail: _Tail, output: str, head: Head, most: int) -> dict[str, str]:
    """The boxes of each class are moved apart, so that one pass serves all the classes."""
    axis = 3 - head.anchor_axis

    def columns(start: int, end: int) -> str:
        return tail("Slice", output, [start], [end], [axis])

    def by_anchor(values: str) -> str:
        return tail("Transpose", values, perm=[0, 2, 1]) if axis == 1 else values

    chances = columns(head.first_score, head.first_score + head.classes)
    scores = tail.largest(chances, axis)
    # LiteRT's ArgMax takes several times as long as this, where only the best classes keep their numbers.
    numbers = np.arange(head.classes, dtype=np.float32).reshape([-1, 1] if axis == 1 else [-1])
    best = tail(
        "Neg", tail.largest(tail("Sub", tail("Mul", tail("Sub", chances, scores), _HUGE), numbers), axis)
    )
    scores = tail(
        "Reshape", tail("Mul", scores, columns(4, 5)) if head.layout == "v5" else scores, [1, 1, -1]
    )
    centres, halves = by_anchor(columns(0, 2)), tail("Mul", by_anchor(columns(2, 4)), 0.5)
    boxes = tail("Concat", tail("Sub", centres, halves), tail("Add", centres, halves), axis=2)

    is_candidate = tail("Greater", tail("Reshape", scores, [1, -1, 1]), head.score_threshold)
    reach = tail("ReduceMax", tail("Where", is_candidate, tail("Abs", boxes), 0.0), keepdims=0)
    apart = tail("Add", boxes, tail("Mul", tail("Reshape", best, [1, -1, 1]), tail("Mul", reach, 2.0)))
    kept = tail("NonMaxSuppression", apart, scores, [most], [head.iou_threshold], [head.score_threshold])
    kept = tail("Gather", kept, 2, axis=1)
    scores, classes = (tail("Gather", tail("Reshape", x, [1, -1]), kept, axis=1) for x in (scores, best))
    classes = tail("Cast", classes, to=TensorProto.INT32)
    return {BOXES: tail("Gather", boxes, kept, axis=1), SCORES: scores, CLASSES: classes}


def _pad(tail: _Tail, results: Mapping[str, str], detections: Detections, signature: Signature) -> None:
    ranks, most, count = {x.name: len(x.shape) for x in signature.outputs}, detections.most, ""
    for name, axis in detections.axes.items():
        rows = tail("Slice", results[name], [0], [most], [axis])
        count = count or tail("Gather", tail("Shape", rows), [axis])
        last = np.arange(2 * ranks[name]) == ranks[name] + axis
        tail("Pad", rows, tail("Mul", tail("Sub", [most], count), last), output=name)
    tail("Cast", count, to=TensorProto.INT32, output=detections.count)


def keeping(model: onnx.ModelProto, count: int) -> bytes:
    """Gives a copy in which every mask holds and NMS keeps that many, or one more at each further NMS."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for graph in list(graphs_in(model.graph)):
        for place, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "NonZero":
                everywhere = f"{node.output[0]}.everywhere"
                graph.node.insert(place, helper.make_node("Equal", [node.input[0]] * 2, [everywhere]))
                node.input[0] = everywhere
    suppressions = [node for node in nodes_in(model.graph) if node.op_type == "NonMaxSuppression"]
    for number, node in enumerate(suppressions, count):
        rows = numpy_helper.from_array(np.zeros((number, 3), np.int64))
        node.CopyFrom(helper.make_node("Constant", [], node.output, value=rows))
    del model.graph.value_info[:]
    return model.SerializeToString()


def padded_signature(signature: Signature, detections: Detections) -> Signature:
    """Gives that of the detector, from that of the network."""
    most, count = detections.most, TensorSpec(detections.count, (1,), "int32")
    if detections.head:
        boxes, scores = TensorSpec(BOXES, (1, most, 4), "float32"), TensorSpec(SCORES, (1, most), "float32")
        return replace(signature, outputs=(boxes, scores, TensorSpec(CLASSES, (1, most), "int32"), count))
    outputs = []
    for spec in signature.outputs:
        axis = detections.axes.get(spec.name)
        outputs.append(
            replace(spec, shape=tuple(most if at == axis else n for at, n in enumerate(spec.shape)))
        )
    return replace(signature, outputs=(*outputs, count))
