"""The survey sends these results to the main process, which imports no torch."""

from collections.abc import Iterator, Sequence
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


@dataclass(eq=False)
class Route:
    """A route is one way through the branches of `forward`, which can be traced."""

    example: list[Array]
    pinned: Pinned
    truths: Pinned  # These are forced, since the example need not go this way.
    conditions: list[tuple[Site, int]]  # For each fork on the way, it says which read at which site decides.
    items: frozenset[Site]  # Here `.item()` stays a tensor.
    shown: str  # It quotes the line of the last fork.
    witnesses: list[list[Array]] = field(default_factory=list)  # These inputs do go this way.
    is_sampled: bool = False  # A real sample is among them.


@dataclass(frozen=True)
class Fork:
    if_true: "Fork | Route"
    if_false: "Fork | Route"


def routes_of(tree: Fork | Route) -> Iterator[Route]:
    if isinstance(tree, Route):
        yield tree
    else:
        yield from routes_of(tree.if_true)
        yield from routes_of(tree.if_false)


@dataclass
class Findings:
    example: list[Array]  # These are the inputs to trace on.
    calls: frozenset[str] = frozenset()  # These are the names of the torch functions that ran.
    writes_inputs: bool = False
    wrong: Hazard | None = None  # This exporter's file would be wrong on some input, or may be.
    is_avoidable: bool = False  # Another exporter may not have that hazard.
    pinned: Pinned = field(default_factory=dict)  # These reads are safe to freeze.
    needs_samples: bool = False  # Real inputs may reach what probes do not, and are the best to trace on.
    forks: Fork | Route | None = None  # No one trace is right, but those of these routes together are.
