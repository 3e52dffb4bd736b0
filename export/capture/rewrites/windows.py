"""These rewrite pools, convolutions and sliding windows."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import REWRITES, replaces, sizes_of


def _adaptive_pool(
    kind: str, rank: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Tensor | None:
    """The tracer takes only sizes that divide. Any window is a box, so it can go one axis at a time."""
    if return_indices:
        return None
    x, reduce = input, torch.mean if kind == "avg" else torch.amax
    old = [int(size) for size in x.shape[-rank:]]
    wanted = output_size if isinstance(output_size, tuple | list) else [output_size] * rank
    new = [int(size or whole) for size, whole in zip(wanted, old, strict=True)]
    if new == [1] * rank:
        return reduce(x, tuple(range(-rank, 0)), keepdim=True)
    if not any(whole % size for size, whole in zip(new, old, strict=True)):
        pool = getattr(functional, f"{kind}_pool{rank}d")
        return pool(x, [whole // size for size, whole in zip(new, old, strict=True)])
    for axis, size, whole in zip(range(x.ndim - rank, x.ndim), new, old, strict=True):
        if size != whole:
            spans = [slice(cell * whole // size, -(-(cell + 1) * whole // size)) for cell in range(size)]
            x = torch.cat(
                [reduce(x[(slice(None),) * axis + (span,)], axis, keepdim=True) for span in spans], axis
            )
    return x


def _divided_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor | None:
    """Both exporters ignore divisor_override. A window's mean times its number of cells is its sum."""
    if not divisor_override:
        return None
    if ceil_mode:
        raise ValueError("divisor_override cannot be exported together with ceil_mode")
    sides = [kernel_size] if isinstance(kernel_size, int) else kernel_size
    cells = sides[0] ** rank if len(sides) == 1 else math.prod(sides)
    return getattr(functional, f"avg_pool{rank}d")(input, kernel_size, stride, padding) * (
        cells / divisor_override
    )


def _same_conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    """onnxruntime refuses `same` padding with dilation."""
    gaps = dilation if isinstance(dilation, tuple | list) else [dilation] * rank
    if not (isinstance(padding, str) and padding == "same" and max(gaps) > 1):
        return None
    totals = [gap * (int(size) - 1) for gap, size in zip(gaps, weight.shape[2:], strict=True)]
    pads = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
    conv = getattr(functional, f"conv{rank}d")
    return conv(functional.pad(input, pads), weight, bias, stride, 0, dilation, groups)


for _rank in (1, 2, 3):
    REWRITES[f"conv{_rank}d"] = partial(_same_conv, _rank)
    REWRITES[f"avg_pool{_rank}d"] = partial(_divided_pool, _rank)
    for _kind in ("avg", "max"):
        REWRITES[f"adaptive_{_kind}_pool{_rank}d"] = partial(_adaptive_pool, _kind, _rank)


@replaces("affine_grid")
def affine_grid(theta: Tensor, size: Any, align_corners: bool | None = None) -> Tensor | None:
    """Opsets before 20 lack it. It is a constant table of pixel centres, times theta."""
    if len(size) != 4:
        return None
    height, width = int(size[2]), int(size[3])
    ys, xs = (
        np.linspace(-1, 1, n) * (n > 1) * (1 if align_corners else (n - 1) / n) for n in (height, width)
    )
    cells = np.stack([*np.meshgrid(xs, ys), np.ones((height, width))], -1).reshape(-1, 3)
    return (torch.from_numpy(cells.astype(np.float32)) @ theta.transpose(1, 2)).reshape(-1, height, width, 2)


@replaces("unfold")
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """One Gather does it, where an exporter would write a Slice for every window."""
    axis, size, step = dimension % x.ndim, int(size), int(step)
    cells = np.arange(0, sizes_of(x)[axis] - size + 1, step)[:, None] + np.arange(size)
    windows = x[(slice(None),) * axis + (torch.from_numpy(cells),)]
    if axis == x.ndim - 1:
        return windows
    return windows.permute(*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1)
