"""What a conversion gives: the file, and all that the summary says of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from export.backends.interface import Row
from export.gate import Passed
from qship.formats.model_file import ModelFile


@dataclass
class Converted:
    file: ModelFile
    rewritten: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    costly_layers: str = ""
    limits: str = ""
    verdict: Passed | None = None  # It is None if the gate was off.
    chosen: Sequence[Row] = ()  # What a search chose.
    choice: Mapping[str, Any] = field(default_factory=dict)  # The settings that repeat it with no search.

    @property
    def content(self) -> bytes:
        return self.file.content
