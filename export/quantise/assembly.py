"""Building the graph in which chosen ops compute in integers. The others keep their types, and stay exact."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.qparams import LIMITS, QParams
from export.quantise.builder import IntegerBuilder
from export.quantise.forms import form_of
from export.quantise.functions import Lookup
from export.quantise.plan import GridPlan
from export.quantise.scores import mean_of_shifts, top_grid, with_top_apart
from export.quantise.weights import Rounded

_BIASES = {"int8": ("int32", 2**31 - 1), "int16": ("int64", 2**39)}  # An Ethos-U has 40 bits for one.
_FINER_RESULT = 128  # Than a bias. XNNPACK takes less than 256.


class IntegerAssembly:
    """A tensor of the float graph has up to two forms here: plain, in its own type, and on a grid."""

    def __init__(self, plan: GridPlan, layers: Mapping[Op, Rounded], integer: Collection[Op]) -> None:
        self.plan, self.builder = plan, IntegerBuilder(plan.dtype)
        self._layers, self._integer, self._wanted = layers, integer, plan.wanted(integer)
        self._plain: dict[Tensor, Tensor] = {}
        self._on_grid: dict[Tensor, Tensor] = {}
        self._biases: dict[tuple[object, ...], Tensor] = {}

    def assemble(
        self, graph: Graph, ends: str = "float32", shifted: Collection[Op] = (), untied: Collection[Op] = ()
    ) -> Graph:
        """`shifted` layers run several times for a finer float result, and `untied` ones to break ties."""
        b = self.builder
        inputs = {name: self._input(x, ends) for name, x in graph.inputs.items()}
        for op in graph.ops:
            b.source = op.output.source
            if op not in self._integer:
                self._keep(op)
                continue
            results = self._in_integers(op, op in shifted, op in untied)
            for old, new in zip(op.outputs, results if isinstance(results, list) else [results], strict=True):
                (self._on_grid if new.quantisation else self._plain)[old] = new
        outputs: dict[str, Tensor] = {}
        for name, old in graph.outputs.items():
            b.source = old.source
            x = self._output(old, ends) if old.dtype == "float32" != ends else self.plain(old)
            is_taken = x in inputs.values() or x in outputs.values()
            outputs[name] = b.reshaped(x, x.shape, x.open_axes) if is_taken else x
        assembled = Graph(inputs, outputs, b.ops)
        assembled.drop_unused_ops()
        return assembled

    def grid_for(self, tensor: Tensor) -> QParams:
        return self._wanted.get(tensor) or self.plan.own(tensor)

    def integer(self, tensor: Tensor, grid: QParams | None = None) -> Tensor:
        """On that grid, or else on the one that it has."""
        b = self.builder
        if tensor.data is not None:
            values = tensor.data.astype(np.float32)
            return (grid or QParams.holding(b.dtype, values)).constant(values)
        if tensor not in self._on_grid:
            x = self._plain[tensor]
            if x.dtype == "float32":
                if grid:
                    return b.moved(x, grid)
                x = b.moved(x, self.grid_for(tensor))
            elif x.dtype == "uint8":
                x = b.moved(x, QParams("int8", 1, -128))
            else:
                x = b.emit("CAST", [x], self._whole_grid(tensor))
            self._on_grid[tensor] = x if x.dtype == b.dtype else b.moved(x, self.grid_for(tensor))
        return b.moved(self._on_grid[tensor], grid) if grid else self._on_grid[tensor]

    def plain(self, tensor: Tensor) -> Tensor:
        if tensor.data is None and tensor not in self._plain:
            b, x = self.builder, self._on_grid[tensor]
            if tensor.dtype == "float32":
                self._plain[tensor] = b.emit("DEQUANTIZE", [x], "float32")
            elif tensor.dtype == "bool":
                if x.dtype == "int16":  # Micro's int16 comparison is always false on such fine steps.
                    x = b.moved(x, QParams("int8", 1 / 64))
                self._plain[tensor] = b.emit("GREATER", [x, QParams.of(x).constant(0)], "bool")
            else:
                self._plain[tensor] = b.emit("CAST", [b.moved(x, self._whole_grid(tensor))], tensor.dtype)
        return self._plain.get(tensor, tensor)

    def _in_integers(self, op: Op, is_shifted: bool, is_untied: bool) -> Tensor | list[Tensor]:
        if form := form_of(op):
            return form(self, op)
        layer, grid = partial(self._layer, op), self.grid_for(op.output)
        if is_untied:
            return with_top_apart(self.builder, layer, grid, top_grid(op.output, self.plan))
        return mean_of_shifts(self.builder, layer, grid) if is_shifted else layer(grid, 0)

    def _whole_grid(self, tensor: Tensor) -> QParams:
        """On which the stored value is the number itself."""
        seen = self.plan.seen[tensor]
        is_small = tensor.dtype == "int8" or max(seen.high, -seen.low) <= LIMITS["int8"][1]
        return QParams(self.builder.dtype if is_small else "int16", 1)

    def _keep(self, op: Op) -> None:
        for step in op.spelled_out() if isinstance(op, Lookup) else [op]:
            self.builder.ops.append(replace(step, inputs=list(map(self.plain, step.inputs))))
            self._plain.update((x, x) for x in step.outputs)

    def _input(self, tensor: Tensor, ends: str) -> Tensor:
        self.builder.source = "input"
        if tensor.dtype != "float32" or ends == "float32":
            is_bytes = tensor.dtype == "uint8"
            self._plain[tensor] = (
                QParams("uint8", 1).tensor(tensor.shape, "", tensor.open_axes) if is_bytes else tensor
            )
            return self._plain[tensor]
        grid = self.grid_for(tensor)
        x = self._end_grid(tensor, grid, ends).tensor(tensor.shape, tensor.source, tensor.open_axes)
        self._on_grid[tensor] = self.builder.moved(x, grid)
        return x

    def _output(self, tensor: Tensor, ends: str) -> Tensor:
        x = self.integer(tensor)
        return self.builder.moved(x, self._end_grid(tensor, QParams.of(x), ends))

    def _end_grid(self, tensor: Tensor, inside: QParams, ends: str) -> QParams:
        if ends == "int16":
            return inside if inside.dtype == ends else QParams(ends, inside.scale / 128)
        grid = inside if inside.dtype == "int8" else self.plan.own(tensor, "int8")
        return QParams(ends, grid.scale, grid.zero_point + 128 * (ends == "uint8"))

    def _layer(self, op: Op, grid: QParams, shift: float) -> Tensor:
        """`shift` is in steps of the result."""
        b, layer, x = self.builder, self._layers[op], self.integer(op.data)
        assert layer.weights.quantisation
        steps = np.float32(QParams.of(x).scale) * layer.weights.quantisation.scale
        grid = grid.no_finer_than(float(steps.max()) / _FINER_RESULT)
        key = layer, op.inputs[-1], QParams.of(x).scale, shift * grid.scale
        if key not in self._biases:
            dtype, most = _BIASES[b.dtype]
            real = op.inputs[-1].values.astype(np.float64) + layer.shift + shift * grid.scale
            self._biases[key] = constant(np.clip(np.rint(real / steps), -most, most), dtype)
            self._biases[key].quantisation = Quantisation(steps)
        if op.code == "FULLY_CONNECTED" and len(steps) > 1:
            return self._as_conv(op, x, self._biases[key], grid)
        operands = (
            [x, layer.weights] if op.data is op.inputs[0] else [self.plain(op.inputs[0]), layer.weights, x]
        )
        inputs = [*operands, self._biases[key]]
        return b.emit(op.code, inputs, grid, op.output, **op.options)

    def _as_conv(self, op: Op, x: Tensor, bias: Tensor, grid: QParams) -> Tensor:
        """Old runtimes have no grid per row for linear layers, and some ignore it in silence."""
        b, weights = self.builder, self._layers[op].weights
        rows, columns = weights.shape
        kernel = replace(weights, shape=(rows, 1, 1, columns), data=weights.values[:, None, None])
        cells = b.reshaped(x, (1, x.size // columns, 1, columns), (1,) * bool(x.open_axes))
        window = {"padding": "VALID", "strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}
        like, fused = replace(cells, shape=(*cells.shape[:3], rows)), op.activation
        result = b.emit("CONV_2D", [cells, kernel, bias], grid, like, fusedActivationFunction=fused, **window)
        return b.reshaped(result, op.output.shape, op.output.open_axes)
