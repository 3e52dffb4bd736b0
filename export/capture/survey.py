"""Finding out, before tracing, what tracing would take for granted, and whether that does harm."""

import contextlib
import io
import itertools
import pickle
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from export.capture.calls import BRANCHES, SIZE_READS, Place
from export.capture.findings import Findings, Guess, Pinned
from export.capture.probes import other_values, probe_inputs
from export.capture.state import Trials
from export.capture.watching import Read, Run
from qship.arrays import Array, same_values
from qship.console import silenced_output
from qship.loading.network import Network

Inputs = list[Array]

_MOST_JOINT_TRIALS = 32
_MOST_PATHS = 4
_CALLS_FOR_STATE = 18
_TRACED_SIZES = ("size", "shape", "numel", "nelement")  # The tracer follows these, unless they steer.
_NO_BRANCH = "Compute both sides and choose with torch.where"
_NO_NUMBER = "Keep it a tensor: leave out .item(), float(), int(), .tolist() and .numpy()"
_NO_STATE = "Make it an argument of forward and return its new value, as nn.LSTM does"
_NO_ALIAS = "Use the form that returns a new tensor, such as x.clamp(...) for x.clamp_(...)"


def survey(network: Network, allowed: list[Inputs] | None) -> Findings:
    """`allowed` are samples of the only inputs that matter. It is empty until they are needed."""
    with network.code.running(f"running {network.arch}"), _undisturbed():
        trials = Trials(network)
        try:
            return _survey(trials, allowed)
        finally:
            trials.undo()


def _survey(trials: Trials, allowed: list[Inputs] | None) -> Findings:
    usual = trials.network.example
    for example in [*(allowed or ())[:8], [np.ones_like(x) for x in usual], usual]:
        trials.undo()
        if not (first := trials.call(example)).failure:
            break
    run = trials.call(example, first)
    findings = Findings(example, frozenset(run.calls))
    if first.failure:  # The exporter will say why.
        return findings
    if run.lost_write:
        cause = f"Tracing loses a write to memory that another tensor shares, at {run.lost_write.shown}"
        findings.lost_write = Guess(cause, _NO_ALIAS)
    remembered = next((origin.remembered for origin in run.origins if origin.remembered), None)
    is_counting = trials.advance_counters() and trials.call(example, run).recipes != run.recipes
    may_have_state = bool(remembered or is_counting or not _agree(run, first))
    kept = ", ".join(trials.changed()[:4])
    run = trials.fresh(example, first)
    suspects, steers = _suspects(trials, example, run)
    findings.pinned = _pinned(run.reads)
    if not (suspects or may_have_state):
        return findings
    if allowed == []:
        findings.needs_samples = True
        return findings
    constants = run.constants.union(*(read.place.constants for read in suspects))
    probes = allowed or list(probe_inputs(example, constants))
    if may_have_state:
        cause = "forward keeps state from one call to the next" + f" (in {kept})" * bool(kept)
        guess = Guess(cause + (f", and reads it at {remembered.shown}" if remembered else ""), _NO_STATE)
        if _depends_on_the_past(trials, example, probes):
            findings.wrong = replace(guess, harm="A file remembers nothing")
            return findings
        findings.unproven.append(guess)
    if suspects:
        _judge(findings, trials, run, suspects, probes, is_bounded=bool(allowed))
        findings.dynamo_may_help = not (steers or may_have_state) and all(
            x.name in ("item", "tolist") for x in suspects
        )
        if findings.dynamo_may_help:
            findings.pinned = _pinned([x for x in run.reads if x.place not in {y.place for y in suspects}])
    return findings


def _suspects(trials: Trials, example: Inputs, base: Run) -> tuple[list[Read], bool]:
    """The reads on which the outputs depend, and whether any decides which ops run.

    Each read is forced to other values. One that then only raises, or changes nothing, is a check.
    """
    suspects: dict[Place, Read] = {}
    steers, budget = False, _MOST_JOINT_TRIALS
    queue = deque(({}, position, read, read) for position, read in _first_reads(base.reads, 0))  # type: ignore[var-annotated]
    while queue:
        forced, position, read, root = queue.popleft()
        budget -= bool(forced)
        if root.place in suspects or (forced and budget < 0):
            continue
        followed = set()
        for value in other_values(read.value, read.place.constants):
            run = trials.fresh(example, base, changes := forced | {position: value})
            if run.was_stopped or (run.failure and read.name not in BRANCHES):
                continue
            if run.calls != base.calls if read.name in _TRACED_SIZES else run.recipes != base.recipes:
                suspects.setdefault(root.place, root)
                steers |= run.calls != base.calls
                break
            # `if a and b` shows only when both are forced.
            for later, other in _first_reads(run.reads, position + 1):
                if other.place not in followed and other.place not in suspects:
                    followed.add(other.place)
                    queue.append((changes, later, other, root))
        # Trials that include a read which is guilty by itself would blame the innocent.
        queue = deque(job for job in queue if not (job[0] and job[2].place in suspects))
    return list(suspects.values()), steers


