"""What watching `forward` showed. This side imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from qship.arrays import Array

Ranges = Sequence[tuple[float, float] | None]  # Those that each input is promised to keep to.
Site = tuple[str, tuple[int | None, ...]]  # A file, and the lines and columns of an expression in it.
Pinned = dict[Site, list[Any]]  # The values that were read at each site, in order.


@dataclass(frozen=True)
class Guess:
    """Something that tracing takes for granted."""

    cause: str  # It ends with the line, if there is one.
    remedy: str
    harm: str


@dataclass
class Findings:
    example: list[Array]  # The inputs to trace on.
    calls: frozenset[str] = frozenset()  # The names of the torch functions that ran.
    wrong: Guess | None = None  # A traced file would be wrong on some input, or may be.
    lost_write: Guess | None = None  # Only the dynamo exporter keeps it.
    dynamo_may_help: bool = False  # It can follow all the frozen numbers.
    pinned: Pinned = field(default_factory=dict)  # dynamo stops at a branch unless it is told the way.
    needs_samples: bool = False  # Real inputs may reach what probes do not, and are the best to trace on.
