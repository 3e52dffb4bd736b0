"""The inputs and outputs of a network or a file."""

from dataclasses import dataclass

Dims = tuple[int | None, ...]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Dims  # None marks a size that is chosen at run time.
    dtype: str

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """The shape with every open size set to 1."""
        return tuple(1 if size is None else size for size in self.shape)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {show_shape(self.shape)}"


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.inputs))} -> {', '.join(map(str, self.outputs))}"


def show_shape(shape: Dims) -> str:
    return f"({','.join('N' if size is None else str(size) for size in shape)})"
