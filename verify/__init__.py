"""Check exported files against their model on the runtimes that they ship to."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from qship._keywords import ModelKeywords
from qship.names import UserPackages, our_packages
from qship.results import Report, Result

if TYPE_CHECKING:
    from torch import nn

__all__ = ["Report", "Result", "check"]


def check(
    model: "str | os.PathLike[str] | nn.Module",
    *files: str | os.PathLike[str],
    runtimes: Sequence[str] = (),
    boards: int | None = None,
    seed: int = 0,
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    min_agreement: float | None = None,
    **model_keywords: Unpack[ModelKeywords],
) -> Report:
    """Do what `python -m verify` does, and write nothing. A mismatch is in the report, not raised."""
    packages = UserPackages.of_caller()
    with our_packages():
        from qship.loading.source import ModelOptions, comma_list
        from verify._check import Plan, check_files
        from verify.reference import as_model
        from verify.tolerance import Limits

        names = comma_list(runtimes) if isinstance(runtimes, str) else runtimes
        plan = Plan(names, boards, seed, inputs, Limits(atol, rtol, min_agreement))
        return check_files(
            as_model(model, packages), list(map(Path, files)), ModelOptions(**model_keywords), plan
        )
