"""The table of forms. Each takes the arguments of the call that it replaces. None leaves the call be."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])

FORMS: dict[str, Callable[..., Any]] = {}


def replaces(*names: str) -> Callable[[F], F]:
    def register(form: F) -> F:
        FORMS.update(dict.fromkeys(names, form))
        return form

    return register


def sizes_of(x: Tensor) -> list[int]:
    """While tracing, sizes are tensors."""
    return [int(size) for size in x.shape]


def as_onnx_op(op_type: str, compute: Callable[..., Tensor], *operands: Tensor, **attributes: Any) -> Tensor:
    """`compute(*operands)`, which the tracer writes as that one ONNX op."""

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, *inputs: Tensor) -> Tensor:
            return compute(*inputs)

        @staticmethod
        def symbolic(graph: Any, *inputs: Any) -> Any:
            return graph.op(op_type, *inputs, **attributes)

    return Op.apply(*operands)
