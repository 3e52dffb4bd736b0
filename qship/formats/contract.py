"""What a caller must know of a file's ends, so as to feed it what the model takes and read its answers."""

from dataclasses import dataclass, replace

import numpy as np

from qship.arrays import Array
from qship.signature import Signature, TensorSpec


@dataclass(frozen=True)
class Port:
    """One input or output. Arrays may have further axes in front."""

    stored: TensorSpec
    scale: float | None = None  # real = (stored - zero_point) * scale
    zero_point: int = 0

    @property
    def real(self) -> TensorSpec:
        """As the model has it."""
        return self.stored if self.scale is None else replace(self.stored, dtype="float32")

    def to_real(self, stored: Array) -> Array:
        if self.scale is None:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def to_stored(self, real: Array) -> Array:
        if self.scale is None:
            return real.astype(self.stored.dtype, copy=False)
        limits = np.iinfo(self.stored.dtype)
        whole = np.rint(real / self.scale) + self.zero_point
        return np.clip(whole, limits.min, limits.max).astype(self.stored.dtype)


@dataclass(frozen=True)
class Contract:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    precision: str

    @property
    def stored(self) -> Signature:
        """What a runtime is given and gives back."""
        return Signature(*(tuple(port.stored for port in ports) for ports in (self.inputs, self.outputs)))

    @property
    def real(self) -> Signature:
        """What the model takes and gives."""
        return Signature(*(tuple(port.real for port in ports) for ports in (self.inputs, self.outputs)))
