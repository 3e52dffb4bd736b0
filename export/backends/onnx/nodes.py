"""Building the ONNX nodes that store rounded constants, and that widen them again.

Weights are widened by Cast and Mul, which onnxruntime folds when it loads the file. It would run a
DequantizeLinear on every call. Bytes are unsigned, since its kernels for signed ones saturate on AVX2.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from export.ir.graph import Tensor
from export.ir.nibbles import block_size, packed_nibbles
from export.ir.qparams import QParams

UNSIGNED_ZERO = 128


class Nodes:
    def __init__(self, opset: int) -> None:
        self.opset, self.module = opset, ""  # New nodes are named after the module that they serve.
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._made: dict[Hashable, str] = {}
        self._layouts: dict[Tensor, tuple[str, Sequence[int]]] = {}

    def emit(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{self.module}/{op_type}_q{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op_type, inputs, [output or f"q{len(self.nodes)}.qship"], name, **attributes)
        )
        return self.nodes[-1].output[0]

    def constant(self, values: Any, dtype: str = "float32") -> str:
        array = np.asarray(values, dtype)

        def store() -> str:
            self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}.qship"))
            return self.initializers[-1].name

        return self.once((dtype, array.shape, array.tobytes()), store) if array.size <= 4096 else store()

    def once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def cast(self, name: str) -> str:
        return self.emit("Cast", name, to=TensorProto.FLOAT)

    def reshape(self, name: str, *shape: int) -> str:
        return self.emit("Reshape", name, self.constant(shape, "int64"))

    def stored(self, weights: Tensor, axes: Sequence[int] = ()) -> str:
        """Gives float16 or bytes with their axes in that order. A second order is made from the first."""
        axes = list(axes or range(len(weights.shape)))
        if weights not in self._layouts:
            values = weights.values.transpose(axes)
            if weights.dtype == "int8":
                values = values.view(np.uint8) ^ UNSIGNED_ZERO
            self._layouts[weights] = self.constant(values, values.dtype.name), axes
        name, own = self._layouts[weights]
        return name if own == axes else self.emit("Transpose", name, perm=[own.index(axis) for axis in axes])

    def blocks(self, weights: Tensor) -> tuple[str, str]:
        """Gives int4 as (row, block, byte), from 0 to 15 as MatMulNBits takes it, and the scales."""
        assert weights.quantisation
        scales = weights.quantisation.scale

        def nibbles() -> str:
            return self.constant((packed_nibbles(weights.values) ^ 0x88).reshape(*scales.shape, -1), "uint8")

        halves = self.once(("scales", weights), lambda: self.constant(scales, "float16"))
        return self.once(("nibbles", weights), nibbles), halves

    def widened(self, weights: Tensor, axes: Sequence[int] = ()) -> str:
        def widen() -> str:
            if block_size(weights):
                whole = self.reshape(self._unpacked(*self.blocks(weights)), *weights.shape)
                return self.emit("Transpose", whole, perm=axes) if axes else whole
            return self._scaled(
                self.stored(weights, axes),
                weights,
                lambda x: self.constant(x.transpose(axes or range(x.ndim))),
            )

        return self.once(("widened", weights, tuple(axes)), widen)

    def picked_rows(self, table: Tensor, indices: str, output: str) -> None:
        """The table stays small in memory, since only these rows are widened."""
        if block_size(table):
            flat = self.reshape(indices, -1)
            rows = self._unpacked(*(self.emit("Gather", name, flat) for name in self.blocks(table)))
            shape = self.emit(
                "Concat", self.emit("Shape", indices), self.constant(table.shape[1:], "int64"), axis=0
            )
            self.emit("Reshape", rows, shape, output=output)
            return

        def scales_of_rows(scales: Any) -> str:
            if len(scales) == 1:
                return self.constant(scales[0])
            return self.emit("Gather", self.once(("scales", table), lambda: self.constant(scales)), indices)

        self._scaled(self.emit("Gather", self.stored(table), indices), table, scales_of_rows)
        self.nodes[-1].output[0] = output

    def rounded(self, name: str, params: QParams, output: str = "") -> str:
        scales = self.constant(params.scale), self.constant(params.zero_point + UNSIGNED_ZERO, "uint8")
        return self.emit(
            "DequantizeLinear", self.emit("QuantizeLinear", name, *scales), *scales, output=output
        )

    def _scaled(self, name: str, weights: Tensor, place_scales: Callable[[Any], str]) -> str:
        """`place_scales` gets the scales with the axes of the weights."""
        if not (found := weights.quantisation):
            return self.cast(name)
        shape = [-1 if axis == found.axis else 1 for axis in range(len(weights.shape))]
        centred = self.emit("Sub", self.cast(name), self.constant(found.zero_point + UNSIGNED_ZERO))
        return self.emit("Mul", centred, place_scales(found.scale.reshape(shape)))

    def _unpacked(self, nibbles: str, scales: str) -> str:
        """Gives (row, block, value)."""
        both, sixteen = self.reshape(self.cast(nibbles), 0, 0, 0, 1), self.constant(16)
        high = self.emit("Floor", self.emit("Div", both, sixteen))
        low = self.emit("Sub", both, self.emit("Mul", high, sixteen))
        values = self.reshape(self.emit("Concat", low, high, axis=-1), 0, 0, -1)
        return self.emit(
            "Mul", self.emit("Sub", values, self.constant(8)), self.reshape(self.cast(scales), 0, 0, 1)
        )
