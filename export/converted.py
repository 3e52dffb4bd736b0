"""What a conversion gives: the file, and all that the summary says of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from export.backends.interface import Row
from export.gate import Passed
from qship.formats.model_file import ModelFile
from qship.settings.exporting import ExportSettings


@dataclass
class Converted:
    file: ModelFile
    rewritten: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    costly_layers: str = ""
    limits: str = ""
    verdict: Passed | None = None  # It is None if the gate was off.
    chosen: Sequence[Row] = ()  # What a search chose.
    settings: ExportSettings | None = None  # After a search, those that give this file without one.

    @property
    def content(self) -> bytes:
        return self.file.content
