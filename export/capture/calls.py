"""These tell what a call to torch reads and writes, and where in the source it stands."""

import functools
import itertools
import linecache
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self

import torch
from torch import Tensor

from export.capture.findings import Site
from qship.loading import float_types, plain_cond
from qship.loading.operands import tensors_in
from qship.loading.thresholds import numbers_in_reach
from qship.loading.tracebacks import is_library

BRANCHES = ("__bool__", "__contains__", "is_nonzero", "equal", "allclose")
_NUMBER_READS = ("item", "__int__", "__index__", "__float__", "__complex__", "__format__")
READS = (*BRANCHES, *_NUMBER_READS, "tolist", "numpy", "__array__")
SIZE_READS = ("__len__", "unbind", "size", "shape", "numel", "nelement")
SIZED_BY_VALUES = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount")

_OPERATORS = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_AUGMENTED = {f"__i{op}__" for op in (*_OPERATORS, "lshift", "rshift")}
_NO_WRITES = ("requires_grad_", "detach_", "share_memory_")
_TORCH = str(Path(torch.__file__).parent) + os.sep
_PLUMBING = (
    f"{_TORCH}overrides.py",
    f"{_TORCH}_",
    str(Path(__file__).parent) + os.sep,
    float_types.__file__,
    plain_cond.__file__,
)


@dataclass(frozen=True)
class Place:
    site: Site
    shown: str  # This quotes the line, and the user's own line that led there.
    callers: tuple[Site, ...]  # A helper may serve a check in one place and a real branch in another.
    constants: tuple[float, ...] = field(compare=False)  # Those functions name these numbers.

    @classmethod
    def of(cls, frame: FrameType) -> Self:
        while frame.f_back and frame.f_code.co_filename.startswith(_PLUMBING):
            frame = frame.f_back
        # Beyond our own frames lies the program that asked for the export.
        outer = (each for each, _ in traceback.walk_stack(frame))
        stack = list(itertools.takewhile(lambda each: each.f_code.co_name != "watch", outer)) or [frame]
        theirs = next((each for each in stack if not is_library(each.f_code.co_filename)), frame)
        shown = _line(frame) if theirs is frame else f"{_line(frame)}\n  called from {_line(theirs)}"
        sites = [(each.f_code.co_filename, _position(each.f_code, each.f_lasti)) for each in stack]
        # A helper may return the number to a caller that compares it.
        near = [each for each in stack[:2] if not each.f_code.co_filename.startswith(_TORCH)]
        numbers = dict.fromkeys(number for each in near for number in numbers_in_reach(each))
        return cls(sites[0], shown, tuple(sites[1:]), tuple(numbers))


@functools.lru_cache(4096)
def _position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    """The offset itself moves once Python has specialised a call."""
    return next(itertools.islice(code.co_positions(), offset // 2, None))


def _line(frame: FrameType) -> str:
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"{file}, line {line}: {linecache.getline(file, line).strip()}".removesuffix(": ")


def storage_of(tensor: Tensor) -> Any:
    return tensor.untyped_storage() if tensor.layout == torch.strided else torch.layout


def is_in_place(name: str) -> bool:
    return name in _AUGMENTED or (name.endswith("_") and not name.endswith("__") and name not in _NO_WRITES)


def written_by(name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    if is_in_place(name) or name in ("__setitem__", "data=") or kwargs.get("inplace"):
        return list(tensors_in(args[:1] or list(kwargs.values())[:1]))
    return list(tensors_in(kwargs.get("out")))


def sizes_by_value(name: str, args: Any, kwargs: dict[str, Any], varies: Callable[[Tensor], bool]) -> bool:
    """Tell whether the shape of the result depends on the values of a tensor that varies."""
    if name == "__getitem__":
        parts = args[1] if isinstance(args[1], tuple) else args[1:]
        sizing = [x for x in parts if isinstance(x, slice) or getattr(x, "dtype", None) == torch.bool]
    elif (
        name in SIZED_BY_VALUES
        or name == "arange"
        or (name in ("where", "one_hot") and len(args) + len(kwargs) == 1)
    ):
        sizing = args
    else:
        return False
    return any(map(varies, tensors_in(sizing)))


def as_scalar(x: Tensor) -> Tensor:
    """This stands in for `x.item()`, and can be traced."""
    return x.reshape(()).clone()
