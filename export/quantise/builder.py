"""Emitting integer arithmetic, at scales that the fixed-point kernels of every target can take."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from export.ir.graph import Op, Tensor, constant, integers
from export.ir.qparams import LIMITS, QParams
from export.ir.sizes import varies
from export.quantise.functions import Function
from qship.arrays import Array, Shape

Operand = Tensor | Array | float
# How much finer than its operands' steps a result's may be.
_FINER_SUM = {"int8": 128, "int16": 8192}
_FINER_PRODUCT = {"int8": 128, "int16": 1}
_COARSEST_SUM = 512
_NEAR_WHOLE = 1e-3


class IntegerBuilder:
    """Its methods take and give quantised tensors. Arrays and numbers are real values.

    A back end whose runtimes lack an op overrides the method that emits it.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype, self.ops, self.source = dtype, list[Op](), ""
        self.truths = QParams.covering(dtype, 0, 1)  # 1 is its top, which a large product saturates to.
        self._moved: dict[tuple[Tensor, QParams], Tensor] = {}

    def emit(self, code: str, inputs: Sequence[Tensor], kind: QParams | str, **options: Any) -> Tensor:
        """The op's rule gives the result its shape."""
        op = Op(code, list(inputs), [], options)
        (shape,) = op.definition.infer(op)
        if isinstance(kind, QParams):
            op.outputs = [kind.tensor(shape, self.source)]
        else:
            op.outputs = [Tensor(shape, kind, source=self.source)]
        self.ops.append(op)
        return op.output

    def reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        return self.emit("RESHAPE", [x, integers(shape)], QParams.of(x) if x.quantisation else x.dtype)

    def apply(self, op: Op, inputs: Sequence[Tensor], params: QParams) -> list[Tensor]:
        """Emits an op of the float graph, on these operands."""
        outputs = [params.tensor(x.shape, x.source) for x in op.outputs]
        self.ops.append(replace(op, inputs=list(inputs), outputs=outputs))
        return outputs

    def moved(self, x: Tensor, params: QParams) -> Tensor:
        """Requantises x, or quantises it if it is float32."""
        if x.quantisation and QParams.of(x) == params:
            return x
        if (x, params) not in self._moved:
            self._moved[x, params] = self.emit("QUANTIZE", [x], params)
        return self._moved[x, params]

    def add(self, a: Operand, b: Operand, params: QParams, code: str = "ADD", fused: str = "NONE") -> Tensor:
        # A constant that always saturates the result need be no larger.
        most = params.reach + max(QParams.of(x).reach for x in (a, b) if isinstance(x, Tensor))
        operands = []
        for x in (a, b):
            if not isinstance(x, Tensor):
                values = np.nan_to_num(np.clip(np.asarray(x, np.float64), -most, most))
                x = (
                    QParams.holding(self.dtype, values)
                    .no_finer_than(params.scale / _COARSEST_SUM)
                    .constant(values)
                )
                x = x if np.any(values) else params.constant(values)
            operands.append(x)
        params = params.no_finer_than(max(QParams.of(x).scale for x in operands) / _FINER_SUM[self.dtype])
        general = {"potScaleInt16": False} if self.dtype == "int16" else {}
        return self.emit(code, operands, params, fusedActivationFunction=fused, **general)

    def multiply(self, x: Tensor, y: Operand, params: QParams, fused: str = "NONE") -> Tensor:
        scale = QParams.of(x).scale
        if not isinstance(y, Tensor) and np.size(y) == 1:
            # One step of x can saturate the result and no more, which keeps the product inside int32.
            span = LIMITS[self.dtype][1] - (LIMITS[self.dtype][0] if self.dtype == "int8" else 0)
            size = min(float(np.abs(y).item()), span * params.scale / scale) or params.scale / scale
            y = (unit := QParams(self.dtype, 1).with_scale(size)).constant(np.sign(y) * unit.scale)
        else:
            if not isinstance(y, Tensor):
                y = QParams.holding(self.dtype, np.asarray(y)).constant(y)
            params = params.no_finer_than(scale * QParams.of(y).scale / _FINER_PRODUCT[self.dtype])
        return self.emit("MUL", [x, y], params, fusedActivationFunction=fused)

    def opposite(self, truth: Tensor) -> Tensor:
        return self.add(1.0, truth, self.truths, "SUB")

    def compare(self, code: str, x: Tensor, y: Operand) -> Tensor:
        """Gives 1 or 0, by a subtraction and a clamp. It is exact for every value that x can hold."""
        if isinstance(y, Tensor):
            fine = QParams(self.dtype, min(QParams.of(x).scale, QParams.of(y).scale))
            x, y = self.add(x, y, fine, "SUB"), 0.0
        steps = np.clip(np.asarray(y, np.float64) / QParams.of(x).scale, -(2**17), 2**17)
        below, above = np.floor(steps + _NEAR_WHOLE), np.ceil(steps - _NEAR_WHOLE)
        match code:
            case "GREATER" | "GREATER_EQUAL":
                return self._past(x, below if code == "GREATER" else above - 1, 1)
            case "LESS" | "LESS_EQUAL":
                return self._past(x, above if code == "LESS" else below + 1, -1)
        offset = self._less_steps(x, np.rint(steps))
        distance = self.emit("ABS", [offset], QParams(self.dtype, QParams.of(x).scale))
        return self._past(distance, np.array(code == "EQUAL", float), -1 if code == "EQUAL" else 1)

    def _past(self, x: Tensor, steps: Array, sign: int) -> Tensor:
        return self.multiply(self._less_steps(x, steps), sign * np.inf, self.truths, "RELU")

    def _less_steps(self, x: Tensor, steps: Array) -> Tensor:
        """The result may saturate, but keeps its sign."""
        if steps.size == 1 and not steps.any():
            return x
        (least, most), params = LIMITS[self.dtype], QParams.of(x)
        steps = np.clip(steps, least - params.zero_point - 1, most - params.zero_point + 1)
        zero = int(np.clip(least - min(steps.min(), 0), least, most)) if self.dtype == "int8" else 0
        bound = params._replace(zero_point=zero).constant(steps * params.scale)
        return self.add(x, bound, params._replace(zero_point=0), "SUB")

    def to_bool(self, truth: Tensor) -> Tensor:
        return self.emit("GREATER", [truth, QParams.of(truth).constant(0)], "bool")

    def largest(self, x: Tensor, start: int, end: int) -> Tensor:
        """Reduces the axes from `start` up to `end`, which stay with size 1."""
        axes = constant(range(start, end), "int32")
        return self.emit("REDUCE_MAX", [x, axes], QParams.of(x), keepDims=True)

    def place_of_extreme(self, op: Op, x: Tensor) -> Tensor:
        return self.emit(op.code, [x, op.inputs[1]], "int32", **op.options)

    def matrix_times(self, matrix: Array, x: Tensor, axis: int, params: QParams) -> Tensor:
        """Multiplies along that axis, which gets as many entries as the matrix has rows.

        Where the axis varies, the matrix is square, and its corner of that size is used.
        """
        before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        stack = self.reshaped(x, (before, x.shape[axis], after))
        factors = QParams.holding(self.dtype, matrix).constant(matrix[None])
        if varies([size := x.shape[axis]]):
            bounds = map(integers, ([0, 0, 0], [1, size, size], [1, 1, 1]))
            factors = self.emit("STRIDED_SLICE", [factors, *bounds], QParams.of(factors))
        result = self.emit("BATCH_MATMUL", [factors, stack], params, adjX=False)
        return self.reshaped(result, (*x.shape[:axis], factors.shape[1], *x.shape[axis + 1 :]))

    def lookup(self, x: Tensor, function: Function, params: QParams, pieces: QParams) -> Tensor:
        """int8 gets a table of all results, and int16 a straight piece around each value of `pieces`."""
        own = QParams.of(x)
        coarse = own if self.dtype == "int8" else pieces
        points = (np.arange(-128, 128) - coarse.zero_point) * coarse.scale
        points = np.where(np.abs(points - np.rint(points)) < _NEAR_WHOLE * own.scale, np.rint(points), points)
        index = self.table_index(nearest := self.moved(x, coarse))

        def at(places: Array) -> Array:
            return np.nan_to_num(np.clip(function(places), params.low, params.high))

        terms = self.table_terms(index, at(points), params)
        if self.dtype == "int16":
            slopes = (at(points + coarse.scale / 2) - at(points - coarse.scale / 2)) / coarse.scale
            (slope,) = self.table_terms(index, slopes, QParams.covering("int8", slopes.min(), slopes.max()))
            slope = self.moved(slope, QParams("int16", QParams.of(slope).scale / 128))
            offset = self.add(x, self.moved(nearest, own), QParams("int16", coarse.scale / 2**14), "SUB")
            terms.append(self.multiply(offset, slope, params))
        return functools.reduce(lambda total, term: self.add(term, total, params), reversed(terms))

    def table_index(self, x: Tensor) -> Tensor:
        """Counts the int8 values of x from 0 to 255."""
        own = QParams.of(x)
        return self.moved(x, QParams("uint8", own.scale, own.zero_point + 128))

    def table_terms(self, index: Tensor, values: Array, params: QParams) -> list[Tensor]:
        """Gives tensors whose sum is `values[index]`."""
        return [self.emit("GATHER", [params.constant(values), index], params, axis=0)]
