"""Where sizes vary, these replace the calls that would hold a size as a plain number.

Nothing tells which sizes inside the network vary, so each rewrite is right for any.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import REWRITES, Rewrites, replaces

VARYING_REWRITES: Rewrites = {}
_MOST_CELLS = 32  # Along one axis of an adaptive pool. Each takes a slice and a reduction.


def _for_each_axis(value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * rank if len(values) == 1 else values


def _is_size(value: Any) -> bool:
    """The tracer gives a size as a tensor, and dynamo as a symbol."""
    return isinstance(value, Tensor | torch.SymInt)


def _adaptive_pool(
    kind: str, rank: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Tensor | None:
    counts, fixed = _for_each_axis(output_size, rank), REWRITES.maps[-1][f"adaptive_{kind}_pool{rank}d"]
    x, reduce = input, torch.mean if kind == "avg" else torch.amax
    if return_indices or all(isinstance(count, int) and count == 1 for count in counts):
        return fixed(input, output_size, return_indices)
    for axis, count in enumerate(counts, x.ndim - rank):
        whole = x.shape[axis]
        if count is None or (_is_size(count) and count == whole):
            continue
        if (count := int(count)) > _MOST_CELLS:
            return fixed(input, output_size)
        spans = [slice(at * whole // count, ((at + 1) * whole + count - 1) // count) for at in range(count)]
        x = torch.cat(
            [reduce(x[(slice(None),) * axis + (span,)], axis, keepdim=True) for span in spans], axis
        )
    return x


def _pool(kind: str, rank: int, input: Tensor, kernel_size: Any, *others: Any, **options: Any) -> Any:
    """A window as long as its axis, as in `max_pool1d(x, x.size(2))`, is a reduction."""
    name = f"{kind}_pool{rank}d"
    given = dict(zip(("stride", "padding"), others, strict=False)) | options
    windows = _for_each_axis(kernel_size, rank)
    whole = [at for at, size in enumerate(windows) if _is_size(size) and size == input.shape[at - rank]]
    is_plain = not any(_for_each_axis(given.get("padding", 0), rank)) and not options.get("return_indices")
    if not whole or not is_plain or options.get("divisor_override"):
        fixed = REWRITES.maps[-1].get(name)
        return fixed(input, kernel_size, *others, **options) if fixed else None
    x = (torch.mean if kind == "avg" else torch.amax)(input, [at - rank for at in whole], keepdim=True)
    if len(whole) == rank:
        return x
    strides = _for_each_axis(given.get("stride") or windows, rank)
    windows, strides = ([1 if at in whole else n for at, n in enumerate(each)] for each in (windows, strides))
    options.pop("stride", None)
    return getattr(functional, name)(x, windows, strides, *others[1:], **options)


for _rank in (1, 2, 3):
    for _kind in ("avg", "max"):
        VARYING_REWRITES[f"adaptive_{_kind}_pool{_rank}d"] = partial(_adaptive_pool, _kind, _rank)
        VARYING_REWRITES[f"{_kind}_pool{_rank}d"] = partial(_pool, _kind, _rank)


@replaces("unfold", table=VARYING_REWRITES)
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    axis = dimension % x.ndim
    starts = torch.arange((x.shape[axis] - size) // step + 1) * step
    windows = x[(slice(None),) * axis + (starts[:, None] + torch.arange(size),)]
    return windows.movedim(axis + 1, -1)
