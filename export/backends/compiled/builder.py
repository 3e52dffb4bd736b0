"""The state of one compilation, and the table of what compiles each op."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from export.backends.compiled.machine import Machine
from export.backends.compiled.moves import can_reshape, reshaped, sliced, transposed
from export.backends.compiled.program import Block, Loop, Reduction, Step, separate
from export.backends.compiled.tables import looking_up
from export.backends.compiled.values import (
    Buffer,
    Expression,
    Value,
    View,
    allocate,
    broadcast,
    number,
    require,
    stored,
    views,
)
from export.ir.graph import Graph, Op, Tensor
from export.ir.sizes import largest, varies

_LARGEST_EXPRESSION = 24  # A fused loop has at most this many operands.

Rule = Callable[["Builder", Op], Value | Sequence[Value] | None]
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}
# For ops on quantised tensors. One that has no rule here, or whose rule gives None, is computed in float.
QUANTISED_RULES: dict[str, Rule] = {}


def compiles(codes: str, *tables: dict[str, Rule]) -> Callable[[R], R]:
    def register(rule: R) -> R:
        for table in tables or (RULES,):
            table.update(dict.fromkeys(codes.split(), rule))
        return rule

    return register


class Builder:
    def __init__(self, graph: Graph, machine: Machine, borrows_weights: bool) -> None:
        """Borrowed weights lie in another file, so they can be rearranged only on loading."""
        self.machine, self.borrows_weights = machine, borrows_weights
        self.steps: list[Step] = []
        self.producers, self.readers = graph.producers(), graph.readers()
        self._values: dict[Tensor, Value] = {}
        self._made: dict[Hashable, View] = {}

    def read(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            self._values[tensor] = self.sizes(tensor.sizes, tensor) if tensor.sizes else stored(tensor.values)
        return self._values[tensor]

    def sizes(self, sizes: Sequence[int], tensor: Tensor) -> Value:
        """Gives them as the values of that tensor."""
        if not varies(sizes):
            return stored(sizes, tensor.dtype)
        if len(sizes) == 1:
            return reshaped(number(sizes[0], tensor.dtype), tensor.shape)
        result = allocate(tensor.dtype, len(sizes))
        for place, size in enumerate(sizes):
            self.store(sliced(result, 0, slice(place, place + 1)), number(size, tensor.dtype))
        return reshaped(result, tensor.shape)

    def define(self, tensor: Tensor, value: Value) -> None:
        require(value.shape == tensor.shape, "an output of the wrong shape")
        require(value.dtype == tensor.dtype, f"an output in {tensor.dtype}")
        if isinstance(value, Expression):
            parts = views(value)
            is_shared = len(self.readers[tensor]) > 1 and any(x.buffer.data is None for x in parts)
            if is_shared or len(parts) > _LARGEST_EXPRESSION or _depth(value) > _LARGEST_EXPRESSION:
                order = _memory_order(parts)
                value = transposed(self.contiguous(transposed(value, order)), np.argsort(order).tolist())
        self._values[tensor] = value

    def view(self, tensor: Tensor) -> View:
        """Puts the tensor in memory, with any strides."""
        value = self.read(tensor)
        return value if isinstance(value, View) else self.memory(tensor)

    def memory(self, tensor: Tensor) -> View:
        """Puts the tensor in memory, contiguously."""
        with self.labelling(self.producers.get(tensor)):
            view = self._values[tensor] = self.contiguous(self.read(tensor))
        return view

    def operands(self, op: Op) -> list[Value]:
        """Reads an elementwise op's operands. One that is broadcast is computed first, and so only once."""
        return [self.read(x) if x.size == op.output.size else self.view(x) for x in op.inputs]

    def numbers(self, tensor: Tensor) -> Any:
        """Reads axes, sizes and the like, as a Python number or nested lists."""
        if tensor.sizes:
            return np.array(tensor.sizes, object).reshape(tensor.shape).tolist()
        require(tensor.data is not None, "a shape or an axis that is computed at run time")
        require(tensor.dtype in ("int32", "int64") and tensor.size <= 4096, "absurd axes or sizes")
        return tensor.values.tolist()

    def contiguous(self, value: Value) -> View:
        if isinstance(value, View) and value.is_contiguous and value.buffer.role != "index":
            return value
        target = allocate(value.dtype, *value.shape)
        self.store(target, value)
        return target

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        return reshaped(value if can_reshape(value, shape) else self.contiguous(value), shape)

    def store(self, target: View, value: Value) -> None:
        require(target.dtype == value.dtype, "operands of different types")
        if math.prod(target.shape):
            by_table = looking_up(target, value, self.machine, self.contiguous)
            self.steps.append(by_table or Loop(target, broadcast(value, target.shape)))

    def reduce(self, value: Value, axes: Sequence[int], reduction: Reduction) -> View:
        """The reduced axes stay, with size 1."""
        target = allocate(value.dtype, *(1 if axis in axes else n for axis, n in enumerate(value.shape)))
        self.steps.append(Loop(broadcast(target, value.shape), value, reduction))
        return target

    def once(self, key: Hashable, make: Callable[[], View]) -> View:
        """Layers that share weights share the packed weights too."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @contextmanager
    def labelling(self, op: Op | None) -> Iterator[None]:
        """New steps get this op's label, unless they have one."""
        start = len(self.steps)
        yield
        for place, step in enumerate(self.steps[start:], start):
            if op and not isinstance(step, Block) and not step.label:
                shape = "x".join(str(largest(size)) for size in op.outputs[0].shape)
                self.steps[place] = replace(step, label=f"{op.code} {shape}")

    @contextmanager
    def block(self, count: int, changing: Iterable[Buffer]) -> Iterator[None]:
        """Gathers steps that run `count` times. Those that depend on no changing buffer run once, before."""
        start, changing = len(self.steps), set(changing)
        yield
        steady, body = separate(self.steps[start:], changing)
        self.steps[start:] = [*steady, Block(count, body)]
        self._made = {key: view for key, view in self._made.items() if view.buffer not in changing}


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, "an axis that does not exist")
    return axis % rank


def _memory_order(parts: list[View]) -> list[int]:
    """A result is stored transposed if all its full operands are, and alike."""
    axes = list(range(len(parts[0].shape)))
    full = [x for x in parts if x.buffer.count == math.prod(x.shape)]
    if all(x.is_contiguous for x in full):
        return axes
    order = sorted(axes, key=lambda axis: -largest(full[0].strides[axis]))
    return order if all(transposed(x, order).is_contiguous for x in full) else axes


def _depth(value: object) -> int:
    return 1 + max(map(_depth, value.operands)) if isinstance(value, Expression) else 0
