"""An exporter would freeze or refuse these ways to pass a tensor's values on."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from export.capture.rewrites.table import replaces
from qship.loading.operands import tensors_in


@replaces("data")
def data(x: Tensor) -> Tensor | None:
    return None if isinstance(x, nn.Parameter) else x.detach()


@replaces("data=")
def assign_data(x: Tensor, value: Tensor) -> Tensor | None:
    fits = (x.shape, x.dtype) == (value.shape, value.dtype)
    return x.copy_(value) if fits and not isinstance(x, nn.Parameter) else None


@replaces("__deepcopy__")
def deep_copy(x: Tensor, memo: object) -> Tensor | None:
    return None if isinstance(x, nn.Parameter) else x.clone()


@replaces("tensor", "as_tensor")
def tensor(data: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor | None:
    if isinstance(data, Tensor) or not (kinds := [x.dtype for x in tensors_in(data)]):
        return None

    def stacked(item: Any) -> Tensor:
        if isinstance(item, list | tuple):
            parts = list(map(stacked, item))
            kind = functools.reduce(torch.promote_types, [part.dtype for part in parts], kinds[0])
            return torch.stack([part.to(dtype or kind) for part in parts])
        return item.reshape(()) if isinstance(item, Tensor) else torch.tensor(item)

    return stacked(data)


@replaces("new_tensor")
def new_tensor(like: Tensor, data: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor | None:
    return tensor(data, dtype or like.dtype)


@replaces("roll")
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor | None:
    """The tracer freezes a shift that is a tensor, and says nothing."""
    if not isinstance(shifts, Tensor):
        return None
    x, axis = (input.flatten(), 0) if dims is None else (input, dims if isinstance(dims, int) else dims[0])
    size = int(x.shape[axis])
    return x.index_select(axis, (torch.arange(size) - shifts.reshape(())) % size).reshape_as(input)
