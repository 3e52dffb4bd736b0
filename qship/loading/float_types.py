"""A file computes in float32, but a network may keep or return floats of another type."""

import contextlib
import copy
import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from qship.loading.outputs import named_outputs


def other_float_types(module: nn.Module) -> list[torch.dtype]:
    """Return the types of its weights and buffers other than float32, widest first."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    kinds = {x.dtype for x in tensors if x.is_floating_point()} - {torch.float32}
    return sorted(kinds, key=lambda kind: (-kind.itemsize, str(kind)))


def note_as_stored(module: nn.Module) -> None:
    """A checkpoint holds half precision to be small, as Ultralytics' do, and is widened before it is run."""
    vars(module)["qship_was_stored"] = True


def input_float_types(module: nn.Module) -> list[torch.dtype]:
    """Return the types in which its user may feed it, likeliest first."""
    was_stored = any("qship_was_stored" in vars(layer) for layer in module.modules())
    return [torch.float32, *(x for x in other_float_types(module) if x == torch.float64 or not was_stored)]


def taking_float32(module: nn.Module) -> nn.Module:
    """An ordinary network is returned as it is."""
    if not (kinds := other_float_types(module)):
        return module
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        return copy.deepcopy(module).float()  # Its ops cannot be intercepted.
    return Float32Wrapper(module, torch.promote_types(kinds[0], torch.float32))


class Float32Wrapper(nn.Module):
    """Takes and gives float32. Its weights are cast where they are used, so they keep all their digits.

    With `working`, every op runs in that type, or in float32 while it is exported.
    """

    def __init__(self, network: nn.Module, working: torch.dtype | None) -> None:
        super().__init__()
        self.qship_inner, self.working, self.training = network, working, False

    def forward(self, *inputs: Any) -> dict[str, Tensor]:
        is_wide = any(getattr(x, "dtype", None) == torch.float64 for x in inputs)
        io_type = torch.float64 if is_wide else torch.float32
        is_exported = torch.jit.is_tracing() or torch.compiler.is_exporting()
        working = io_type if is_wide or is_exported else self.working
        with _Casting(working) if self.working and working else contextlib.nullcontext():
            outputs = named_outputs(self.qship_inner(*inputs))
        return {name: cast_floats(value, io_type) for name, value in outputs.items()}


def cast_floats(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        return value.to(dtype) if value.is_floating_point() and value.dtype != dtype else value
    if isinstance(value, torch.dtype):
        return dtype if value.is_floating_point else value
    if type(value) in (list, tuple):
        return type(value)(cast_floats(item, dtype) for item in value)
    return value


class AutocastFinder(TorchFunctionMode):
    found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found |= torch.is_autocast_enabled("cpu")
        return func(*args, **(kwargs or {}))


class _Casting(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_autocast_enabled("cpu"):  # It is a way to save time, and a file has no bfloat16.
            with torch.autocast("cpu", enabled=False):
                return self.__torch_function__(func, types, args, kwargs)
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("double", "half", "bfloat16"):
            return args[0].to(self._dtype)
        if name in ("__get__", "__set__", "size", "dim", "numel"):
            result = func(*args, **kwargs)
            return cast_floats(result, self._dtype) if isinstance(result, torch.dtype) else result
        # What is written in place must not be a copy.
        kept = int(name == "__setitem__" or (name.endswith("_") and not name.endswith("__")))
        options = {key: x if key == "out" else cast_floats(x, self._dtype) for key, x in kwargs.items()}
        return func(*args[:kept], *cast_floats(tuple(args[kept:]), self._dtype), **options)
