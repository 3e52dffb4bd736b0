"""This finds the in-place writes that the tracer loses.

The tracer follows tensor objects and not memory, so a write through one tensor is unknown to any other
that was made before and shares those elements.
"""

import sys
from collections.abc import Container
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from export.capture.calls import Place

CARRIED_WRITES = ("__setitem__", "masked_fill_", "fill_", "zero_", "copy_")  # `tracing.py` mends these.

_Layout = tuple[tuple[int, ...], tuple[int, ...], int]  # It holds sizes, strides and an offset.


@dataclass(frozen=True)
class _Write:
    layout: _Layout
    place: Place
    writer: int


class Aliases:
    def __init__(self) -> None:
        self.lost: Place | None = None  # This is the first write that a later read missed.
        self._writes: WeakKeyDictionary[Any, list[_Write]] = WeakKeyDictionary()  # A key is a storage.
        self._seen = WeakIdKeyDictionary()  # It counts the writes that each tensor has seen.
        self._parents = WeakIdKeyDictionary()

    def follow(
        self, name: str, args: Any, operands: list[Tensor], targets: list[Tensor], results: list[Tensor]
    ) -> None:
        if name == "__setitem__" and self._is_written_back(*args):
            self._writes_to(args[0]).pop()
        if name in CARRIED_WRITES and targets and targets[0] in self._parents:
            ancestors = [self._parents[targets[0]]]
            while ancestors[-1] in self._parents:
                ancestors.append(self._parents[ancestors[-1]])
            self.read(ancestors + operands[1:])
            self._write(targets[0], known_to=ancestors[-1])
            return
        self.read(operands)
        for target in targets:
            self._write(target, known_to=target)
        for result in results:
            self._seen[result] = len(self._writes_to(result))
        if name == "__getitem__" and is_basic(args[1]) and results[0] is not args[0]:
            self._parents[results[0]] = args[0]

    def read(self, tensors: list[Tensor]) -> None:
        if self.lost or not self._writes:
            return
        for tensor in tensors:
            writes = self._writes_to(tensor)
            for write in writes[self._seen.get(tensor, 0) :]:
                if _overlap(write.layout, _layout(tensor)):
                    self.lost = self.lost or write.place
            self._seen[tensor] = len(writes)

    def _write(self, target: Tensor, known_to: Tensor) -> None:
        if target.layout == torch.strided:
            writes = self._writes.setdefault(target.untyped_storage(), [])
            writes.append(_Write(_layout(target), Place.of(sys._getframe()), id(target)))
            self._seen[known_to] = len(writes)

    def _writes_to(self, tensor: Tensor) -> list[_Write]:
        return self._writes.get(tensor.untyped_storage(), []) if tensor.layout == torch.strided else []

    def _is_written_back(self, target: Tensor, index: Any, value: object) -> bool:
        """`x[i] += 1` changes a view and then assigns it, and the tracer sees the assignment."""
        writes = self._writes_to(target)
        return bool(
            writes
            and writes[-1].writer == id(value)
            and is_basic(index)
            and writes[-1].layout == _layout(target[index])
        )


def is_basic(index: Any, sizes: Container[object] = ()) -> bool:
    """A basic index gives a view. Lists and tensors give a copy, except the tracer's `sizes`."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(
        part is None or part is ... or isinstance(part, int | slice) or part in sizes for part in parts
    )


def _layout(tensor: Tensor) -> _Layout:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def _overlap(a: _Layout, b: _Layout) -> bool:
    if 0 in (*a[0], *b[0]):
        return False
    end = max(
        offset + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))
        for sizes, strides, offset in (a, b)
    )
    marks = torch.zeros(end + 1, dtype=torch.bool)
    marks.as_strided(*a).fill_(True)
    return bool(marks.as_strided(*b).any())
