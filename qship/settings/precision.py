"""The number types of a file, and what its inputs and outputs hold."""

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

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
        """Whether a layer may have that scheme in a file of this precision."""
        if scheme.is_integer or self.is_fully_integer:
            return scheme.is_integer and self.is_integer and scheme.bits >= self.bits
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


def narrowest(precisions: Iterable[str]) -> str:
    return min(precisions, key=lambda name: (PRESETS[name].bits, not PRESETS[name].is_dynamic))


def _kept(text: str) -> str:
    pattern, _, precision = text.rpartition("=")
    if not pattern or precision not in get_args(Precision):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a module and one of {', '.join(get_args(Precision))}, such as head=fp16"
        )
    return text


def _show_kept(item: Any) -> str:
    """A project file may have a table of patterns."""
    return (
        ",".join(f"{key}={value}" for key, value in item.items()) if isinstance(item, Mapping) else str(item)
    )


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
    precision: Literal[Precision, "auto"] = setting(
        "fp32", "of the weights and the arithmetic; auto finds the smallest file that passes"
    )
    keep: Mapping[str, str] | Sequence[str] = setting(
        (),
        "give the modules that match another precision; the last match counts",
        metavar="PATTERN=PRECISION",
        parse=_kept,
        show=_show_kept,
        repeated=True,
    )
    io_type: IoType | None = _io(None, "default: int8 in int8-full, int16 in int16x8, and else float32")
    split_outputs: bool = _io(False, "each part that an output joins gets an integer output of its own")
    channels_last: bool = _io(False, "images go in and out as (batch, height, width, channels)")
    pixels: bool = _io(False, "the file takes raw uint8 pixels, and normalises them itself")
    labels: str | os.PathLike[str] | Sequence[str] | None = _io(
        None, "the names of the classes, one to a line", metavar="FILE", parse=Path, names_file=True
    )

    @property
    def kept(self) -> list[tuple[str, str]]:
        """The pattern and the precision of each --keep."""
        return [(pattern, precision) for pattern, _, precision in (x.rpartition("=") for x in self.keep)]

    @property
    def file_precision(self) -> str:
        """That of the narrowest layers, by whose tolerance the file is judged. auto may go down to int8."""
        if self.precision == "auto":
            return "int8"
        name = narrowest([self.precision, *(precision for _, precision in self.kept)])
        if not PRESETS[name].is_integer or name == self.precision:
            return name
        return "int8-full" if PRESETS[self.precision].is_fully_integer else "int8"

    @property
    def preset(self) -> Preset:
        return PRESETS[self.file_precision]

    @property
    def stored_type(self) -> str:
        """The type of the file's inputs and outputs, where the model has floats."""
        return self.io_type or PRESETS.get(self.precision, self.preset).io_type

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "keep", _checked_keep(self.keep))
        for pattern, precision in self.kept:
            if not self.preset.admits(PRESETS[precision]):
                raise BadInputError(
                    f"--keep {pattern}={precision} computes in floats, and {self.precision} has none.",
                    f"Keep it in int16x8, or use --precision int8 --io-type {self.stored_type}.",
                )
        if self.split_outputs and self.stored_type == "float32":
            raise BadInputError(
                "--split-outputs is for integer outputs. Float ones keep their parts apart as they are.",
                "Leave it out, or use --precision int8-full with an integer --io-type.",
            )
        if self.io_type not in (None, "float32") and not self.preset.is_integer:
            raise BadInputError(
                f"--io-type {self.io_type} needs integer arithmetic, and the precision is {self.precision}.",
                "Add --precision int8-full. For camera frames into a float file, use --pixels in its place.",
            )


def _checked_keep(given: Mapping[str, str] | Sequence[str]) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        given = [f"{pattern}={precision}" for pattern, precision in given.items()]
    try:
        return tuple(map(_kept, [given] if isinstance(given, str) else given))
    except (argparse.ArgumentTypeError, AttributeError, TypeError) as error:
        raise BadInputError(f"keep is wrong: {error}.", 'Give it as {"head": "fp16"}.') from None
