"""The inputs and outputs of a network or a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from qship.dimensions import Dimension, Sizes, told_apart

# None marks a size that is open and has no name: a dynamic batch, or one that follows from the dimensions.
Dims = tuple[int | Dimension | None, ...]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Dims
    dtype: str

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """The shape with each dimension at its usual size, and every other open size at 1."""
        return self.shape_at({})

    @property
    def largest_shape(self) -> tuple[int, ...]:
        return self.shape_at({name: each.largest for name, each in dimensions_of([self]).items()})

    @property
    def for_one_sample(self) -> "TensorSpec":
        """A named batch becomes 1 if it may. The gate stitches larger batches together."""
        batch, rest = self.shape[:1], self.shape[1:]
        is_named = rest and isinstance(batch[0], Dimension) and 1 in batch[0].sizes and batch[0] not in rest
        return replace(self, shape=(1, *rest)) if is_named else self

    @property
    def open_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape) if not isinstance(size, int))

    def shape_at(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(
            sizes.get(size.name, size.usual) if isinstance(size, Dimension) else 1 if size is None else size
            for size in self.shape
        )

    def allows(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.shape) and all(
            size in own.sizes if isinstance(own, Dimension) else own in (size, None)
            for size, own in zip(shape, self.shape, strict=True)
        )

    def holds(self, other: "TensorSpec") -> bool:
        """Tell whether this allows the smallest, the usual and the largest shape of the other."""
        least = other.shape_at({name: each.smallest for name, each in dimensions_of([other]).items()})
        return all(map(self.allows, (least, other.unit_shape, other.largest_shape)))

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {show_shape(self.shape)}"


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def dims(self) -> dict[str, Dimension]:
        """The dimensions by name, in the order in which the inputs first have them."""
        return dimensions_of(self.inputs)

    def sizes_of(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """The size of each dimension in a call whose inputs have these shapes."""
        return sizes_in(self.inputs, shapes)

    def dims_record(self) -> list[dict[str, Any]]:
        """What a file must record of its dimensions, since its format holds no bounds."""
        specs = (*self.inputs, *self.outputs)
        return [
            {
                "name": name,
                "sizes": each.bounds,
                "axes": [
                    [place, axis]
                    for place, spec in enumerate(specs)
                    for axis, size in enumerate(spec.shape)
                    if size == each
                ],
            }
            for name, each in self.dims.items()
        ]

    def with_dims(self, record: Sequence[Mapping[str, Any]]) -> Self:
        """The inverse of `dims_record`."""
        specs = [*self.inputs, *self.outputs]
        known = told_apart(Dimension.of(entry["name"], entry["sizes"]) for entry in record)
        for entry in record:
            for place, axis in entry["axes"]:
                shape = list(specs[place].shape)
                shape[axis] = known[entry["name"]]
                specs[place] = replace(specs[place], shape=tuple(shape))
        count = len(self.inputs)
        return replace(self, inputs=tuple(specs[:count]), outputs=tuple(specs[count:]))

    def __str__(self) -> str:
        unnamed = "?" if self.dims else "N"
        text = " -> ".join(
            ", ".join(f"{spec.name} {spec.dtype} {show_shape(spec.shape, unnamed)}" for spec in side)
            for side in (self.inputs, self.outputs)
        )
        return f"{text}, for {' and '.join(map(str, self.dims.values()))}" if self.dims else text


def dimensions_of(specs: Sequence[TensorSpec]) -> dict[str, Dimension]:
    return {size.name: size for spec in specs for size in spec.shape if isinstance(size, Dimension)}


def sizes_in(specs: Sequence[TensorSpec], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    return {
        own.name: size
        for spec, shape in zip(specs, shapes, strict=True)
        for own, size in zip(spec.shape, shape, strict=False)
        if isinstance(own, Dimension)
    }


def show_shape(shape: Dims, unnamed: str = "N") -> str:
    words = (
        size.name if isinstance(size, Dimension) else unnamed if size is None else size for size in shape
    )
    return f"({','.join(map(str, words))})"
