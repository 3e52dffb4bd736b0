"""The mode under which a network is captured. It puts plain forms in place of the calls that need them."""

import sys
from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from export.capture.aliases import CARRIED_WRITES, is_basic
from export.capture.calls import READS, Place, is_in_place, name_of
from export.capture.findings import Pinned
from export.capture.forms import FORMS
from qship.loading.operands import tensors_in

_SIZES = ("size", "shape", "numel")
# They have the name of a form, and other arguments.
_NAMESAKES = (torch.nn.functional.unfold, torch.ops.aten.stft.default)


class PlainForms(TorchFunctionMode):
    def __init__(self, pinned: Pinned, carry_writes: bool) -> None:
        """The tracer reads values by itself. Only dynamo needs them `pinned`."""
        super().__init__()
        self._pinned = {place: deque(values) for place, values in pinned.items()}
        self._carry_writes = carry_writes
        self._views: dict[int, tuple[Tensor, Tensor, Any]] = {}  # Each with its parent and its index there.
        self._sizes: dict[int, Tensor] = {}  # The tracer makes tensors of them, and needs no help with those.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if name in READS and self._pinned:
            place = Place.of(sys._getframe())
            if values := self._pinned.get(place.site):
                values.rotate(-1)  # An exporter may run the network again.
                return values[-1]
        operands = list(tensors_in((args, kwargs)))
        if name in _SIZES or (operands and all(id(x) in self._sizes for x in operands)):
            result = func(*args, **kwargs)
            self._sizes.update({id(x): x for x in tensors_in(result) if x.ndim == 0})
            return result
        if (result := _in_plain_form(name, func, args, kwargs)) is not None:
            return result
        if name == "__setitem__" and _ends_in_mask(args[1]):
            view = self.__torch_function__(Tensor.__getitem__, types, (args[0], args[1][:-1]))
            return self._write(func, (view, args[1][-1], args[2]), {})
        if name in CARRIED_WRITES:
            return self._write(func, args, kwargs)
        result = func(*args, **kwargs)
        if name == "__getitem__" and is_basic(args[1]) and self._carry_writes:
            self._views[id(result)] = result, *args
        return result

    def _write(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The tracer loses a write to a view, as in `planes[:, 0][mask] = 1`. So write to its parent."""
        target = args[0]
        if id(target) not in self._views:
            return func(*args, **kwargs)
        _, parent, index = self._views[id(target)]
        changed = parent[index].clone()
        func(changed, *args[1:], **kwargs)
        self._write(Tensor.__setitem__, (parent, index, changed), {})
        return changed


def _in_plain_form(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    target, kwargs = kwargs.get("out"), {key: value for key, value in kwargs.items() if key != "out"}
    if is_in_place(name) and args:
        name, target = name.replace("__i", "__") if name.endswith("__") else name[:-1], args[0]
    if name not in FORMS or func in _NAMESAKES or (result := FORMS[name](*args, **kwargs)) is None:
        return None
    return (
        result if target is None else (target if target.numel() else target.resize_as_(result)).copy_(result)
    )


def _ends_in_mask(index: Any) -> bool:
    """As in `planes[0, mask]`, which exporters turn into computed indices."""
    if (
        not isinstance(index, tuple)
        or len(index) < 2
        or not all(isinstance(part, int) for part in index[:-1])
    ):
        return False
    return isinstance(index[-1], Tensor) and index[-1].dtype == torch.bool
