"""uint8 inputs and outputs. Micro has no CAST for them, but takes them as quantised with a scale of 1."""

from dataclasses import replace

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant

_UNSIGNED, _SIGNED = (Quantisation(np.ones(1, np.float32), zero) for zero in (0, -128))


def without_uint8_casts(graph: Graph) -> Graph:
    ops: list[Op] = []
    bytes_of: dict[Tensor, Tensor] = {}

    def as_quantised(x: Tensor) -> Tensor:
        if x.dtype != "uint8" or x.quantisation or x.data is not None:
            return x
        return bytes_of.setdefault(x, replace(x, quantisation=_UNSIGNED))

    def emit(code: str, x: Tensor, dtype: str, scale: Quantisation | None = None, shift: int = 0) -> Tensor:
        result = replace(x, dtype=dtype, quantisation=scale)
        operands = [x, constant(shift, dtype)] if shift else [x]
        ops.append(Op(code, operands, [result], {"fusedActivationFunction": "NONE"} if shift else {}))
        return result

    for op in graph.ops:
        x, result = as_quantised(op.data), as_quantised(op.output)
        if op.code != "CAST" or "uint8" not in (x.dtype, result.dtype):
            ops.append(
                Op(
                    op.code,
                    list(map(as_quantised, op.inputs)),
                    list(map(as_quantised, op.outputs)),
                    op.options,
                )
            )
            continue
        if result.dtype == "float32":
            emit("DEQUANTIZE", x, "float32")
        elif x.dtype == "uint8":
            x = emit("ADD", emit("CAST", emit("QUANTIZE", x, "int8", _SIGNED), "int32"), "int32", shift=128)
            if result.dtype != "int32":
                emit("CAST", x, result.dtype)
        else:
            x = emit("ADD", x if x.dtype == "int32" else emit("CAST", x, "int32"), "int32", shift=-128)
            emit("QUANTIZE", emit("CAST", x, "int8", _SIGNED), "uint8")
        ops[-1].outputs = [result]
    inputs, outputs = (
        {name: as_quantised(x) for name, x in side.items()} for side in (graph.inputs, graph.outputs)
    )
    return replace(graph, inputs=inputs, outputs=outputs, ops=ops)
