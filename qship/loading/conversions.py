"""`int`, `float` and `math` make a plain number of a size, which forgets that it varies."""

import builtins
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from torch import nn

# Each has the name of a builtin, or of a function in `math`.
Conversions = Mapping[str, Callable[[Any], Any]]
_MISSING = object()


class _NumberType(type):
    """Stands for `int` or `float`, in calls and in `isinstance`."""

    plain: type
    convert: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.convert(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.plain)


@contextmanager
def converting(
    network: nn.Module, applies: Callable[[Any], bool], conversions: Conversions
) -> Iterator[None]:
    """Within this, the conversions serve the values that `applies` accepts, in the files of the layers."""

    def stand_in(plain: Any, conversion: Callable[[Any], Any]) -> Any:
        def convert(*args: Any, **kwargs: Any) -> Any:
            return conversion(args[0]) if len(args) == 1 and applies(args[0]) else plain(*args, **kwargs)

        if not isinstance(plain, type):
            return convert
        members = {"plain": plain, "convert": convert, "dtype": np.dtype(plain)}
        return _NumberType(plain.__name__, (plain,), members)

    names = {kind.__module__ for layer in network.modules() for kind in type(layer).__mro__}
    own = [name for name in names if name.partition(".")[0] not in ("torch", "builtins", "qship", "export")]
    with ExitStack() as undo:
        for name, conversion in conversions.items():
            if hasattr(math, name):
                undo.enter_context(replaced(math, name, stand_in(getattr(math, name), conversion)))
                continue
            function = stand_in(getattr(builtins, name), conversion)
            for module in filter(None, map(sys.modules.get, own)):
                if name not in vars(module):
                    undo.enter_context(replaced(module, name, function))
        yield


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = vars(owner).get(name, _MISSING)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, before)
