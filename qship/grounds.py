"""What a result rests on. Only the HTML report shows it, so it is neither public nor part of the JSON."""

from dataclasses import dataclass, field
from typing import Literal

Rule = Literal[
    "outputs",
    "detections",
    "finite",
    "stable",
    "variation",
    "classes",
    "values",
    "labels",
    "mean",
    "measure",
    "decisions",
    "moves",
]


@dataclass(frozen=True)
class Ruling:
    """One rule, applied to one output or to the whole file."""

    rule: Rule
    output: str = ""
    found: str = ""
    limit: str = ""
    problem: str = ""  # Why the file fails this rule, if it does.


@dataclass(frozen=True)
class SliceErrors:
    """The error of each slice of an output, as a multiple of its limit. A bar may stand for several."""

    output: str
    first: str  # The names of the first slice, the last one and the worst one.
    last: str
    worst: str
    count: int
    bars: list[float]


@dataclass(frozen=True)
class Picture:
    input: str
    png: str  # In base64.
    size: tuple[int, int]  # The input's width and height, which the PNG may reduce.
    is_stretched: bool  # Nothing says what black and white are, so its own extremes stand for them.


@dataclass(frozen=True)
class WorstSample:
    """A run of neighbouring values around the largest error, as the model and the file give them."""

    part: str  # The output, or its lost slice.
    places: list[str]
    expected: list[float]
    actual: list[float]
    worst: int  # Which of those values has the largest error.
    pictures: list[Picture]


@dataclass
class Grounds:
    samples: str = ""  # The family of samples that the rulings and the errors are of.
    other_families: int = 0  # How many more the file passed on.
    rulings: list[Ruling] = field(default_factory=list)
    not_finite: dict[str, int] = field(default_factory=dict)  # How many values, for each output.
    slices: list[SliceErrors] = field(default_factory=list)
    worst: WorstSample | None = None
