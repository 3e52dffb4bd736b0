"""The number types of a file, inside and at its ends."""

from dataclasses import dataclass
from typing import Literal

from qship.settings.declaring import Settings, setting

Precision = Literal["fp32", "fp16", "int8-weights", "int8"]


@dataclass(frozen=True, kw_only=True)
class PrecisionSettings(Settings):
    precision: Precision = setting("fp32", "of the weights and the arithmetic")
