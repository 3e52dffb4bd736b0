"""The torch function mode under which a network is captured."""

import inspect
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from export.capture.calls import is_in_place
from export.capture.rewrites.table import REWRITES, Rewrites
from qship.loading.operands import NUMPY_NAMES, name_of

# These share a name with a rewritten call, but take other arguments.
_NAMESAKES = (torch.nn.functional.unfold, torch.ops.aten.stft.default)


class Rewriting(TorchFunctionMode):
    """Replaces each call that has a rewrite. An exporter may add its own, and extend `call`."""

    def __init__(self, own: Rewrites | None = None) -> None:
        super().__init__()
        self._own = own or {}

    def __enter__(self) -> Self:
        REWRITES.maps.insert(0, self._own)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        del REWRITES.maps[0]
        super().__exit__(*error)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name == "__setitem__" and _ends_in_mask(index := args[1]):
            view = self.call("__getitem__", Tensor.__getitem__, (args[0], index[:-1]), {})
            args = view, index[-1], args[2]
        return self.call(name, func, args, kwargs or {})

    def call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        target, options = kwargs.get("out"), {key: value for key, value in kwargs.items() if key != "out"}
        if is_in_place(name) and args:
            name, target = name.replace("__i", "__") if name.endswith("__") else name[:-1], args[0]
        if name not in REWRITES or func in _NAMESAKES or (result := _rewritten(name, args, options)) is None:
            return func(*args, **kwargs)
        if target is None:
            return result
        return (target if target.numel() else target.resize_as_(result)).copy_(result)


def _rewritten(name: str, args: Any, options: dict[str, Any]) -> Any:
    rewrite = REWRITES[name]
    if options.keys() & NUMPY_NAMES.keys():
        known = inspect.signature(rewrite).parameters
        options = {
            NUMPY_NAMES[key] if NUMPY_NAMES.get(key) in known else key: value
            for key, value in options.items()
        }
    return rewrite(*args, **options)


def _ends_in_mask(index: Any) -> bool:
    """The exporters turn an index such as that of `planes[0, mask]` into computed indices."""
    if not isinstance(index, tuple) or len(index) < 2:
        return False
    return (
        all(isinstance(part, int) for part in index[:-1]) and getattr(index[-1], "dtype", None) is torch.bool
    )
