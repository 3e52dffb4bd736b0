"""Gymnasium's spaces are read from the bytes of their pickles. The text beside those is rounded for print."""

import math
from dataclasses import dataclass

import numpy as np

from qship.arrays import Array, Shape
from qship.formats.signature import TensorSpec
from qship.loading.sb3.pickles import Pickled
from qship.settings.reading import INPUT_TYPES

_UNBOUNDED = 1e30  # Environments write the largest float for infinity.


class UnusualError(Exception):
    """Only running the archive's pickles would tell what is needed."""


@dataclass(frozen=True)
class Space:
    kind: str
    shape: Shape
    dtype: str
    low: Array  # It is one number, or one for each element.
    high: Array

    @property
    def is_image(self) -> bool:
        return (
            len(self.shape) == 3
            and self.dtype == "uint8"
            and bool((self.low == 0).all() and (self.high == 255).all())
        )

    @property
    def counts(self) -> list[int]:
        """Count the values that each element of a discrete space can take."""
        return [int(high) + 1 for high in self.high.flat]

    @property
    def range(self) -> tuple[float, float] | None:
        low, high = (
            math.copysign(math.inf, x) if abs(x) > _UNBOUNDED else float(x)
            for x in (self.low.min(), self.high.max())
        )
        return (low, high) if low <= high and (low, high) != (-math.inf, math.inf) else None

    def spec(self, name: str) -> TensorSpec:
        nearest = "float32" if self.dtype.startswith("float") else "int64"
        return TensorSpec(name, (1, *self.shape), self.dtype if self.dtype in INPUT_TYPES else nearest)


def observation_spaces(saved: object) -> dict[str, Space]:
    """Return the space of each input, by its name."""
    if _kind(saved) != "Dict":
        return {"observation": space_of(saved)}
    assert isinstance(saved, Pickled)
    return {str(key): space_of(space) for key, space in saved.state["spaces"].items()}


def space_of(saved: object) -> Space:
    kind, state = _kind(saved), getattr(saved, "state", None) or {}
    if kind == "Box":
        low, high = state["low"], state["high"]
        return Space(kind, low.shape, low.dtype.name, low.astype(float), high.astype(float))
    if kind == "MultiBinary":
        return Space(kind, tuple(np.ravel(state["n"]).tolist()), "int8", np.zeros(1), np.ones(1))
    if (
        kind in ("Discrete", "MultiDiscrete")
        and (sizes := np.asarray(state.get("nvec", state.get("n")))).ndim < 2
    ):
        return Space(kind, sizes.shape, "int64", np.zeros(1), sizes.astype(int).ravel() - 1)
    raise UnusualError(f"a space of the kind {kind}")


def _kind(saved: object) -> str:
    name = saved.name if isinstance(saved, Pickled) else type(saved).__name__
    return name.rpartition(".")[2] if name.startswith(("gym.spaces.", "gymnasium.spaces.")) else name
