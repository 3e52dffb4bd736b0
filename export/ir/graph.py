"""The graph that lowering builds and that passes and quantisation change."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from export.ir.intervals import Bounds, clipped
from export.ir.ops import CLAMPS, OPS, OpDef, Trait
from export.ir.sizes import Dims, at, plain, varies
from qship.arrays import Array, Shape


@dataclass(frozen=True, eq=False)
class Quantisation:
    # It has one value, or one per index of `axis`, or for each such index a row with one for each block.
    scale: Array
    zero_point: int = 0
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    """Its identity is the object. A constant may have many readers, so it is replaced and never changed."""

    shape: Shape
    dtype: str  # That of a constant may be int4, whose data is int8.
    data: Array | None = None
    source: str = ""  # It reads module/OnnxOp, and becomes the tensor's name.
    quantisation: Quantisation | None = None
    # An int32 tensor that holds sizes that vary has them here, flat. No op computes it.
    sizes: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Array:
        """Gives the data of a tensor that is known to be constant."""
        assert self.data is not None
        return self.data


def constant(data: Any, dtype: str = "float32") -> Tensor:
    array = np.asarray(data, dtype)
    return Tensor(array.shape, dtype, array)


def integers(values: Any) -> Tensor:
    """Makes an int32 operand, such as a shape or pads. It is a constant unless one of the values varies."""
    array = np.array(values, object)
    if not varies(array.flat):
        return constant(array, "int32")
    return Tensor(array.shape, "int32", sizes=tuple(map(plain, array.flat)))


@dataclass(eq=False)
class Op:
    code: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)  # The keys are the schema's field names.

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def data(self) -> Tensor:
        """The op is applied to this operand, or first to this one."""
        return self.inputs[self.definition.data_operand]

    @property
    def carried(self) -> list[Tensor]:
        """These operands' values reach the output, unlike axes, indices, conditions and weights."""
        names = self.definition.operands
        if names == ("parts*",):
            return self.inputs
        return [tensor for name, tensor in zip(names, self.inputs, strict=False) if name in ("x", "y")]

    @property
    def definition(self) -> OpDef:
        return OPS[self.code]

    @property
    def activation(self) -> str:
        """Names the activation that is fused into the op, or is NONE."""
        return self.options.get("fusedActivationFunction", "NONE")

    def has(self, traits: Trait) -> bool:
        """Says whether the op has any of these traits."""
        return bool(self.definition.traits.value & traits.value)

    def option(self, name: str) -> Any:
        return self.options.get(name, self.definition.attributes[name])

    def evaluate(self, *operands: Array) -> Array:
        """Computes an elementwise op with NumPy, through its fused activation."""
        assert self.definition.evaluate
        result = np.asarray(self.definition.evaluate(self, *operands))
        return result if self.activation == "NONE" else result.clip(*CLAMPS[self.activation])

    def bounds(self, *carried: Bounds) -> Bounds | None:
        """Bounds the result, through the fused activation. It gives None if nothing is known."""
        found = self.definition.bounds(self, *carried) if self.definition.bounds else None
        if found is None or any(map(math.isnan, found)):
            return None
        return clipped(found, *CLAMPS[self.activation])


@dataclass
class Graph:
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    input_ranges: dict[Tensor, tuple[float, float]] = field(default_factory=dict)  # The user states them.
    dims: Dims = field(default_factory=dict)  # Its sizes that vary are expressions in these.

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

    def layers_by_weights(self) -> dict[Tensor, list[Op]]:
        layers: dict[Tensor, list[Op]] = {}
        for op in self.ops:
            if op.has(Trait.WEIGHTED):
                layers.setdefault(op.inputs[1], []).append(op)
        return layers

    def drop_unused_ops(self) -> None:
        needed, kept = set(self.outputs.values()), []
        for op in reversed(self.ops):
            if needed.intersection(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        self.ops = kept[::-1]


def fixed_at(graph: Graph, choice: Mapping[str, int]) -> Graph:
    """Gives a copy of the graph for one choice of its dimensions. It shares the constants."""
    copies: dict[Tensor, Tensor] = {}

    def copy(x: Tensor) -> Tensor:
        if x.sizes:
            return constant(np.reshape([at(size, choice) for size in x.sizes], x.shape), "int32")
        if x.data is None and x not in copies:
            copies[x] = replace(x, shape=tuple(at(size, choice) for size in x.shape))
        return copies.get(x, x)

    return Graph(
        {name: copy(x) for name, x in graph.inputs.items()},
        {name: copy(x) for name, x in graph.outputs.items()},
        [Op(op.code, [*map(copy, op.inputs)], [*map(copy, op.outputs)], {**op.options}) for op in graph.ops],
        {copy(x): span for x, span in graph.input_ranges.items()},
    )
