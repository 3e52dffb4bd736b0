"""Python's floats have 64 bits, which decides where `int(0.7 * n)` lands. The exporter would give them 32.

Each step with such a float is done in float64 here. Its result is cast to float32 for the tensors that may
read it, and the next step takes it from before that cast.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir, opset18

_op: Any = opset18  # Its annotations describe scripts, and here it builds nodes.
_DOUBLE, _FLOAT, _INT64 = ir.DataType.DOUBLE, ir.DataType.FLOAT, ir.DataType.INT64


def _exact(number: Any) -> Any:
    if isinstance(number, int | float):
        return _op.Constant(value=ir.tensor(float(number), _DOUBLE))
    node = number.producer()
    if node and node.op_type == "Cast" and node.inputs[0] and node.inputs[0].dtype == _DOUBLE:
        return node.inputs[0]
    return _op.Cast(number, to=_DOUBLE)


def _in_float64(step: str, *numbers: Any, to: ir.DataType = _FLOAT) -> Any:
    result = getattr(_op, step)(*map(_exact, numbers))
    result.dtype = _DOUBLE
    return _op.Cast(result, to=to)


def _arithmetic(step: str) -> Callable[[Any, Any], Any]:
    def translate(a: Any, b: Any) -> Any:
        is_whole = all(x.dtype == _INT64 if isinstance(x, ir.Value) else isinstance(x, int) for x in (a, b))
        return getattr(_op, step)(a, b) if is_whole and step != "Div" else _in_float64(step, a, b)

    return translate


SIZE_FLOATS: dict[Any, Any] = {
    operator.add: _arithmetic("Add"),
    operator.sub: _arithmetic("Sub"),
    operator.mul: _arithmetic("Mul"),
    operator.truediv: _arithmetic("Div"),
    torch.sym_float: lambda x: _in_float64("Identity", x),
    math.floor: lambda x: _in_float64("Floor", x, to=_INT64),
    math.ceil: lambda x: _in_float64("Ceil", x, to=_INT64),
    math.trunc: lambda x: _in_float64("Identity", x, to=_INT64),
}
