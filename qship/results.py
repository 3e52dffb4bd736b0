"""What an export and a check give back. The fields of `Report`, but for `grounds`, are its JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from qship.grounds import Grounds

Status = Literal["pass", "fail", "unavailable"]
# The histogram counts errors per decade: up to 1e-9, up to 1e-8, ..., and over 1.
ERROR_EDGES = tuple(10.0**power for power in range(-9, 1))


@dataclass
class OutputErrors:
    name: str
    atol: float
    rtol: float
    max_error: float = 0.0
    mean_error: float = 0.0
    passing_atol: float = 0.0  # The least --atol that passes at this rtol.
    histogram: list[int] = field(default_factory=lambda: [0] * (len(ERROR_EDGES) + 1))
    safe_atol: float = 0.0  # Up to this --atol, a file that had erased one of its slices would still fail.
    kept: str = ""  # How well the file keeps it, in the terms of its kind.


@dataclass
class Decisions:
    """The best legal choice for each sample, or without a domain its top class."""

    what: str
    required: float | None
    same: int = 0
    near_ties: int = 0  # Another choice, whose reference value is within the fp32 tolerance of the best.
    changed: int = 0
    mean_value_lost: float = 0.0  # By the reference's values, over the changed choices.
    max_value_lost: float = 0.0

    @property
    def agreement(self) -> float:
        """Near-ties do not count, and with no decision at all the agreement is 0."""
        return self.same / (self.same + self.changed) if self.changed else float(self.count > 0)

    @property
    def count(self) -> int:
        return self.same + self.near_ties + self.changed

    def __str__(self) -> str:
        if not self.count:
            return f"no {self.what} to compare"
        text = f"same {self.what} on {self.same:,} of {self.count:,}"
        if self.near_ties:
            text += f", {self.near_ties:,} near-ties"
        if self.changed:
            text += (
                f", {self.changed:,} changed ({self.agreement:.1%} agree), losing {self.mean_value_lost:.2g} "
                f"of value on average and {self.max_value_lost:.2g} at most"
            )
        return text


@dataclass
class Diagnosis:
    findings: list[str] = field(default_factory=list)
    layer: str | None = None  # In the file.
    module: str | None = None  # In PyTorch.
    worst_input: str = ""  # The input as its domain shows it, and both sets of values.
    replay: str | None = None


@dataclass
class Result:
    """One file on one runtime."""

    file: str
    runtime: str
    precision: str
    status: Status = "pass"
    reason: str = ""
    runtime_version: str | None = None
    outputs: list[OutputErrors] = field(default_factory=list)
    decisions: Decisions | None = None
    latency_ms: float | None = None  # Of one call.
    diagnosis: Diagnosis | None = None
    measurements: dict[str, int] = field(default_factory=dict)  # What the runtime counts, such as its RAM.
    domain_measure: dict[str, float] = field(default_factory=dict)  # Its mean, under its name.
    grounds: Grounds = field(default_factory=Grounds, repr=False, compare=False)

    @property
    def max_error(self) -> float:
        return max((output.max_error for output in self.outputs), default=0.0)


@dataclass
class FileInfo:
    path: str
    sha256: str | None
    bytes: int | None


@dataclass
class Coverage:
    """How many samples were judged and left out, and what they spanned."""

    judged: int = 0
    reference_failed: int = 0  # It raised an error, or gave NaN.
    ill_conditioned: int = 0  # Its own answer moves, under rounding, by as much as the file differs.
    ranges: dict[str, list[float]] = field(default_factory=dict)  # Each input's lowest and highest value.


@dataclass
class Report:
    model: FileInfo
    reference: str
    inputs: str
    files: list[FileInfo]
    results: list[Result]
    status: int  # As the command's exit status.
    coverage: Coverage = field(default_factory=Coverage)
    warnings: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.status == 0

    @property
    def fails_on_warnings(self) -> bool:
        return self.status == 1 and all(result.status != "fail" for result in self.results)


@dataclass(frozen=True)
class Exported:
    """`max_error` and `agreement` are None where they were not measured."""

    path: Path
    size: int
    max_error: float | None
    agreement: float | None
    summary: str
    warnings: list[str] = field(default_factory=list)
