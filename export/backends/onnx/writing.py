"""An outline whose constants are rounded, as an ONNX model again."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from export.backends.onnx.nodes import UNSIGNED_ZERO, Nodes
from export.backends.onnx.outline import Outline
from export.ir.graph import Graph, Op, Tensor
from export.ir.nibbles import block_size
from export.ir.ops import Trait
from export.ir.qparams import QParams
from export.lowering.folding import attributes_of
from qship.arrays import Array
from qship.formats.onnx_subgraphs import names_read

_RUNTIME_DOMAIN = "com.microsoft"
_NBITS_BLOCKS = 16, 32, 64, 128, 256  # MatMulNBits takes these.
_CHANNELS_SECOND = 0, 3, 1, 2


@dataclass(frozen=True)
class Scales:
    """Those of the activations, by name. A layer whose input has one computes in integers."""

    params: Mapping[str, QParams]
    shared: Collection[str]  # These are rounded for all their readers, and the others for the layers alone.


def written(
    outline: Outline, graph: Graph, scales: Scales | None = None, taps: Sequence[str] = ()
) -> onnx.ModelProto:
    """`taps` name the values that replace the model's outputs."""
    source, writer = outline.model, _Writer(outline, graph, scales or Scales({}, ()))
    outputs = [onnx.ValueInfoProto(name=name) for name in taps] or list(source.graph.output)
    nodes, read = [], {value.name for value in outputs}
    for node in reversed(writer.nodes):
        if read.intersection(node.output):
            nodes.append(node)
            read.update(filter(None, names_read(node)))
    stored = [x for x in (*source.graph.initializer, *writer.initializers) if x.name in read]
    inputs = [x for x in source.graph.input if x.name in graph.inputs or x.name in read]
    model = onnx.ModelProto(
        **{field.name: value for field, value in source.ListFields() if field.name != "graph"}
    )
    model.graph.CopyFrom(helper.make_graph(nodes[::-1], source.graph.name, inputs, outputs, stored))
    model.ir_version = max(model.ir_version, 4)  # Before it, every initializer was an input too.
    if _RUNTIME_DOMAIN in {node.domain for node in nodes} - {entry.domain for entry in model.opset_import}:
        model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    return model


