"""The survey sends these results to the main process, which imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from qship.arrays import Array

Ranges = Sequence[tuple[float, float] | None]  # Each input is promised to keep to its range.
Site = tuple[str, tuple[int | None, ...]]  # It holds a file, and an expression's lines and columns.
Pinned = dict[Site, list[Any]]  # It lists the values that were read at each site, in order.


@dataclass(frozen=True)
class Hazard:
    """A hazard is an assumption of the exporter's that would make the file wrong."""

    cause: str  # It ends with the line, if there is one.
    remedy: str
    harm: str


@dataclass
class Findings:
    example: list[Array]  # These are the inputs to trace on.
    calls: frozenset[str] = frozenset()  # These are the names of the torch functions that ran.
    writes_inputs: bool = False
    wrong: Hazard | None = None  # This exporter's file would be wrong on some input, or may be.
    is_avoidable: bool = False  # Another exporter may not have that hazard.
    pinned: Pinned = field(default_factory=dict)  # These reads are safe to freeze.
    needs_samples: bool = False  # Real inputs may reach what probes do not, and are the best to trace on.
