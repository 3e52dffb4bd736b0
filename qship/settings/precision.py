"""The number types of a file, inside and at its ends, and what its ends hold."""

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

Precision = Literal["fp32", "fp16", "int8-weights", "int8", "int8-full", "int16x8"]
IoType = Literal["float32", "int8", "uint8", "int16"]
# The precisions with integer arithmetic, and the type of their ends unless --io-type gives another.
USUAL_ENDS = {"int8": "float32", "int8-full": "int8", "int16x8": "int16"}
FULLY_INTEGER = ("int8-full", "int16x8")


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(Fraction(word)) for word in comma_list(text))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers, such as 0.5,0.5,0.5") from None


_ends = partial(setting, group="inputs and outputs")
_per_channel = partial(_ends, None, metavar="R,G,B", parse=_numbers, show=with_commas)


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
    io_type: IoType | None = _ends(None, "default: int8 in int8-full, int16 in int16x8, and else float32")
    channels_last: bool = _ends(False, "images go in and out as (batch, height, width, channels)")
    pixels: bool = _ends(False, "the file takes raw uint8 pixels, and normalises them itself")
    labels: str | os.PathLike[str] | None = _ends(
        None, "the names of the classes, one to a line", metavar="FILE", parse=Path, names_file=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.io_type not in (None, "float32") and self.precision not in USUAL_ENDS:
            raise BadInputError(
                f"--io-type {self.io_type} needs integer arithmetic, and the precision is {self.precision}.",
                "Add --precision int8-full. For camera frames into a float file, use --pixels in its place.",
            )
