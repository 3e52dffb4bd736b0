"""The table of rewrites, by the name of the call.

A rewrite takes the arguments of the call that it replaces. If it returns None, the call runs unchanged.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Rewrites = MutableMapping[str, Callable[..., Any]]

REWRITES: ChainMap[str, Callable[..., Any]] = ChainMap()  # While an exporter runs, its own table comes first.


def replaces(*names: str, table: Rewrites = REWRITES) -> Callable[[F], F]:
    def register(rewrite: F) -> F:
        table.update(dict.fromkeys(names, rewrite))
        return rewrite

    return register


def sizes_of(x: Tensor) -> list[int]:
    """An exporter gives sizes as tensors or symbols. This fixes them as plain numbers."""
    return [int(size) for size in x.shape]


@contextmanager
def methods_replaced(name: str, replacements: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Give each layer its own replacement for the method of that name."""
    for layer, replacement in replacements.items():
        vars(layer)[name] = replacement
    try:
        yield
    finally:
        for layer in replacements:
            del vars(layer)[name]
