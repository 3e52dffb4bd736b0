"""What an export is asked to do. Each field is the flag of the same name. Imports nothing heavy."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from qship import BadInputError

Precision = Literal["fp32", "fp16", "int8-weights", "int8"]
Batch = int | Literal["dynamic"]
CHOICES = {
    "precision": get_args(Precision),
    "group_conv": ("rewrite", "native"),
    "converter": ("builtin", "tinynn"),
    "exporter": ("auto", "torchscript", "dynamo"),
}


@dataclass(frozen=True)
class Settings:
    precision: str = "fp32"
    batch: Batch | None = None
    group_conv: str = "rewrite"
    converter: str = "builtin"
    exporter: str = "auto"
    max_size: int | None = None
    verify: bool = True
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None
    seed: int = 0
    atol: float | None = None
    rtol: float | None = None
    min_agreement: float | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise BadInputError(
                    f"There is no {name} {getattr(self, name)!r}.", f"Choose from: {', '.join(choices)}."
                )
        if self.batch not in (None, "dynamic") and not (isinstance(self.batch, int) and self.batch > 0):
            raise BadInputError(
                f"{self.batch!r} is not a batch size.", "Give a whole number above 0, or `dynamic`."
            )
        if self.converter == "tinynn" and (self.precision != "fp32" or self.batch not in (None, 1)):
            raise BadInputError(
                "--converter tinynn writes fp32 at batch 1.", "Leave out --precision and --batch."
            )
