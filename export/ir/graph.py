"""The TFLite graph that lowering builds and that rewrites and quantisation change."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qship.arrays import Array, Shape

# The ops with weights: the place of the data operand, and the weights' axis of output channels.
WEIGHTED = {
    "CONV_2D": (0, 0),
    "DEPTHWISE_CONV_2D": (0, 3),
    "FULLY_CONNECTED": (0, 0),
    "TRANSPOSE_CONV": (2, 0),
}


@dataclass(frozen=True, eq=False)
class Quantisation:
    scale: Array  # One value, or one per index of `axis`.
    zero_point: int = 0
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: str
    data: Array | None = None
    source: str = ""  # module/OnnxOp, which becomes its name.
    open_axes: tuple[int, ...] = ()  # Those that grow with the batch.
    quantisation: Quantisation | None = None

    @property
    def values(self) -> Array:
        """The data of a tensor that is known to be constant."""
        assert self.data is not None
        return self.data


def constant(data: Any, dtype: str = "float32") -> Tensor:
    array = np.asarray(data, dtype)
    return Tensor(array.shape, dtype, array)


@dataclass(eq=False)
class Op:
    code: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)  # By the schema's field names.

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def data(self) -> Tensor:
        """What a layer with weights is applied to."""
        return self.inputs[WEIGHTED[self.code][0]]


@dataclass
class Graph:
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)

    def producers(self) -> dict[Tensor, Op]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    def readers(self) -> defaultdict[Tensor, list[Op | None]]:
        """None stands for the caller, who reads the outputs."""
        readers: defaultdict[Tensor, list[Op | None]] = defaultdict(list)
        for op in self.ops:
            for tensor in op.inputs:
                readers[tensor].append(op)
        for tensor in self.outputs.values():
            readers[tensor].append(None)
        return readers

    def drop_unused_ops(self) -> None:
        needed, kept = set(self.outputs.values()), []
        for op in reversed(self.ops):
            if needed.intersection(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        self.ops = kept[::-1]

    def check(self) -> None:
        """Every tensor is computed once, before it is read."""
        known = set(self.inputs.values())
        for op in self.ops:
            assert all(t in known or t.data is not None for t in op.inputs), f"{op.code} reads too early"
            assert known.isdisjoint(op.outputs), f"{op.code} writes a tensor again"
            known.update(op.outputs)
        assert known.issuperset(self.outputs.values()), "an output is never computed"
