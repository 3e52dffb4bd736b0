"""Building the graph in which chosen ops compute in integers. The others keep their types, and stay exact."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.qparams import LIMITS, QParams
from export.ir.ranges import Ranges
from export.quantise.builder import IntegerBuilder
from export.quantise.flow import around_suppression
from export.quantise.functions import Lookup
from export.quantise.placement import Placement
from export.quantise.rules import rule_of
from export.quantise.scores import mean_of_shifts, top_params, with_top_apart
from export.quantise.weights import Rounded

_BIASES = {"int8": ("int32", 2**31 - 1), "int16": ("int64", 2**39)}  # An Ethos-U has 40 bits for one.
_FINER_RESULT = 128  # How much finer than its bias a result may be. XNNPACK takes less than 256.


class Assembly:
    """A tensor of the float graph may exist twice here: plain, in its own type, and quantised."""

    def __init__(self, placement: Placement, layers: Mapping[Op, Rounded], builder: IntegerBuilder) -> None:
        self.plan, self.builder, self._placement, self._layers = placement.plan, builder, placement, layers
        self._wanted = placement.plan.wanted(placement.integer.difference(placement.wide))
        self._widths = {False: (self.plan, builder, self._wanted)}
        if plan := placement.wide_plan:
            (wide := type(builder)(plan.dtype)).ops = builder.ops
            self._widths[True] = plan, wide, plan.wanted(placement.integer.intersection(placement.wide))
        self._constants: dict[tuple[Tensor, QParams | str], Tensor] = {}
        self._plain: dict[Tensor, Tensor] = {}
        self._quantised: dict[Tensor, Tensor] = {}
        self._biases: dict[tuple[object, ...], Tensor] = {}

    def assemble(self, graph: Graph) -> Graph:
        io_type, producers, readers = self._placement.io_type, graph.producers(), graph.readers()
        self._ranges = Ranges(graph)
        inputs: dict[str, Tensor] = {}
        for name, x in graph.inputs.items():
            self._turn_to(readers[x], "input")
            inputs[name] = self._input(x, io_type)
        for op in graph.ops:
            self._turn_to([op], op.output.source)
            if op not in self._placement.integer:
                self._keep(op)
                continue
            results = self._in_integers(op)
            for old, new in zip(op.outputs, results if isinstance(results, list) else [results], strict=True):
                (self._quantised if new.quantisation else self._plain)[old] = new
        outputs: dict[str, Tensor] = {}
        detections = {x for op in around_suppression(graph) for x in op.outputs}
        for name, old in graph.outputs.items():
            b = self._turn_to([producers.get(old)], old.source)
            is_stored = old.dtype == "float32" != io_type and old not in detections
            x = self._output(old, io_type) if is_stored else self.plain(old)
            is_taken = x in inputs.values() or x in outputs.values()
            outputs[name] = b.reshaped(x, x.shape) if is_taken else x
        assembled = Graph(inputs, outputs, self.builder.ops, dims=graph.dims)
        assembled.drop_unused_ops()
        return assembled

    def _turn_to(self, ops: Iterable[Op | None], source: str) -> IntegerBuilder:
        """What is emitted next has the widest integer type of those ops."""
        self.plan, self.builder, self._wanted = self._widths[any(op in self._placement.wide for op in ops)]
        self.builder.source = source
        return self.builder

    def params_for(self, tensor: Tensor) -> QParams:
        return self._wanted.get(tensor) or self.plan.own(tensor)

    def integer(self, tensor: Tensor, params: QParams | None = None) -> Tensor:
        """Gives the tensor with those parameters, or else with the ones that it has."""
        b = self.builder
        if tensor.data is not None:
            if (key := (tensor, params or b.dtype)) not in self._constants:
                values = tensor.data.astype(np.float32)
                self._constants[key] = (params or QParams.holding(b.dtype, values)).constant(values)
            return self._constants[key]
        if tensor not in self._quantised:
            x = self.plain(tensor)
            if x.dtype == "float32":
                if params:
                    return b.moved(x, params)
                x = b.moved(x, self.params_for(tensor))
            elif x.dtype == "uint8":
                x = b.moved(x, QParams("int8", 1, -128))
            else:
                whole = self._whole_params(tensor)
                x = b.emit("CAST", [self._within(tensor, whole.dtype)], whole)
            self._quantised[tensor] = x if x.dtype == b.dtype else b.moved(x, self.params_for(tensor))
        x = self._quantised[tensor]
        if x.dtype != b.dtype and tensor.dtype == "float32":  # An op of the other width made it, or read it.
            return b.moved(self._plain.get(tensor, x), params or self.params_for(tensor))
        return b.moved(x, params) if params else x

    def table(self, op: Op) -> Tensor:
        """Gives an embedding's table in int8. One that is tied to a layer is that layer's weights."""
        if op in self._layers:
            return self._layers[op].weights
        return self.integer(op.data, QParams.holding("int8", op.data.values))

    def plain(self, tensor: Tensor) -> Tensor:
        if tensor.data is None and not tensor.sizes and tensor not in self._plain:
            b, x = self.builder, self._quantised[tensor]
            if tensor.dtype == "float32":
                self._plain[tensor] = b.emit("DEQUANTIZE", [x], "float32")
            elif tensor.dtype == "bool":
                self._plain[tensor] = b.to_bool(x)
            else:
                self._plain[tensor] = b.emit("CAST", [b.moved(x, self._whole_params(tensor))], tensor.dtype)
        return self._plain.get(tensor, tensor)

    def _in_integers(self, op: Op) -> Tensor | list[Tensor]:
        if rule := rule_of(op):
            return rule(self, op)
        layer, params = partial(self._layer, op), self.params_for(op.output)
        if op in self._placement.untied:
            return with_top_apart(self.builder, layer, params, top_params(op.output, self.plan))
        if op in self._placement.shifted:
            return mean_of_shifts(self.builder, layer, params)
        return layer(params, 0)

    def _whole_params(self, tensor: Tensor) -> QParams:
        """With these parameters, the stored value is the number itself."""
        seen = self.plan.seen[tensor]
        is_small = tensor.dtype == "int8" or max(seen.high, -seen.low) <= LIMITS["int8"][1]
        return QParams(self.builder.dtype if is_small else "int16", 1)

    def _within(self, tensor: Tensor, dtype: str) -> Tensor:
        """A CAST wraps, so a number beyond those of the samples is first made to saturate, as a float is."""
        x, (low, high), (least, most) = self.plain(tensor), self._ranges[tensor], LIMITS[dtype]
        for code, bound, may_pass in (("MAXIMUM", least, low < least), ("MINIMUM", most, high > most)):
            if may_pass:
                x = self.builder.emit(code, [x, constant(bound, x.dtype)], x.dtype)
        return x

    def _keep(self, op: Op) -> None:
        for step in op.spelled_out() if isinstance(op, Lookup) else [op]:
            self.builder.ops.append(replace(step, inputs=list(map(self.plain, step.inputs))))
            self._plain.update((x, x) for x in step.outputs)

    def _input(self, tensor: Tensor, io_type: str) -> Tensor:
        if tensor.dtype != "float32" or io_type == "float32":
            as_bytes = QParams("uint8", 1).tensor(tensor.shape)
            self._plain[tensor] = as_bytes if tensor.dtype == "uint8" else tensor
            return self._plain[tensor]
        params = self.params_for(tensor)
        x = self._port_params(tensor, params, io_type).tensor(tensor.shape, tensor.source)
        self._quantised[tensor] = self.builder.moved(x, params)
        return x

    def _output(self, tensor: Tensor, io_type: str) -> Tensor:
        x = self.integer(tensor)
        return self.builder.moved(x, self._port_params(tensor, QParams.of(x), io_type))

    def _port_params(self, tensor: Tensor, inside: QParams, io_type: str) -> QParams:
        if io_type == "int16":
            return inside if inside.dtype == io_type else QParams(io_type, inside.scale / 128)
        params = inside if inside.dtype == "int8" else self.plan.own(tensor, "int8")
        return QParams(io_type, params.scale, params.zero_point + 128 * (io_type == "uint8"))

    def _layer(self, op: Op, params: QParams, shift: float) -> Tensor:
        """`shift` is in steps of the result."""
        b, layer, x = self.builder, self._layers[op], self.integer(op.data)
        assert layer.weights.quantisation
        scales = np.float32(QParams.of(x).scale) * layer.weights.quantisation.scale
        params = params.no_finer_than(float(scales.max()) / _FINER_RESULT)
        key = layer, op.inputs[-1], QParams.of(x).scale, shift * params.scale
        if key not in self._biases:
            dtype, most = _BIASES[b.dtype]
            real = op.inputs[-1].values.astype(np.float64) + layer.shift + shift * params.scale
            self._biases[key] = constant(np.clip(np.rint(real / scales), -most, most), dtype)
            self._biases[key].quantisation = Quantisation(scales)
        operands = {op.data: x, op.inputs[1]: layer.weights, op.inputs[-1]: self._biases[key]}
        return b.apply(op, [operands.get(each) or self.plain(each) for each in op.inputs], params)[0]
