"""What an export gives back."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Exported:
    """`max_error` and `agreement` are None where they were not measured."""

    path: Path
    size: int
    max_error: float | None
    agreement: float | None
    summary: str
