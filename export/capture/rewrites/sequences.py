"""ONNX has no ops for order statistics, most running totals or embedding bags."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import REWRITES, replaces, sizes_of


@replaces("kthvalue")
def kth_value(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    values, places = (each.narrow(dim, k - 1, 1) for each in input.topk(k, dim, largest=False))
    return torch.return_types.kthvalue(
        (values, places) if keepdim else (values.squeeze(dim), places.squeeze(dim))
    )


@replaces("median")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Of two values in the middle, torch takes the lower."""
    if dim is None:
        return median(input.flatten(), 0).values
    return torch.return_types.median(kth_value(input, (sizes_of(input)[dim] + 1) // 2, dim, keepdim))


def _scan(parts: list[Tensor], dim: int, combine: Callable[..., list[Tensor]]) -> list[Tensor]:
    """Each round combines every element with an earlier one, and so doubles how far back it has seen."""
    size, reach = sizes_of(parts[0])[dim], 1
    while reach < size:
        earlier, later = ([x.narrow(dim, start, size - reach) for x in parts] for start in (0, reach))
        joined = combine(*earlier, *later)
        parts = [torch.cat([x.narrow(dim, 0, reach), y], dim) for x, y in zip(parts, joined, strict=True)]
        reach *= 2
    return parts


@replaces("cumprod")
def running_product(input: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    x = input.to(dtype or (input.dtype if input.is_floating_point() else torch.int64))
    return _scan([x], dim, lambda a, b: [a * b])[0]


@replaces("logcumsumexp")
def running_log_sum(input: Tensor, dim: int) -> Tensor:
    return _scan([input], dim, lambda a, b: [REWRITES["logaddexp"](a, b)])[0]


def _running_extreme(name: str, input: Tensor, dim: int) -> Any:
    """The last among equals gives the index."""

    def combine(earlier: Tensor, place: Tensor, later: Tensor, later_place: Tensor) -> list[Tensor]:
        stays = earlier > later if name == "cummax" else earlier < later
        return [torch.where(stays, earlier, later), torch.where(stays, place, later_place)]

    shape = [size if axis == dim % input.ndim else 1 for axis, size in enumerate(sizes_of(input))]
    places = torch.arange(shape[dim]).reshape(shape).expand_as(input)
    return getattr(torch.return_types, name)(_scan([input, places], dim, combine))


for _name in ("cummax", "cummin"):
    REWRITES[_name] = partial(_running_extreme, _name)


@replaces("embedding")
def embedding(input: Tensor, weight: Any, *others: Any, **options: Any) -> Tensor | None:
    """With `max_norm`, torch shrinks the rows in the table itself as it looks them up."""
    if options.get("max_norm") is None:
        return None
    return _shrunk(functional.embedding(input, weight), options["max_norm"], options["norm_type"])


def _shrunk(rows: Tensor, max_norm: float, norm_type: float) -> Tensor:
    norms = torch.linalg.vector_norm(rows, norm_type, dim=-1, keepdim=True)
    return rows * (max_norm / (norms + 1e-7)).clamp(max=1)


@replaces("embedding_bag")
def embedding_bag(input: Tensor, weight: Tensor, *others: Any, **options: Any) -> Tensor | None:
    """The exporters write a loop, which bags of one length do not need."""
    if others or input.ndim != 2:
        return None
    rows, mode, padding = functional.embedding(input, weight), options["mode"], options.get("padding_idx")
    if options.get("max_norm") is not None:
        rows = _shrunk(rows, options["max_norm"], options["norm_type"])
    if (shares := options.get("per_sample_weights")) is not None:
        rows = rows * shares[..., None]
    if padding is None:
        return getattr(rows, "amax" if mode == "max" else mode)(1)
    present = (input != padding % sizes_of(weight)[0])[..., None]
    count = present.to(rows.dtype).sum(1)
    if mode == "max":
        return torch.where(count > 0, rows.masked_fill(~present, -torch.inf).amax(1), 0.0)
    total = rows.masked_fill(~present, 0).sum(1)
    return total / count.clamp(min=1) if mode == "mean" else total
