"""Finding a precision that passes: for `--precision auto`, and as the remedy for a named one that failed."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol

from export.backends.interface import Backend, Row
from export.converted import Converted
from export.gate import RoundingError
from export.rehearsal import Rehearsal
from export.search import Search
from qship import BadInputError, CheckFailedError
from qship.settings.exporting import GraphSettings, OnnxSettings
from qship.settings.precision import PRESETS
from verify.evidence import Evidence

# Each is tried where the one before it has failed.
_NARROW_TO_WIDE = ("int4-weights", "int8", "int8-dynamic", "int8-weights", "fp16", "fp32")
_QUICK = 10  # A search for a remedy may take about this many seconds.


Rounding = GraphSettings | OnnxSettings


class TooLargeError(CheckFailedError):
    """A file is over --max-size."""

    size = 0


class Attempt(Protocol):
    def __call__(self, settings: Rounding, evidence: Evidence | None = None, /) -> Converted:
        """Converts the model with other settings, and runs the gate if they ask for it."""


def needs_calibration(backend: Backend) -> bool:
    """auto does only where it cannot round weights alone."""
    settings = backend.settings
    if isinstance(settings, Rounding) and settings.precision == "auto":
        return _has_integer_ports(settings) or not has_precision(backend, "int8-weights")
    return PRESETS[settings.file_precision].is_integer


def require_kept_precisions(backend: Backend) -> None:
    """A back end refuses the precisions that it lacks."""
    if isinstance(settings := backend.settings, GraphSettings):
        for _, precision in settings.kept:
            type(backend)(_named(settings, precision))


def offered(backend: Backend) -> list[str]:
    """The precisions that the target has, from narrow to wide."""
    return [name for name in _NARROW_TO_WIDE if has_precision(backend, name)]


def has_precision(backend: Backend, precision: str) -> bool:
    assert isinstance(backend.settings, Rounding)
    try:
        type(backend)(_named(backend.settings, precision))
    except BadInputError:
        return False
    return True


def smallest_passing(
    settings: Rounding, backend: Backend, rehearsal: Rehearsal, search: Search | None, attempt: Attempt
) -> Converted:
    """Without a search, as for ONNX or a network trained in int8, one precision serves all layers."""
    most, is_real = settings.max_size, rehearsal.fitting.is_real
    precisions = _for_layers(offered(backend), is_real)
    # Noise says too little of what four bits lose, so without samples only a budget asks for them.
    usual = [name for name in precisions if is_real or name != "int4-weights"]
    if not search:
        names = usual if isinstance(settings, OnnxSettings) else ["int8", "fp32"]
        return _first_named(settings, names, rehearsal, attempt)
    passing = 0
    for plan in search.plans(usual):
        if most and (passing := search.size(plan)) > most:
            break
        with suppress(RoundingError, TooLargeError):
            return _chosen(search.settings(plan), search.rows(plan, has_margin=True), attempt)
    if not most:
        return _first_named(
            settings, [name for name in usual if name in ("fp16", "fp32")], rehearsal, attempt
        )
    # The margin and the speed give way to the budget. The gate's verdict stays the same.
    room = most
    while (size := search.size(plan := search.fitting(precisions, room))) <= room:
        try:
            return _chosen(search.settings(plan), search.rows(plan, has_margin=False), attempt)
        except TooLargeError as error:  # More samples calibrate it now, which may add a few ops.
            room = size - 2 * (error.size - most)
        except RoundingError as error:
            larger = f"One of about {passing:,} bytes passed in the search. " if passing > most else ""
            raise CheckFailedError(
                f"No file within --max-size {most:,} passes. The best has {size:,} bytes:\n{error.cause}",
                f"{larger}Raise --max-size, or ask less with --min-agreement or --atol.",
            ) from None
    raise CheckFailedError(
        f"At its narrowest the file takes about {size + most - room:,} bytes, over --max-size {most:,}.",
        "Only a smaller network would fit.",
    )


def _chosen(settings: Rounding, rows: list[Row], attempt: Attempt) -> Converted:
    choice: dict[str, object] = {"precision": settings.precision}
    if isinstance(settings, GraphSettings):
        choice["keep"] = settings.keep
    return replace(attempt(settings), chosen=rows, choice=choice)


def _first_named(
    settings: Rounding, precisions: list[str], rehearsal: Rehearsal, attempt: Attempt
) -> Converted:
    *narrower, widest = ["int8"] if _has_integer_ports(settings) else precisions
    for name in narrower:
        with suppress(RoundingError, TooLargeError, BadInputError):
            named = _named(settings, name)
            if rehearsal.passes(attempt(replace(named, verify=False), rehearsal.evidence).file):
                return _chosen(named, [("searched", rehearsal.described(has_margin=True))], attempt)
    return _chosen(_named(settings, widest), [], attempt)


def tried_remedy(settings: Rounding, backend: Backend, search: Search | None, attempt: Attempt) -> str:
    """Names the nearest settings that pass the gate."""
    is_quick = search is not None and search.cost <= _QUICK
    for other in _alternatives(settings, backend, search, is_quick):
        with suppress(BadInputError, CheckFailedError):
            size = backend.size(attempt(replace(other, max_size=None)).file)
            remedy = f"This passes, at {size:,} bytes: {_changes(settings, other)}"
            if search and not is_quick and not _has_integer_ports(other):
                remedy += "\n--precision auto takes longer, and keeps only the layers wide that need it."
            return remedy
    return "No wider precision passes either."


def _alternatives(
    settings: Rounding, backend: Backend, search: Search | None, is_quick: bool
) -> Iterator[Rounding]:
    failed, precisions = settings.file_precision, offered(backend)
    if isinstance(settings, GraphSettings) and _has_integer_ports(settings) and not settings.split_outputs:
        yield replace(settings, split_outputs=True)
    if failed == "int8-full":
        if search and is_quick:
            yield from _searched(search, ["int8", "int16x8"])
        yield _named(settings, "int16x8")
    if failed in ("int8-full", "int16x8"):
        wider = precisions[precisions.index("int8") :]
    else:
        after = _NARROW_TO_WIDE[_NARROW_TO_WIDE.index(failed) + 1 :]
        # A file of rounded weights was meant to need no calibration.
        wider = [name for name in precisions if name in after and not PRESETS[name].is_integer]
        if search and is_quick:
            yield from _searched(search, _for_layers([failed, *wider], search.has_real_samples))
    if isinstance(settings, GraphSettings):
        settings = replace(settings, io_type=None, split_outputs=False)
    yield from (_named(settings, name) for name in wider)


def _searched(search: Search, precisions: list[str]) -> Iterator[GraphSettings]:
    with suppress(BadInputError):  # It must not take the place of the failure that is being reported.
        yield from map(search.settings, islice(search.plans(precisions, bisections=2), 2))


def _for_layers(precisions: list[str], has_real_samples: bool) -> list[str]:
    """int16x8 is slow, so it serves only where no other wide layer keeps its weights in 8 bits."""
    if not has_real_samples:
        return [name for name in precisions if not (PRESETS[name].is_integer or PRESETS[name].is_dynamic)]
    if "int8" in precisions and "int8-weights" not in precisions:
        return [*precisions, "int16x8"]
    return precisions


def _has_integer_ports(settings: Rounding) -> bool:
    return isinstance(settings, GraphSettings) and settings.stored_type != "float32"


def _named(settings: Rounding, precision: Any) -> Rounding:
    if isinstance(settings, OnnxSettings):
        return replace(settings, precision=precision)
    if PRESETS[precision].is_integer:
        return replace(settings, precision=precision, keep=())
    return replace(settings, precision=precision, keep=(), io_type=None, split_outputs=False)


def _changes(before: Rounding, after: Rounding) -> str:
    words = ["--precision", after.precision]
    if isinstance(before, OnnxSettings) or isinstance(after, OnnxSettings):
        return shlex.join(words)
    for item in after.keep:
        words += ["--keep", item]
    if after.split_outputs:
        words.append("--split-outputs")
    dropped = {
        "--io-type": before.io_type and not after.io_type,
        "--split-outputs": before.split_outputs and not after.split_outputs,
        "your --keep": before.keep and before.keep != after.keep,
    }
    without = " and ".join(flag for flag, is_dropped in dropped.items() if is_dropped)
    return f"{shlex.join(words)}, without {without}" if without else shlex.join(words)
