"""Integer arithmetic, within what the kernels of LiteRT, XNNPACK and Micro all take."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from export.ir.graph import Op, Tensor, constant
from export.ir.qparams import LIMITS, QParams
from export.quantise.functions import Function
from qship.arrays import Array, Shape

Operand = Tensor | Array | float
# How much finer than its operands' steps a result's may be.
_FINER_SUM = {"int8": 128, "int16": 8192}
_FINER_PRODUCT = {"int8": 128, "int16": 1}
_COARSEST_SUM = 512
_NEAR_WHOLE = 1e-3


class IntegerBuilder:
    """Its methods take and give tensors with grids. Arrays and numbers are real values."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.ops, self.source = dtype, list[Op](), ""
        self.truths = QParams.covering(dtype, 0, 1)  # 1 is its top, which a large product saturates to.
        self._moved: dict[tuple[Tensor, QParams], Tensor] = {}

    def emit(
        self,
        code: str,
        inputs: Sequence[Tensor],
        kind: QParams | str,
        like: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        """The result has the shape of `like`, or else that to which the operands broadcast."""
        if like is None:
            shape = np.broadcast_shapes(*(x.shape for x in inputs))
            axes = {axis + len(shape) - len(x.shape) for x in inputs for axis in x.open_axes}
            like = Tensor(shape, "", open_axes=tuple(sorted(axes)))
        if isinstance(kind, QParams):
            result = kind.tensor(like.shape, self.source, like.open_axes)
        else:
            result = Tensor(like.shape, kind, None, self.source, like.open_axes)
        self.ops.append(Op(code, list(inputs), [result], options))
        return result

    def reshaped(self, x: Tensor, shape: Shape, open_axes: tuple[int, ...]) -> Tensor:
        target = constant([-1 if axis in open_axes else size for axis, size in enumerate(shape)], "int32")
        like = Tensor(shape, "", open_axes=open_axes)
        return self.emit("RESHAPE", [x, target], QParams.of(x) if x.quantisation else x.dtype, like)

    def moved(self, x: Tensor, grid: QParams) -> Tensor:
        """Onto another grid, or from float32 onto one."""
        if x.quantisation and QParams.of(x) == grid:
            return x
        if (x, grid) not in self._moved:
            before = x
            if "uint8" in (x.dtype, grid.dtype) and "int8" not in (x.dtype, grid.dtype):  # Micro has no more.
                unsigned = grid if grid.dtype == "uint8" else QParams.of(x)
                before = self.moved(x, QParams("int8", unsigned.scale, unsigned.zero_point - 128))
            self._moved[x, grid] = self.emit("QUANTIZE", [before], grid)
        return self._moved[x, grid]

    def add(self, a: Operand, b: Operand, grid: QParams, code: str = "ADD", fused: str = "NONE") -> Tensor:
        # A constant that always saturates the result need be no larger.
        most = grid.reach + max(QParams.of(x).reach for x in (a, b) if isinstance(x, Tensor))
        operands = []
        for x in (a, b):
            if not isinstance(x, Tensor):
                values = np.nan_to_num(np.clip(np.asarray(x, np.float64), -most, most))
                x = (
                    QParams.holding(self.dtype, values)
                    .no_finer_than(grid.scale / _COARSEST_SUM)
                    .constant(values)
                )
                x = x if np.any(values) else grid.constant(values)
            operands.append(x)
        grid = grid.no_finer_than(max(QParams.of(x).scale for x in operands) / _FINER_SUM[self.dtype])
        general = {"potScaleInt16": False} if self.dtype == "int16" else {}
        return self.emit(code, operands, grid, None, fusedActivationFunction=fused, **general)

    def multiply(self, x: Tensor, y: Operand, grid: QParams, fused: str = "NONE") -> Tensor:
        step = QParams.of(x).scale
        if not isinstance(y, Tensor) and np.size(y) == 1:
            # One step of x can saturate the result and no more, which keeps the product inside int32.
            span = LIMITS[self.dtype][1] - (LIMITS[self.dtype][0] if self.dtype == "int8" else 0)
            size = min(float(np.abs(y).item()), span * grid.scale / step) or grid.scale / step
            y = (unit := QParams(self.dtype, 1).with_scale(size)).constant(np.sign(y) * unit.scale)
        else:
            if not isinstance(y, Tensor):
                y = QParams.holding(self.dtype, np.asarray(y)).constant(y)
            grid = grid.no_finer_than(step * QParams.of(y).scale / _FINER_PRODUCT[self.dtype])
        return self.emit("MUL", [x, y], grid, fusedActivationFunction=fused)

    def opposite(self, truth: Tensor) -> Tensor:
        return self.add(1.0, truth, self.truths, "SUB")

    def compare(self, code: str, x: Tensor, y: Operand) -> Tensor:
        """1 or 0, by a subtraction and a clamp. It is exact for every value that the grid of x has."""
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
        (least, most), grid = LIMITS[self.dtype], QParams.of(x)
        steps = np.clip(steps, least - grid.zero_point - 1, most - grid.zero_point + 1)
        zero = int(np.clip(least - min(steps.min(), 0), least, most)) if self.dtype == "int8" else 0
        bound = grid._replace(zero_point=zero).constant(steps * grid.scale)
        return self.add(x, bound, grid._replace(zero_point=0), "SUB")

    def largest(self, x: Tensor, start: int, end: int) -> Tensor:
        """Over those axes, which stay with size 1. For int16, Micro has that only as a pool."""
        shape = (*x.shape[:start], *[1] * (end - start), *x.shape[end:])
        if self.dtype == "int8" or any(axis >= start for axis in x.open_axes):
            like, axes = replace(x, shape=shape), constant(range(start, end), "int32")
            return self.emit("REDUCE_MAX", [x, axes], QParams.of(x), like, keepDims=True)
        before, size, after = map(math.prod, (x.shape[:start], x.shape[start:end], x.shape[end:]))
        column = self.reshaped(x, (before, size, 1, after), (0,) * bool(x.open_axes))
        like = replace(column, shape=(before, 1, 1, after))
        window = {"padding": "VALID", "strideH": 1, "strideW": 1, "filterHeight": size, "filterWidth": 1}
        return self.reshaped(
            self.emit("MAX_POOL_2D", [column], QParams.of(x), like, **window), shape, x.open_axes
        )

    def matrix_times(self, matrix: Array, x: Tensor, axis: int, grid: QParams) -> Tensor:
        """Along that axis, which gets as many entries as the matrix has rows."""
        before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        open_axes = tuple(sorted({2 * (each > axis) for each in x.open_axes}))
        stack = self.reshaped(x, (before, x.shape[axis], after), open_axes)
        operands = [QParams.holding(self.dtype, matrix).constant(matrix[None]), stack]
        like = replace(stack, shape=(before, len(matrix), after))
        result = self.emit("BATCH_MATMUL", operands, grid, like, adjX=False)
        return self.reshaped(result, (*x.shape[:axis], len(matrix), *x.shape[axis + 1 :]), x.open_axes)

    def lookup(self, x: Tensor, function: Function, grid: QParams, pieces: QParams) -> Tensor:
        """Micro gathers only int8. So int16 gets 256 straight pieces, one around each value of `pieces`."""
        own = QParams.of(x)
        coarse = own if self.dtype == "int8" else pieces
        points = (np.arange(-128, 128) - coarse.zero_point) * coarse.scale
        points = np.where(np.abs(points - np.rint(points)) < _NEAR_WHOLE * own.scale, np.rint(points), points)
        index = self.emit("CAST", [self.moved(x, coarse)], "int32")
        index = self.emit("ADD", [index, constant(128, "int32")], "int32", fusedActivationFunction="NONE")

        def at(places: Array) -> Array:
            return np.nan_to_num(np.clip(function(places), grid.low, grid.high))

        def gathered(values: Array, held: QParams) -> Tensor:
            return self.emit("GATHER", [held.constant(values), index], held, x, axis=0)

        if self.dtype == "int8":
            return gathered(at(points), grid)
        values, half = at(points), coarse.scale / 2
        rough = QParams("int8", grid.scale * 256).constant(values).values * (grid.scale * 256)
        slopes = (at(points + half) - at(points - half)) / coarse.scale
        parts = [
            self.moved(gathered(rough, QParams("int8", grid.scale * 256)), grid),
            self.moved(gathered(values - rough, QParams("int8", grid.scale * 2)), grid),
        ]
        slope = gathered(slopes, QParams.covering("int8", slopes.min(), slopes.max()))
        slope = self.moved(slope, QParams("int16", QParams.of(slope).scale / 128))
        offset = self.add(
            x, self.moved(self.moved(x, coarse), own), QParams("int16", coarse.scale / 2**14), "SUB"
        )
        return self.add(parts[0], self.add(parts[1], self.multiply(offset, slope, grid), grid), grid)
