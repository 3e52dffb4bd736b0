"""What `inspect` reports. These fields are its JSON."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from qship.dimensions import Dimension
from qship.formats.signature import Dims, TensorSpec, dimensions_of
from qship.runtimes.accelerators import Placement

_DIMENSION_FIELDS = [each.name for each in fields(Dimension)]


@dataclass
class LayerInfo:
    name: str
    op: str
    shapes: list[Dims]
    parameters: int = 0
    bytes: int = 0
    multiply_adds: int = 0
    version: int | None = None


@dataclass
class Contents:
    path: str
    kind: str
    bytes: int
    details: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: list[LayerInfo]
    refused_by: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    contract: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # It has an entry for each port.
    accelerators: list[Placement] = field(default_factory=list)
    compiled: dict[str, int] = field(default_factory=dict)  # Compiled code has these sizes, and no layers.

    @property
    def dims(self) -> list[Dimension]:
        return list(dimensions_of(self.inputs).values())

    def as_data(self) -> dict[str, Any]:
        """In a shape, a dimension is written as its name. `dims` gives the sizes that it may take."""

        def named(items: list[tuple[str, Any]]) -> Any:
            return dict(items)["name"] if list(dict(items)) == _DIMENSION_FIELDS else dict(items)

        dims = {each.name: each.bounds for each in self.dims}
        return {**asdict(self, dict_factory=named), "dims": dims, **self.totals()}

    def totals(self) -> dict[str, int]:
        if self.compiled:
            return {"weight_bytes": self.compiled["weights"]}
        return {
            "parameters": sum(layer.parameters for layer in self.layers),
            "weight_bytes": sum(layer.bytes for layer in self.layers),
            "multiply_adds": sum(layer.multiply_adds for layer in self.layers),
        }

    def itself(self) -> "Contents":
        """A worker hands over only attributes, so this one gives the whole."""
        return self
