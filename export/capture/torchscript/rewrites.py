"""Rewrites of the calls that only the tracer refuses or gets wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from export.capture.rewrites import recurrent
from export.capture.rewrites.arithmetic import as_float
from export.capture.rewrites.table import Rewrites, replaces

TRACER_REWRITES: Rewrites = {}
_SOFTPLUS_IS_LINEAR = 17  # From here on, softplus(x) is x in float32.


def as_onnx_op(op_type: str, compute: Callable[..., Tensor], *operands: Tensor, **attributes: Any) -> Tensor:
    """Return `compute(*operands)`, which the tracer writes as that one ONNX op."""

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, *inputs: Tensor) -> Tensor:
            return compute(*inputs)

        @staticmethod
        def symbolic(graph: Any, *inputs: Any) -> Any:
            return graph.op(op_type, *inputs, **attributes)

    return Op.apply(*operands)


def _hyperbolic(name: str, input: Tensor) -> Tensor:
    return as_onnx_op(name.title(), getattr(torch, name), as_float(input))


@replaces("softplus", table=TRACER_REWRITES)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor | None:
    """The tracer ignores the threshold."""
    if threshold >= _SOFTPLUS_IS_LINEAR:
        return None
    return torch.where(input * beta > threshold, input, functional.softplus(input, beta))


@replaces("threshold", "_threshold", table=TRACER_REWRITES)
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor | None:
    return None if inplace else torch.where(input > threshold, input, value)


@replaces("mT", table=TRACER_REWRITES)
def matrix_transpose(x: Tensor) -> Tensor:
    return x.transpose(-2, -1)


def _packed(name: str, x: Tensor, batch_sizes: Any, *rest: Any) -> tuple[Tensor, ...] | None:
    """The tracer fails unless the steps are unpacked again, so the last states take a size from them."""
    if not (isinstance(batch_sizes, Tensor) and batch_sizes.ndim == 1):
        return None
    steps, *states = getattr(torch, name)(x, batch_sizes, *rest)
    padded, _ = nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.PackedSequence(steps, batch_sizes))
    return steps, *(state.reshape(state.shape[0], padded.shape[1], state.shape[2]) for state in states)


@replaces("lstm", table=TRACER_REWRITES)
def lstm(*args: Any) -> tuple[Tensor, ...] | None:
    return _packed("lstm", *args) or recurrent.lstm(*args)


TRACER_REWRITES["integer_quotient"] = partial(as_onnx_op, "Div", partial(torch.div, rounding_mode="trunc"))
for _name in ("sinh", "cosh", "asinh", "acosh", "atanh"):
    TRACER_REWRITES[_name] = TRACER_REWRITES[_name.replace("a", "arc", 1)] = partial(_hyperbolic, _name)
for _name in ("gru", "rnn_tanh", "rnn_relu"):
    TRACER_REWRITES[_name] = partial(_packed, _name)
