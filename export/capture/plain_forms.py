"""Plainer forms of the calls that PyTorch's exporters refuse or get wrong, used while capturing."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ADAPTIVE_POOLS = {
    f"adaptive_{kind}_pool{rank}d": (reduce, rank)
    for kind, reduce in (("avg", torch.mean), ("max", torch.amax))
    for rank in (1, 2, 3)
}
_READS = ("__bool__", "__float__", "item", "tolist", "numpy")
_WRITES = ("__setitem__", "masked_fill_", "fill_", "zero_", "copy_")


class PlainForms(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.frozen_at: list[
            str
        ] = []  # Lines that take a tensor's value into Python, which tracing cannot follow.
        self._views: dict[int, tuple[Tensor, Tensor, Any]] = {}  # Each with its parent and its index there.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _READS and "torch" not in Path((caller := sys._getframe(1)).f_code.co_filename).parts:
            self.frozen_at.append(f"{caller.f_code.co_filename}, line {caller.f_lineno}")
        if name in _ADAPTIVE_POOLS and len(args) == 2 and not kwargs.get("return_indices"):
            return _adaptive_pool(func, args[0], args[1], *_ADAPTIVE_POOLS[name])
        if name in ("conv1d", "conv2d") and len(args) == 7 and args[4] == "same":
            return _same_conv(func, *args)
        if name == "avg_pool2d" and (divisor := args[6] if len(args) > 6 else kwargs.get("divisor_override")):
            return _divided_pool(divisor, *args[:5], **kwargs)
        if name in ("threshold", "_threshold") and len(args) == 3 and not kwargs.get("inplace"):
            return torch.where(args[0] > args[1], args[0], args[2])
        if name == "__setitem__" and _ends_in_mask(args[1]):
            view = self.__torch_function__(Tensor.__getitem__, types, (args[0], args[1][:-1]))
            return self._write(func, (view, args[1][-1], args[2]), {})
        if name in _WRITES:
            return self._write(func, args, kwargs)
        result = func(*args, **kwargs)
        if name == "__getitem__" and _is_basic(args[1]):
            self._views[id(result)] = result, *args
        return result

    def _write(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The tracer loses a write to a view, as in `planes[:, 0][mask] = 1`. So write to its parent too."""
        target = args[0]
        if id(target) not in self._views:
            return func(*args, **kwargs)
        _, parent, index = self._views[id(target)]
        changed = parent[index].clone()
        func(changed, *args[1:], **kwargs)
        self._write(Tensor.__setitem__, (parent, index, changed), {})
        return changed


def _is_basic(index: Any) -> bool:
    """Such an index gives a view. Tensors and lists give a copy."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(part is None or part is ... or isinstance(part, int | slice) for part in parts)


def _ends_in_mask(index: Any) -> bool:
    """As in `planes[0, mask]`, which exporters turn into computed indices."""
    if (
        not isinstance(index, tuple)
        or len(index) < 2
        or not all(isinstance(part, int) for part in index[:-1])
    ):
        return False
    return isinstance(index[-1], Tensor) and index[-1].dtype == torch.bool


def _adaptive_pool(original: Any, x: Tensor, wanted: Any, reduce: Any, rank: int) -> Tensor:
    """The tracer takes only sizes that divide. Any window is a box, so it can go one axis at a time."""
    old = [int(size) for size in x.shape[-rank:]]
    new = [
        int(size or whole)
        for size, whole in zip(
            wanted if isinstance(wanted, tuple | list) else [wanted] * rank, old, strict=True
        )
    ]
    if new == [1] * rank:
        return reduce(x, tuple(range(-rank, 0)), keepdim=True)
    if not any(whole % size for size, whole in zip(new, old, strict=True)):
        pool = getattr(functional, original.__name__.removeprefix("adaptive_"))
        return pool(x, [whole // size for size, whole in zip(new, old, strict=True)])
    for axis, size, whole in zip(range(x.ndim - rank, x.ndim), new, old, strict=True):
        if size != whole:
            spans = [slice(cell * whole // size, -(-(cell + 1) * whole // size)) for cell in range(size)]
            x = torch.cat(
                [reduce(x[(slice(None),) * axis + (span,)], axis, keepdim=True) for span in spans], axis
            )
    return x


def _divided_pool(
    divisor: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    **_: Any,
) -> Tensor:
    """Both exporters ignore divisor_override. A window's mean times its number of cells is its sum."""
    sides = [kernel_size] if isinstance(kernel_size, int) else kernel_size
    if ceil_mode:
        raise ValueError("divisor_override cannot be exported together with ceil_mode")
    return functional.avg_pool2d(x, kernel_size, stride, padding) * (sides[0] * sides[-1] / divisor)


def _same_conv(
    conv: Any, x: Tensor, weight: Tensor, bias: Any, stride: Any, _: str, dilation: Any, groups: int
) -> Tensor:
    """onnxruntime refuses `same` padding with dilation."""
    gaps = dilation if isinstance(dilation, tuple | list) else [dilation] * (weight.ndim - 2)
    if max(gaps) == 1:
        return conv(x, weight, bias, stride, "same", dilation, groups)
    totals = [gap * (int(size) - 1) for gap, size in zip(gaps, weight.shape[2:], strict=True)]
    pads = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
    return conv(functional.pad(x, pads), weight, bias, stride, 0, dilation, groups)