def _first_reads(reads: list[Read], start: int) -> Iterable[tuple[int, Read]]:
    first: dict[Place, tuple[int, Read]] = {}
    for position, read in enumerate(reads[start:], start):
        if read.varies:
            first.setdefault(read.place, (position, read))
    return first.values()


def _judge(
    findings: Findings,
    trials: Trials,
    base: Run,
    suspects: list[Read],
    probes: list[Inputs],
    is_bounded: bool,
) -> None:
    """Look for an input on which the frozen values give another result. One path may suit all inputs."""
    places = {read.place for read in suspects}
    runs = [(x, run) for x in probes if _is_finite(run := trials.fresh(x, base))]

    def frozen_in(run: Run) -> dict[int, Any]:
        return {
            at: x.value
            for at, x in enumerate(run.reads)
            if x.varies and (x.place in places or x.name in BRANCHES)
        }

    def path(run: Run) -> bytes:
        return pickle.dumps(frozen_in(run))

    def counterexample(traced: Run) -> tuple[Inputs, Run] | None:
        frozen = frozen_in(traced)
        differing = ((x, run) for x, run in runs if path(run) != path(traced))
        return next(
            ((x, run) for x, run in differing if not _agree(trials.fresh(x, base, frozen), run)), None
        )

    found = counterexample(base)
    if found and all(read.name in BRANCHES for read in suspects):
        paths = {path(run): (x, run) for x, run in runs if path(run) != path(base)}
        for inputs, run in itertools.islice(paths.values(), _MOST_PATHS):
            if not counterexample(run):
                findings.example, findings.pinned, found = inputs, _pinned(run.reads), None
                break
    if not found:
        findings.unproven += map(_frozen, suspects[:3])
        return
    inputs, run = found
    changed = (
        a for a, b in zip(base.reads, run.reads, strict=False) if a.place in places and repr(a) != repr(b)
    )
    spans = ", ".join(
        f"{spec.name} from {x.min():.4g} to {x.max():.4g}"
        for spec, x in zip(trials.network.signature.inputs, inputs, strict=True)
    )
    guess = _frozen(next(changed, suspects[0]))
    narrow = (
        "" if is_bounded else ". If your inputs never change it, describe them with --input-range or --inputs"
    )
    findings.wrong = Guess(
        guess.cause, guess.remedy + narrow, f"The file would be wrong on a sample with {spans}"
    )


def _frozen(read: Read) -> Guess:
    is_branch = read.name in (*BRANCHES, *SIZE_READS)
    what = "a branch on the input's values" if is_branch else "a number taken from the input's values"
    return Guess(f"Tracing froze {what} at {read.place.shown}", _NO_BRANCH if is_branch else _NO_NUMBER)


def _depends_on_the_past(trials: Trials, example: Inputs, probes: list[Inputs]) -> bool:
    trials.undo()
    first = trials.call(example)
    for inputs in probes[:_CALLS_FOR_STATE]:
        trials.call(inputs)
        if not _agree(trials.call(example), first):
            return True
    return False


def _pinned(reads: Sequence[Read]) -> Pinned:
    pinned: Pinned = {}
    for read in reads:
        pinned.setdefault((read.place.site, read.place.line), []).append(read.value)
    return pinned


def _is_finite(run: Run) -> bool:
    return run.outputs is not None and not any(np.isnan(x).any() for x in run.outputs)


def _agree(a: Run, b: Run) -> bool:
    if a.outputs is None or b.outputs is None or len(a.outputs) != len(b.outputs):
        return False
    return all(same_values(x, y, 1e-5) for x, y in zip(a.outputs, b.outputs, strict=True))


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """The side of a check that is never taken may print, warn or open a debugger."""

    def carry_on(*args: Any, **kwargs: Any) -> None: ...

    saved = sys.stdin, sys.breakpointhook
    sys.stdin, sys.breakpointhook = io.StringIO(), carry_on
    try:
        with (
            silenced_output(),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            torch.no_grad(),
        ):
            yield
    finally:
        sys.stdin, sys.breakpointhook = saved
