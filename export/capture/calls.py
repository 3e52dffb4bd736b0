"""What a call to a torch function reads and writes, and where in the source it stands."""

import linecache
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Self

import torch
from torch import Tensor

from export.capture.findings import Site
from qship.loading.operands import tensors_in
from qship.loading.tracebacks import is_library

BRANCHES = ("__bool__", "__contains__", "is_nonzero", "equal", "allclose")
READS = (
    *BRANCHES,
    "item",
    "tolist",
    "numpy",
    "__array__",
    "__int__",
    "__index__",
    "__float__",
    "__complex__",
    "__format__",
)
SIZE_READS = ("__len__", "unbind", "size", "shape", "numel", "nelement")
SIZED_BY_VALUES = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount")

_OPERATORS = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_AUGMENTED = {f"__i{op}__" for op in (*_OPERATORS, "lshift", "rshift")}
_NO_WRITES = ("requires_grad_", "detach_", "share_memory_")
_TORCH = str(Path(torch.__file__).parent) + os.sep
_PLUMBING = (f"{_TORCH}overrides.py", f"{_TORCH}_", str(Path(__file__).parent) + os.sep)


@dataclass(frozen=True)
class Place:
    site: Site
    line: int
    shown: str  # The user's own line that led there, if there is one.
    constants: tuple[float, ...] = field(compare=False)  # The numbers written in that function.

    @classmethod
    def of(cls, frame: FrameType) -> Self:
        while frame.f_back and frame.f_code.co_filename.startswith(_PLUMBING):
            frame = frame.f_back
        theirs: FrameType | None = frame
        while theirs and is_library(theirs.f_code.co_filename):
            # Beyond our own frames lies the program that asked for the export.
            theirs = None if theirs.f_code.co_name == "watch" else theirs.f_back
        file, line = (theirs or frame).f_code.co_filename, (theirs or frame).f_lineno
        shown = f"{file}, line {line}: {linecache.getline(file, line).strip()}".removesuffix(": ")
        numbers = tuple(x for x in frame.f_code.co_consts if type(x) in (int, float))
        return cls((frame.f_code.co_filename, frame.f_lasti), frame.f_lineno, shown, numbers)


def name_of(func: Any) -> str:
    """The same for a function, a method and an ATen overload. A property has its own name."""
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(func.__self__, "__name__", "") + "=" * (name == "__set__")
    return name.split(".")[0]


def is_in_place(name: str) -> bool:
    return name in _AUGMENTED or (name.endswith("_") and not name.endswith("__") and name not in _NO_WRITES)


def written_by(name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    if is_in_place(name) or name in ("__setitem__", "data=") or kwargs.get("inplace"):
        return list(tensors_in(args[:1] or list(kwargs.values())[:1]))
    return list(tensors_in(kwargs.get("out")))


def sizes_by_value(name: str, args: Any, kwargs: dict[str, Any], varies: Callable[[Tensor], bool]) -> bool:
    """Whether the shape of the result depends on the values of a tensor that varies."""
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
