"""How a file is judged, in the gate of `export` and in `verify`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from qship.command import natural_int, non_negative_float, positive_int, share
from qship.runtimes import RUNTIMES
from qship.settings.declaring import Settings, comma_list, setting, with_commas
from qship.settings.reading import ModelOptions

if TYPE_CHECKING:
    from qship.domain import Domain

Inputs: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
Browser = Literal["chromium", "firefox", "webkit"]

_parity = partial(setting, group="the parity check")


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
class Judging(Limits):
    inputs: Inputs | None = _parity(
        None, "your own samples, one array per input", metavar="FILE.npz", parse=Path, names_file=True
    )
    domain: "str | Domain" = _parity(
        "auto", "what the model is for", metavar="auto|connect4|none|FILE.py:NAME", names_file=True
    )
    seed: int = _parity(0, "of the generated samples", metavar="N", parse=natural_int)


@dataclass(frozen=True, kw_only=True)
class CheckSettings(Judging, ModelOptions):
    runtimes: Sequence[str] = setting(
        (),
        f"default: the first three of {', '.join(RUNTIMES)}",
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
