"""The number types of a file, and what its inputs and outputs hold."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from qship.errors import BadInputError
from qship.settings.declaring import Settings, comma_list, setting, with_commas

if TYPE_CHECKING:
    from qship.formats.contract import Normalisation

Precision = Literal[
    "fp32", "fp16", "int8-weights", "int8-dynamic", "int4-weights", "int8", "int8-full", "int16x8"
]
IoType = Literal["float32", "int8", "uint8", "int16"]
_BITS = {"float32": 32, "float16": 16, "int16": 16, "int8": 8, "int4": 4}


@dataclass(frozen=True)
class Scheme:
    """How one layer's weights or one table are stored, and the type of the activations around it."""

    weights: Literal["float32", "float16", "int8", "int4"] = "float32"
    activations: Literal["float32", "int8", "int16"] = "float32"
    is_dynamic: bool = False  # Whether the layer rounds its float input to int8 itself, on each call.

    @property
    def bits(self) -> tuple[int, int]:
        """The bits of an activation and of a weight. They order schemes from narrow to wide."""
        return _BITS[self.activations], _BITS[self.weights]

    @property
    def is_rounded(self) -> bool:
        return self.weights != "float32"

    @property
    def has_integer_weights(self) -> bool:
        return self.weights in ("int8", "int4")

    @property
    def is_integer(self) -> bool:
        """Whether its arithmetic is in integers, whose scales are calibrated on samples."""
        return self.activations != "float32"

    @property
    def is_weight_only(self) -> bool:
        """Whether its weights are rounded, while the tensors between layers stay floats."""
        return self.is_rounded and not self.is_integer


@dataclass(frozen=True)
class Preset(Scheme):
    """A named precision: one scheme for every layer that can bear it."""

    is_fully_integer: bool = False  # Whether the ops between the layers must be in integers too.

    @property
    def io_type(self) -> str:
        """The type of the inputs and outputs, unless --io-type gives another."""
        return self.activations if self.is_fully_integer else "float32"

    def admits(self, scheme: Scheme) -> bool:
        """Whether a layer may have that scheme in such a file: its own, or one between floats."""
        if scheme.is_integer or self.is_fully_integer:
            return scheme.bits == self.bits
        return self.has_integer_weights or scheme.bits >= self.bits


PRESETS: dict[str, Preset] = {
    "fp32": Preset(),
    "fp16": Preset("float16"),
    "int8-weights": Preset("int8"),
    "int8-dynamic": Preset("int8", is_dynamic=True),
    "int4-weights": Preset("int4"),
    "int8": Preset("int8", "int8"),
    "int8-full": Preset("int8", "int8", is_fully_integer=True),
    "int16x8": Preset("int8", "int16", is_fully_integer=True),
}


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(Fraction(word)) for word in comma_list(text))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers, such as 0.5,0.5,0.5") from None


_io = partial(setting, group="inputs and outputs")
_per_channel = partial(_io, None, metavar="R,G,B", parse=_numbers, show=with_commas)


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    pixel_mean: Sequence[float] | None = _per_channel(
        "the model takes (pixel / 255 - mean) / std (default: 0)"
    )
    pixel_std: Sequence[float] | None = _per_channel(
        "(default: 1); with any value over 1, both are in pixels"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pixel_mean is not None or self.pixel_std is not None:
            self.normalisation()

    def normalisation(self) -> "Normalisation":
        from qship.formats.contract import Normalisation

        return Normalisation.given(self.pixel_mean, self.pixel_std)


@dataclass(frozen=True, kw_only=True)
class PrecisionSettings(ImageSettings):
    precision: Precision = setting("fp32", "of the weights and the arithmetic")
    io_type: IoType | None = _io(None, "default: int8 in int8-full, int16 in int16x8, and else float32")
    channels_last: bool = _io(False, "images go in and out as (batch, height, width, channels)")
    pixels: bool = _io(False, "the file takes raw uint8 pixels, and normalises them itself")
    labels: str | os.PathLike[str] | None = _io(
        None, "the names of the classes, one to a line", metavar="FILE", parse=Path, names_file=True
    )

    @property
    def preset(self) -> Preset:
        return PRESETS[self.precision]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.io_type not in (None, "float32") and not self.preset.is_integer:
            raise BadInputError(
                f"--io-type {self.io_type} needs integer arithmetic, and the precision is {self.precision}.",
                "Add --precision int8-full. For camera frames into a float file, use --pixels in its place.",
            )
