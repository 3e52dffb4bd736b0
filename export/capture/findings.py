"""What watching `forward` showed. This side imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from qship.arrays import Array

Ranges = Sequence[tuple[float, float] | None]  # Those that each input is promised to keep to.
Site = tuple[str, tuple[int | None, ...]]  # A file, and the lines and columns of an expression in it.
Pinned = dict[Site, list[Any]]  # The values that were read at each site, in order.


@dataclass(frozen=True)
class Hazard:
    """Something that tracing takes for granted."""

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
