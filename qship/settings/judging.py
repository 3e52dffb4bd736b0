"""How a file is judged, in the gate of `export` and in `verify`."""

import argparse
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from qship.errors import BadInputError
from qship.runtimes import RUNTIMES
from qship.settings.declaring import Settings, comma_list, setting, with_commas
from qship.settings.precision import ImageSettings
from qship.settings.reading import ModelOptions
from qship.terminal.command import natural_int, non_negative_float, positive_int, share

if TYPE_CHECKING:
    from qship.domain import Domain

Inputs: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any] | Callable[[], Any]
Browser = Literal["chromium", "firefox", "webkit"]

_parity = partial(setting, group="the parity check")


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = (-math.inf, math.inf) if text == "any" else map(float, text.strip("()[] ").split(","))
        if low <= high:
            return low, high
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 0,255 or -1,1")


@dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    """What the user asked for in place of the tolerances of the precision."""

    atol: float | None = _parity(
        None, "absolute tolerance (default: by precision)", metavar="X", parse=non_negative_float
    )
    rtol: float | None = _parity(
        None, "relative tolerance (default: by precision)", metavar="X", parse=non_negative_float
    )
    min_agreement: float | None = _parity(
        None, "the share of decisions that must stay the same", metavar="0.95", parse=share
    )


@dataclass(frozen=True, kw_only=True)
class Judging(Limits, ImageSettings):
    inputs: Inputs | None = _parity(
        None,
        "real samples: .npz, .npy, .pt, .csv, .txt, a function that yields them, or a folder of images or "
        "sound; `random` tries size and speed without any",
        metavar="FILE|FILE.py:FUNCTION|DIR|random",
        parse=Path,
        names_file=True,
    )
    input_ranges: Sequence[Sequence[float] | None] = _parity(
        (),
        "what an input's values lie within, once per input; `any` leaves one open",
        flag="--input-range",
        metavar="LOW,HIGH",
        parse=_range,
        show=lambda span: "any" if span is None else with_commas(span),
        repeated=True,
    )
    states: Sequence[str] = _parity(
        (),
        "an input that gets an output at the next step (default: found by what it does)",
        flag="--state",
        metavar="IN=OUT|none",
        repeated=True,
    )
    domain: "str | Domain" = _parity(
        "auto", "what the model is for", metavar="auto|connect4|none|FILE.py:NAME", names_file=True
    )
    seed: int = _parity(0, "draws the samples, and splits the given ones", metavar="N", parse=natural_int)
    strict: bool = _parity(False, "exit with status 1 on a warning")

    def __post_init__(self) -> None:
        super().__post_init__()
        spans: Any = self.input_ranges
        for span in spans if isinstance(spans, Iterable) else [spans]:
            limits = list(span) if isinstance(span, Iterable) else []
            if span is not None and not (
                len(limits) == 2 and all(hasattr(x, "__float__") for x in limits) and limits[0] <= limits[1]
            ):
                raise BadInputError(
                    f"{span!r} is not a range.", "Give one pair or None per input, as in [(0, 255)]."
                )

    @property
    def asks_for_noise(self) -> bool:
        """A file or a folder that is named `random` holds samples, like any other."""
        return (
            isinstance(self.inputs, str | Path)
            and str(self.inputs) == "random"
            and not Path("random").exists()
        )


@dataclass(frozen=True, kw_only=True)
class CheckSettings(Judging, ModelOptions):
    runtimes: Sequence[str] = setting(
        (),
        f"of {', '.join(RUNTIMES)} (default: {', '.join(x.name for x in RUNTIMES.values() if x.by_default)})",
        metavar="A,B|all",
        parse=comma_list,
        show=with_commas,
    )
    boards: int | None = setting(
        None,
        "how many samples (default: 512, fewer if large)",
        alias="--samples",
        metavar="N",
        parse=positive_int,
    )
    timeout: float = setting(120, "when a runtime counts as hung", metavar="S", parse=positive_int)
    browser: Browser = setting("chromium", "the engine for the browser runtimes")
