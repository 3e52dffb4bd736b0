"""What watching `forward` showed. This side imports no torch."""

from dataclasses import dataclass, field
from typing import Any

from qship.arrays import Array

Site = tuple[str, int]  # A file, and an instruction's offset in its function.
Pinned = dict[tuple[Site, int], list[Any]]  # By site and line, the values that were read there, in order.


@dataclass(frozen=True)
class Guess:
    """Something that tracing takes for granted."""

    cause: str  # It ends with the line, if there is one.
    remedy: str
    harm: str = "The file is right on the inputs tried, and may be wrong on others"

    def __str__(self) -> str:
        return f"{self.cause}. {self.harm}. {self.remedy}."

    def as_cause(self) -> str:
        return f"{self.cause}\n{self.remedy}."


@dataclass
class Findings:
    example: list[Array]  # The inputs to trace on.
    calls: frozenset[str] = frozenset()  # The names of the torch functions that ran.
    wrong: Guess | None = None  # It makes a traced file wrong on some allowed input.
    unproven: list[Guess] = field(default_factory=list)  # Shown neither harmful nor harmless.
    lost_write: Guess | None = None
    dynamo_may_help: bool = False  # It can follow all the frozen numbers.
    pinned: Pinned = field(default_factory=dict)  # dynamo stops at a branch unless it is told the way.
    needs_samples: bool = False  # Nothing is settled until the allowed inputs are known.

    def guesses_of(self, exporter: str) -> list[Guess]:
        if exporter == "dynamo":
            return [] if self.dynamo_may_help else self.unproven
        return [*self.unproven, *filter(None, [self.lost_write])]
