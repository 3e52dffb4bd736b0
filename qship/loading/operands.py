"""These helpers take apart a call that a torch function mode has intercepted."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

# torch's own functions take NumPy's names for their arguments too.
NUMPY_NAMES = {
    "axis": "dim",
    "keepdims": "keepdim",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop, value.step))
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def name_of(func: Any) -> str:
    """A function, a method and an ATen overload share one name. Setting a property adds `=` to its name."""
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        name = getattr(func.__self__, "__name__", "") + ("=" if name == "__set__" else "")
    return name.split(".")[0]
