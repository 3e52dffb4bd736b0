"""Integer ops that LiteRT, Micro or an NPU lacks, expanded into ones that they all have."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from export.ir.graph import Op, Tensor, constant
from export.ir.qparams import QParams
from export.ir.sizes import varies
from export.quantise.builder import IntegerBuilder
from export.quantise.resize import bilinear
from qship.arrays import Array


class PortableBuilder(IntegerBuilder):
    """Builds the integer ops of a TFLite file, which must serve all of those runtimes."""

    def apply(self, op: Op, inputs: Sequence[Tensor], params: QParams) -> list[Tensor]:
        x = inputs[op.definition.data_operand]
        match op.code, x.dtype:
            case "FULLY_CONNECTED", _ if inputs[1].quantisation and inputs[1].quantisation.scale.size > 1:
                return [self._linear_as_conv(op, inputs, params)]
            case "MEAN", _ if _averages_last_axes(op):
                return [self._mean_of_rows(op, x, params)]
            case "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH", _:
                return [self._blocks_as_transpose(op, x)]
            case "GATHER" | "GATHER_ND" | "MIRROR_PAD", "int16":
                return [self._byte_by_byte(op, x, inputs[1])]
            case "PRELU", "int16":
                return [self._prelu(x, inputs[1] if op.inputs[1].data is None else op.inputs[1].data, params)]
            case "REDUCE_MAX" | "REDUCE_MIN", "int16":
                return [self._extreme(op, x)]
            case "RESIZE_BILINEAR", "int16":
                return [bilinear(self, x, op)]
        return super().apply(op, inputs, params)

    def moved(self, x: Tensor, params: QParams) -> Tensor:
        """Micro converts uint8 only to and from int8."""
        if (x.dtype == "uint8") != (params.dtype == "uint8") and "int8" not in (x.dtype, params.dtype):
            unsigned = params if params.dtype == "uint8" else QParams.of(x)
            x = self.moved(x, QParams("int8", unsigned.scale, unsigned.zero_point - 128))
        return super().moved(x, params)

    def to_bool(self, truth: Tensor) -> Tensor:
        """Micro's int16 comparison is always false at such a fine scale."""
        return super().to_bool(
            self.moved(truth, QParams("int8", 1 / 64)) if truth.dtype == "int16" else truth
        )

    def largest(self, x: Tensor, start: int, end: int) -> Tensor:
        """For int16, Micro has this only as a pool."""
        if self.dtype == "int8" or varies(x.shape[start:end]):
            return super().largest(x, start, end)
        before, size, after = map(math.prod, (x.shape[:start], x.shape[start:end], x.shape[end:]))
        column = self.reshaped(x, (before, size, 1, after))
        window = {"padding": "VALID", "strideH": 1, "strideW": 1, "filterHeight": size, "filterWidth": 1}
        pooled = self.emit("MAX_POOL_2D", [column], QParams.of(x), **window)
        return self.reshaped(pooled, (*x.shape[:start], *[1] * (end - start), *x.shape[end:]))

    def place_of_extreme(self, op: Op, x: Tensor) -> Tensor:
        """These ops take no int16. But 8 bits hold the distance from the top, as far as it matters."""
        if x.dtype == "int16":
            params, axis = QParams.of(x), int(op.inputs[1].values.item())
            x = x if op.code == "ARG_MAX" else self.multiply(x, -1.0, params)
            behind = self.add(x, self.largest(x, axis, axis + 1), params, "SUB")
            x, op = self.moved(behind, QParams("int8", params.scale)), replace(op, code="ARG_MAX")
        return super().place_of_extreme(op, x)

    def table_index(self, x: Tensor) -> Tensor:
        """GATHER takes only int32 indices."""
        index = self.emit("CAST", [x], "int32")
        return self.emit("ADD", [index, constant(128, "int32")], "int32", fusedActivationFunction="NONE")

    def table_terms(self, index: Tensor, values: Array, params: QParams) -> list[Tensor]:
        """Micro gathers only int8, so an int16 table is one of high bytes and one of what they miss."""
        if params.dtype == "int8":
            return super().table_terms(index, values, params)
        high, low = QParams("int8", params.scale * 256), QParams("int8", params.scale * 2)
        rough = high.constant(values).values * high.scale
        tables = (rough, high), (values - rough, low)
        return [self.moved(self.table_terms(index, *table)[0], params) for table in tables]

    def _linear_as_conv(self, op: Op, inputs: Sequence[Tensor], params: QParams) -> Tensor:
        """Old runtimes have no scale per row for linear layers, and some ignore it in silence."""
        x, weights, bias = inputs
        rows, columns = weights.shape
        kernel = replace(weights, shape=(rows, 1, 1, columns), data=weights.values[:, None, None])
        cells = self.reshaped(x, (1, x.size // columns, 1, columns))
        window = {"padding": "VALID", "strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}
        result = self.emit(
            "CONV_2D", [cells, kernel, bias], params, fusedActivationFunction=op.activation, **window
        )
        return self.reshaped(result, op.output.shape)

    def _mean_of_rows(self, op: Op, x: Tensor, params: QParams) -> Tensor:
        """An NPU averages over the last axis only in a matrix."""
        rows = self.reshaped(x, (op.output.size, x.size // op.output.size))
        means = self.emit("MEAN", [rows, constant([1], "int32")], params, keepDims=True)
        return self.reshaped(means, op.output.shape)

    def _blocks_as_transpose(self, op: Op, x: Tensor) -> Tensor:
        """An NPU has neither op, and no runtime has them for int16."""
        size, spreads = op.option("blockSize"), op.code == "DEPTH_TO_SPACE"
        batch, height, width, depth = (x if spreads else op.output).shape
        before, after = (width, size) if spreads else (size, width)
        rows = self.reshaped(x, (batch * height, before, after, depth // size))
        swapped = self.emit("TRANSPOSE", [rows, constant([0, 2, 1, 3], "int32")], QParams.of(x))
        return self.reshaped(swapped, op.output.shape)

    def _byte_by_byte(self, op: Op, x: Tensor, places: Tensor) -> Tensor:
        """Micro has these for int8 only. They just move values, so they can move each byte in turn."""
        params = QParams.of(x)
        high = self.moved(x, QParams("int8", params.scale * 256))
        low = self.moved(self.add(x, self.moved(high, params), params, "SUB"), QParams("int8", params.scale))
        high, low = (self.moved(self.apply(op, [y, places], QParams.of(y))[0], params) for y in (high, low))
        return self.add(high, low, params)

    def _prelu(self, x: Tensor, slopes: Tensor | Array, params: QParams) -> Tensor:
        own, factor = QParams.of(x), slopes if isinstance(slopes, Tensor) else slopes.astype(np.float64)
        below = self.emit("MINIMUM", [x, own.constant(0)], own)
        return self.add(self.emit("RELU", [x], own), self.multiply(below, factor, params), params)

    def _extreme(self, op: Op, x: Tensor) -> Tensor:
        """Each run of neighbouring axes is one pool. The least value is the largest of the negated ones."""
        axes, is_least = sorted(op.inputs[1].values.ravel().tolist()), op.code == "REDUCE_MIN"
        x = self.multiply(x, -1.0, QParams.of(x)) if is_least else x
        for start in (axis for axis in axes if axis - 1 not in axes):
            x = self.largest(x, start, next(end for end in range(start, len(x.shape) + 1) if end not in axes))
        x = self.multiply(x, -1.0, QParams.of(x)) if is_least else x
        return self.reshaped(x, op.output.shape)


def _averages_last_axes(op: Op) -> bool:
    shape, axes = op.data.shape, sorted(op.inputs[1].values.ravel().tolist())
    return (
        len(shape) >= 3 and 1 not in shape[-3:] and axes[0] > 0 and axes == list(range(axes[0], len(shape)))
    )