class _Writer(Nodes):
    def __init__(self, outline: Outline, graph: Graph, scales: Scales) -> None:
        super().__init__(max(x.version for x in outline.model.opset_import if x.domain in ("", "ai.onnx")))
        self._scales, self._lines, self._flat = scales, outline.lines, dict[Tensor, Tensor]()
        self._narrow = {op.output: op.data for op in graph.ops if op.code == "DEQUANTIZE"}
        sites = {outline.sites[op.output]: op for op in graph.ops if op.output in outline.sites}
        rounded = {
            site.place: (op, site.output)
            for site, op in sites.items()
            if any(x in self._narrow or x.quantisation for x in op.inputs)
        }
        gates = [op for op in graph.ops if op.output in outline.gates and op.data in self._narrow]
        replaced = {output for _, output in rounded.values()}
        for place, node in enumerate(outline.model.graph.node):
            self.module, count = node.name.rpartition("/")[0], len(self.nodes)
            if place in rounded:
                self._rewrite(node, *rounded[place])
            elif replaced.isdisjoint(node.output):  # A bias's Add went with its MatMul.
                kept = copy.copy(node)
                for op in gates:
                    if (at := outline.gates[op.output])[0] == place:
                        kept.input[at[1]] = self.reshape(
                            self.widened(self._narrow[op.data]), *op.output.shape
                        )
                self.nodes.append(kept)
            if len(self.nodes) > count:
                self._round_results(self.nodes[-1])

    def _round_results(self, node: NodeProto) -> None:
        for place, name in enumerate(node.output):
            if name in self._scales.shared:
                node.output[place] = f"{name}.unrounded"
                self.rounded(node.output[place], self._scales.params[name], output=name)

    def _rewrite(self, node: NodeProto, op: Op, output: str) -> None:
        if op.has(Trait.WEIGHTED):
            weights = self._narrow.get(op.inputs[1], op.inputs[1])
            (self._conv if op.code == "CONV_2D" else self._linear)(node, op, weights, output)
        elif op.code == "GATHER" and not ((found := self._narrow[op.data].quantisation) and found.axis):
            self.picked_rows(self._narrow[op.data], node.input[1], output)
        else:
            pairs = zip(op.inputs, node.input, strict=True)
            inputs = [self.widened(self._narrow[x]) if x in self._narrow else name for x, name in pairs]
            self.nodes.append(
                helper.make_node(node.op_type, inputs, node.output, node.name, domain=node.domain)
            )
            self.nodes[-1].attribute.extend(node.attribute)

    def _conv(self, node: NodeProto, op: Op, weights: Tensor, output: str) -> None:
        x, bias = node.input[0], op.inputs[2].values
        axes: Sequence[int] = _CHANNELS_SECOND
        if op.output in self._lines:
            axes, weights = (0, 2, 1), self._flat.setdefault(weights, _without_height(weights))
        if params := self._input_scale(x, weights):
            operands = [
                self._rounded_input(x, params),
                self._dequantised(weights, axes),
                self._bias(bias, params, weights),
            ]
        else:
            operands = [x, self.widened(weights, axes), self.constant(bias)]
        self.emit("Conv", *operands, output=output, **attributes_of(node))

    def _linear(self, node: NodeProto, op: Op, weights: Tensor, output: str) -> None:
        x, bias, (outputs, depth) = node.input[0], op.inputs[2].values, weights.shape
        if params := self._input_scale(x, weights):
            product = self.emit("MatMul", self._rounded_input(x, params), self._dequantised(weights, (1, 0)))
        elif weights is op.inputs[1]:
            product = self._dynamic_product(x, weights)
        elif (size := block_size(weights)) in _NBITS_BLOCKS:
            nibbles, scales = self.blocks(weights)
            sizes: dict[str, Any] = {"K": depth, "N": outputs, "bits": 4, "block_size": size}
            flat = self.reshape(self.cast(scales), -1)
            product = self.emit("MatMulNBits", x, nibbles, flat, domain=_RUNTIME_DOMAIN, **sizes)
        else:
            product = self.emit("MatMul", x, self.widened(weights, (1, 0)))
        if bias.any():
            # onnxruntime joins the two as a Gemm, which it runs in integers only if the bias is so too.
            self.emit("Add", product, self._bias(bias, params, weights) if params else self.constant(bias))
        self.nodes[-1].output[0] = output

    def _dynamic_product(self, x: str, weights: Tensor) -> str:
        """DynamicQuantizeLinear has one scale for all rows, so each row is first brought to the same size."""
        assert weights.quantisation

        def largest() -> str:
            sizes = self.emit("Abs", x)
            if self.opset < 18:
                return self.emit("Max", self.emit("ReduceMax", sizes, axes=[-1]), self.constant(1e-30))
            return self.emit(
                "Max", self.emit("ReduceMax", sizes, self.constant([-1], "int64")), self.constant(1e-30)
            )

        reach = self.once(("largest", x), largest)
        whole = self.emit("DynamicQuantizeLinear", self.once(("even", x), lambda: self.emit("Div", x, reach)))
        self.nodes[-1].output.extend([scale := f"{whole}.scale", zero := f"{whole}.zero"])
        stored = self.stored(weights, (1, 0))
        sums = self.emit("MatMulInteger", whole, stored, zero, self.constant(UNSIGNED_ZERO, "uint8"))
        steps = self.emit("Mul", scale, self.constant(weights.quantisation.scale))
        return self.emit("Mul", self.emit("Mul", self.cast(sums), steps), reach)

    def _input_scale(self, x: str, weights: Tensor) -> QParams | None:
        return self._scales.params.get(x) if weights.dtype == "int8" else None

    def _rounded_input(self, x: str, params: QParams) -> str:
        return x if x in self._scales.shared else self.once(("rounded", x), lambda: self.rounded(x, params))

    def _dequantised(self, weights: Tensor, axes: Sequence[int]) -> str:
        assert weights.quantisation
        scales = weights.quantisation.scale.squeeze()
        zeros = self.constant(np.full(scales.shape, weights.quantisation.zero_point + UNSIGNED_ZERO), "uint8")
        return self.emit(
            "DequantizeLinear", self.stored(weights, axes), self.constant(scales), zeros, axis=axes.index(0)
        )

    def _bias(self, bias: Array, params: QParams, weights: Tensor) -> str:
        assert weights.quantisation
        steps = np.float32(params.scale) * weights.quantisation.scale
        whole = np.rint(bias.astype(np.float64) / steps)
        if np.abs(whole).max() > 2**30:  # The layer then computes in float.
            return self.constant(bias)
        return self.emit(
            "DequantizeLinear", self.constant(whole, "int32"), self.constant(steps.squeeze()), axis=0
        )


def _without_height(weights: Tensor) -> Tensor:
    data = weights.values[:, 0]
    return Tensor(data.shape, weights.dtype, data, quantisation=weights.quantisation)
