"""What a file is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass

from qship.domain import Domain
from qship.formats.contract import Port, StatePair
from verify.samples import Range, Samples

NARROW_THE_RANGE = "If your inputs are never like that, narrow them with --input-range LOW,HIGH or --inputs."


@dataclass(frozen=True)
class Demand:
    """What a command needs of the samples."""

    precision: str  # The lowest among the files.
    count: int  # Of main samples, if they are small.
    exact_count: int | None = None
    calibrates: bool = False
    pixels: bool = False  # Whether the file will take raw pixels.
    ports: Sequence[Port] = ()  # The inputs of a file that exists, with what it recorded of them.
    states: Sequence[StatePair] = ()  # Those that it records.


@dataclass(frozen=True)
class Evidence:
    families: list[Samples]  # The main one is first.
    calibration: Samples
    description: str
    domain: Domain | None
    ranges: Sequence[Range | None] = ()  # Those that each input is promised to keep to.
    spans: Sequence[Range | None] = ()  # Likewise, or else those of the given samples.
    is_bounded: bool = True  # Whether anything says what the inputs are.
    pairs: tuple[StatePair, ...] = ()
    warnings: Sequence[str] = ()
    advice: str = NARROW_THE_RANGE  # For when samples that we guessed stand in the way.

    @property
    def states(self) -> list[int]:
        """The outputs that are fed back."""
        return [pair.output for pair in self.pairs]
