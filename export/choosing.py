"""Finding a precision that passes: for `--precision auto`, and as the remedy for a named one that failed."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from export.backends.interface import Backend
from export.converted import Converted
from export.gate import RoundingError
from export.search import Search
from qship import BadInputError, CheckFailedError
from qship.settings.exporting import GraphSettings
from qship.settings.precision import PRESETS

# Each is tried where the one before it has failed.
_NARROW_TO_WIDE = ("int4-weights", "int8", "int8-dynamic", "int8-weights", "fp16", "fp32")
_QUICK = 10  # A search for a remedy may take about this many seconds.


Attempt = Callable[
    [GraphSettings], Converted
]  # It converts the model with other settings, and runs the gate.


def needs_calibration(backend: Backend) -> bool:
    """auto does only where it cannot round weights alone."""
    settings = backend.settings
    if isinstance(settings, GraphSettings) and settings.precision == "auto":
        return settings.stored_type != "float32" or not has_precision(backend, "int8-weights")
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
    assert isinstance(backend.settings, GraphSettings)
    try:
        type(backend)(_named(backend.settings, precision))
    except BadInputError:
        return False
    return True


def smallest_passing(
    settings: GraphSettings, backend: Backend, search: Search | None, attempt: Attempt
) -> Converted:
    """There is no search for a network that was trained in int8, or that has no weights."""
    most, precisions = settings.max_size, offered(backend)

    def tried(chosen: GraphSettings) -> Converted:
        choice = {"precision": chosen.precision, "keep": chosen.keep}
        return replace(attempt(replace(chosen, max_size=None)), choice=choice)

    if not search:
        return _first_named(settings, ["int8", "fp32"], tried)
    precisions = _for_layers(precisions, search)
    # Noise says too little of what four bits lose, so without samples only a budget asks for them.
    usual = [name for name in precisions if search.has_real_samples or name != "int4-weights"]
    passing = 0
    for plan in search.plans(usual):
        if most and search.size(plan) > most:
            passing = search.size(plan)
            break
        with suppress(RoundingError):
            converted = tried(search.settings(plan))
            if not most or (passing := backend.size(converted.file)) <= most:
                return replace(converted, chosen=search.rows(plan, has_margin=True))
            break
    if not most:
        return _first_named(settings, [name for name in precisions if name in ("fp16", "fp32")], tried)
    # The margin and the speed give way to the budget. The gate's verdict stays the same.
    room = most
    while True:
        plan = search.fitting(precisions, room)
        if search.size(plan) > room:
            raise CheckFailedError(
                f"At its narrowest the file takes {search.size(plan):,} bytes, over --max-size {most:,}.",
                "Only a smaller network would fit.",
            )
        try:
            converted = tried(search.settings(plan))
        except RoundingError as error:
            larger = f"One of about {passing:,} bytes passed in the search." if passing else ""
            raise CheckFailedError(
                f"No file within --max-size {most:,} passes. The best, of {search.size(plan):,} bytes, "
                f"is refused:\n{error.cause}",
                f"{larger} Raise --max-size, or ask less with --min-agreement or --atol.".strip(),
            ) from None
        if (excess := backend.size(converted.file) - most) <= 0:
            return replace(converted, chosen=search.rows(plan, has_margin=False))
        room = search.size(plan) - excess


def tried_remedy(settings: GraphSettings, backend: Backend, search: Search | None, attempt: Attempt) -> str:
    """Names the nearest settings that pass the gate."""
    is_quick = search is not None and search.cost <= _QUICK
    for other in _alternatives(settings, backend, search, is_quick):
        with suppress(BadInputError, CheckFailedError):
            size = backend.size(attempt(replace(other, max_size=None, dump_ir=False)).file)
            remedy = f"This passes, at {size:,} bytes: {_changes(settings, other)}"
            if search and not is_quick and not other.split_outputs:
                remedy += "\n--precision auto takes longer, and keeps only the layers wide that need it."
            return remedy
    return "No wider precision passes either."


def _alternatives(
    settings: GraphSettings, backend: Backend, search: Search | None, is_quick: bool
) -> Iterator[GraphSettings]:
    failed, precisions = settings.file_precision, offered(backend)
    if settings.stored_type != "float32" and not settings.split_outputs:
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
            yield from _searched(search, _for_layers([failed, *wider], search))
    yield from (_named(replace(settings, io_type=None, split_outputs=False), name) for name in wider)


def _searched(search: Search, precisions: list[str]) -> Iterator[GraphSettings]:
    with suppress(BadInputError):  # It must not take the place of the failure that is being reported.
        yield from map(search.settings, islice(search.plans(precisions, bisections=2), 2))


def _for_layers(precisions: list[str], search: Search) -> list[str]:
    """int16x8 is slow, so it serves only where no other wide layer keeps its weights in 8 bits."""
    if not search.has_real_samples:
        return [name for name in precisions if not (PRESETS[name].is_integer or PRESETS[name].is_dynamic)]
    return (
        precisions if "int8-weights" in precisions or "int8" not in precisions else [*precisions, "int16x8"]
    )


def _first_named(settings: GraphSettings, precisions: list[str], tried: Attempt) -> Converted:
    *narrower, widest = precisions if settings.stored_type == "float32" else ["int8"]
    for name in narrower:
        with suppress(RoundingError, BadInputError):
            return tried(_named(settings, name))
    return tried(_named(settings, widest))


def _named(settings: GraphSettings, precision: Any) -> GraphSettings:
    if PRESETS[precision].is_integer:
        return replace(settings, precision=precision, keep=())
    return replace(settings, precision=precision, keep=(), io_type=None, split_outputs=False)


def _changes(before: GraphSettings, after: GraphSettings) -> str:
    words = ["--precision", after.precision]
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
