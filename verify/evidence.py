"""What a file is judged on, and how much that proves."""

from collections.abc import Sequence
from dataclasses import dataclass

from qship.domain import Domain
from qship.formats.contract import Port
from qship.settings.judging import Limits
from verify._rollout import Loop
from verify.samples import Range, Samples
from verify.tolerance import TOLERANCES

SAY_WHAT_THEY_ARE = "Say what the inputs are with --input-range LOW,HIGH or --inputs."
NARROW_THE_RANGE = "If your inputs are never like that, narrow them with --input-range LOW,HIGH or --inputs."
LEAST_TOP_SCORE = 0.9  # Without a domain we cannot know how much a changed top score matters.


@dataclass(frozen=True)
class Demand:
    """What a command needs of the samples."""

    precision: str  # The lowest among the files.
    count: int  # Of main samples, if they are small.
    exact_count: int | None = None
    calibrates: bool = False
    pixels: bool = False  # Whether the file will take raw pixels.
    ports: Sequence[Port] = ()  # The inputs of a file that exists, with what it recorded of them.


@dataclass(frozen=True)
class Evidence:
    families: list[Samples]  # The main one is first.
    calibration: Samples
    description: str
    domain: Domain | None
    top_score: Domain
    loop: Loop | None = None
    ranges: Sequence[Range | None] = ()  # Those that each input is promised to keep to.
    is_given: bool = False
    is_bounded: bool = True  # Whether anything says what the inputs are.
    may_saturate: bool = False  # The file was fitted to real samples, and these only share their range.
    if_far: str = NARROW_THE_RANGE

    def required_agreement(self, judge: Domain, precision: str, limits: Limits) -> float | None:
        if limits.min_agreement is not None or (precision == "fp32" and limits.atol is not None):
            return limits.min_agreement  # In fp32, the user's own tolerance says what counts as the same.
        default = TOLERANCES[precision].min_agreement
        if judge is self.domain:
            return default
        # On noise a classifier's scores are all alike, and which is highest says nothing.
        return None if precision == "fp32" or self.calibration.guessed else min(default, LEAST_TOP_SCORE)

    def guess_warning(self, precision: str, done: str) -> list[str]:
        if not (precision.startswith("int") and self.calibration.guessed):
            return []
        return [
            f"GUESSED INPUTS: this {precision} file was {done} on {self.calibration.description}, not on "
            "your data. IT MAY BE BADLY WRONG ON REAL INPUTS, whatever the figures above say. Give real "
            "samples with --inputs FILE.npz, FILE.py:FUNCTION or a folder of images."
        ]
