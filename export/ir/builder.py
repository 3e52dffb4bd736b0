"""Adding ops to a graph, for lowerings and for passes that replace some ops with others."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from export.ir.graph import Graph, Op, Tensor, constant, integers
from export.ir.sizes import plain
from qship.arrays import Shape


@dataclass
class GraphBuilder:
    """It leaves out reshapes, transposes and casts that do nothing, or that it has made already."""

    graph: Graph = field(default_factory=Graph)
    source: str = ""  # The tensors that it makes next get this source.
    notes: Counter[str] = field(default_factory=Counter)
    producers: dict[Tensor, Op] = field(default_factory=dict)
    _shared: dict[tuple[object, ...], Tensor] = field(default_factory=dict)

    def add(self, op: Op) -> list[Tensor]:
        self.graph.ops.append(op)
        self.producers.update(dict.fromkeys(op.outputs, op))
        return op.outputs

    def emit(self, code: str, inputs: Sequence[Tensor], dtype: str = "", **options: Any) -> Tensor:
        return self.emit_many(code, inputs, dtype, **options)[0]

    def emit_many(self, code: str, inputs: Sequence[Tensor], dtype: str = "", **options: Any) -> list[Tensor]:
        """The op's rule gives the outputs their shapes. By default they have the type of the data."""
        op = Op(code, list(inputs), [], options)
        dtype = dtype or op.data.dtype
        op.outputs = [
            Tensor(tuple(map(plain, x)), dtype, source=self.source) for x in op.definition.infer(op)
        ]
        return self.add(op)

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(map(plain, shape))
        if tensor.shape != shape and (op := self.producers.get(tensor)) and op.code == "RESHAPE":
            tensor = op.inputs[0]
        if tensor.shape == shape:
            return tensor
        if tensor.data is not None:
            return constant(tensor.data.reshape(shape), tensor.dtype)
        if tensor.sizes:
            return replace(tensor, shape=shape)
        return self._once("RESHAPE", tensor, shape)

    def transposed(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        shape = [tensor.shape[axis] for axis in axes]
        if tensor.data is not None:
            return constant(tensor.data.transpose(axes), tensor.dtype)
        if len(moving_runs(tensor.shape, axes)) <= 1:
            return self.reshaped(tensor, shape)
        return self._once("TRANSPOSE", tensor, tuple(map(int, axes)))

    def converted(self, tensor: Tensor, dtype: str) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        if tensor.data is not None:
            return constant(tensor.data.astype(dtype), dtype)
        key = tensor, dtype
        if key not in self._shared:
            if dtype == "bool":
                number = self.converted(tensor, "int32" if tensor.dtype == "int32" else "float32")
                made = self.emit("NOT_EQUAL", [number, constant(0, number.dtype)], dtype)
            else:
                made = self.emit("CAST", [tensor], dtype)
            self._shared[key] = made
            if dtype in ("float32", "int32") and tensor.dtype not in ("float32", "int32"):  # It lost nothing.
                self._shared[made, tensor.dtype] = tensor
        return self._shared[key]

    def _once(self, code: str, tensor: Tensor, argument: Shape) -> Tensor:
        key = code, tensor, argument
        if key not in self._shared:
            self._shared[key] = self.emit(code, [tensor, integers(argument)])
        return self._shared[key]


def moving_runs(shape: Shape, axes: Sequence[int]) -> list[list[int]]:
    """Finds what a transpose moves. Axes of size 1 do not count, and lasting neighbours move as one."""
    moving = [axis for axis, size in enumerate(shape) if size != 1]
    runs: list[list[int]] = []
    for axis in filter(moving.__contains__, axes):
        if runs and moving.index(runs[-1][-1]) + 1 == moving.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def rebuild(builder: GraphBuilder, replacement: Callable[[Op], Sequence[Tensor] | None]) -> Counter[str]:
    """Replace ops of the builder's graph in place, and return the builder's notes.

    `replacement` sees each op in turn. It emits others and returns their results, or None to keep the op.
    """
    graph = builder.graph
    ops, graph.ops = graph.ops, []
    new: dict[Tensor, Tensor] = {}
    for op in ops:
        builder.source = op.output.source
        changed = not new.keys().isdisjoint(op.inputs)
        op.inputs = [new.get(tensor, tensor) for tensor in op.inputs]
        results = replacement(op)
        if results is None and changed and op.code == "RESHAPE":
            results = [builder.reshaped(op.data, op.output.shape)]
        if results is None:
            builder.add(op)
        else:
            new.update(zip(op.outputs, results, strict=True))
    outputs, graph.outputs = graph.outputs, {}
    for name, old in outputs.items():
        builder.source = old.source
        add_output(builder, name, builder.converted(new.get(old, old), old.dtype))
    return builder.notes


def add_output(builder: GraphBuilder, name: str, tensor: Tensor) -> None:
    """Each output is a computed tensor of its own."""
    if tensor not in builder.producers or tensor in builder.graph.outputs.values():
        tensor = builder.emit("RESHAPE", [tensor, integers(tensor.shape)])
    builder.graph.outputs[name] = tensor
