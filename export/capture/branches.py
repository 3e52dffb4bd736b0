"""This decides whether the values that `forward` reads into Python may be frozen.

Each is forced to what else it could be, within the stated ranges. Where that changes what is computed, real
inputs must be found that go that way, and the frozen path must give the same results on them all.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from export.capture.calls import BRANCHES, SIZE_READS, Place
from export.capture.findings import Hazard
from export.capture.probes import neighbours, other_values, probe_inputs
from export.capture.state import LatchFinder, Trials
from export.capture.watching import Read, Run, SamePath
from qship.arrays import Array

Inputs = list[Array]
Outcomes = frozenset[tuple[Place, bool]]

_MOST_JOINT_TRIALS = 32
_MOST_REPEATS = 32  # One branch may recur, in a loop or in a stack of layers.
_SHARED_VALUES = 3 * _MOST_REPEATS
_MOST_PATHS = 4
_LARGEST_ID = 2**19  # Larger integers would only overflow in a tensor.
_TRACED_SIZES = ("size", "shape", "numel", "nelement")  # The tracer follows these, unless they steer.
_NO_BRANCH = "Compute both sides and choose with torch.where"
_NO_NUMBER = "Keep it a tensor: leave out .item(), float(), int(), .tolist() and .numpy()"


@dataclass(frozen=True)
class Target:
    """A target is a read that is to be forced."""

    position: int
    read: Read
    most_values: int | None

    def values(self) -> Iterator[Any]:
        read = self.read
        return itertools.islice(
            other_values(read.value, read.place.constants, read.interval), self.most_values
        )


@dataclass(frozen=True)
class Detour:
    """A detour is another computation, to which forced reads led."""

    reads: tuple[Read, ...]  # They hold the values from before they were forced.
    run: Run
    needs_proof: bool = False  # The size that leads here may be that of an axis which never changes.

    def is_taken_by(self, run: Run) -> bool:
        if bool(run.failure) != bool(self.run.failure):
            return False
        if all(isinstance(read.value, bool) for read in self.reads):
            return {(read.place, not read.value) for read in self.reads} <= _outcomes(run)
        return not run.failure and run.fingerprints == self.run.fingerprints


@dataclass
class PathChoice:
    example: Inputs
    run: Run
    detours: list[Detour]
    wrong: Hazard | None = None
    others: list[Inputs] = field(default_factory=list)  # These inputs take other paths.


def find_detours(trials: Trials, example: Inputs, base: Run) -> list[Detour]:
    """A read that, when forced, only raises or changes nothing is a check, and gives none."""
    detours: list[Detour] = []
    decisive: set[Place] = set()
    latches = LatchFinder(trials, example, base)
    budget, usual = _MOST_JOINT_TRIALS, {read.place for read in base.reads}
    queue: deque[tuple[dict[int, Any], tuple[Read, ...], Target]] = deque(
        ({}, (target.read,), target) for target in worth_forcing(base.reads, 0)
    )
    while queue:
        forced, chain, target = queue.popleft()
        # Pairs of reads are many. One that only a forced path comes to is always tried.
        is_rationed = len(chain) > 1 and (chain[-1].place in usual or len(chain) > _MOST_PATHS)
        # A read that changes the path by itself would get the harmless ones beside it blamed.
        if any(read.place in decisive for read in chain) or (is_rationed and budget <= 0):
            continue
        budget -= is_rationed
        read, position, followed, found = target.read, target.position, set(), {}
        for value in target.values():
            run = trials.fresh(example, base, changes := forced | {position: value})
            if run.was_stopped or (run.failure and read.name not in BRANCHES):
                continue
            if run.fingerprints == base.fingerprints:
                latches.check(read, changes, run)
            is_plain = computes_otherwise(read, run, base)
            if is_plain or size_steers(trials, example, target, changes, run, base):
                run.outputs = None
                found[tuple(run.fingerprints)] = Detour(chain, run, needs_proof=not is_plain)
                if len(found) > _MOST_PATHS:  # It is a number, and no choice between a few paths.
                    break
                continue
            # `if a and b` shows only when both are forced.
            for later in worth_forcing(run.reads, position + 1):
                if later.read.place not in followed:
                    followed.add(later.read.place)
                    queue.append((changes, (*chain, later.read), later))
        if found:
            detours += found.values()
            decisive.add(read.place)
    return detours


def computes_otherwise(forced: Read, run: Run, base: Run) -> bool:
    if forced.name in _TRACED_SIZES:
        return run.calls != base.calls
    return run.fingerprints != base.fingerprints


def size_steers(
    trials: Trials,
    example: Inputs,
    target: Target,
    forced: dict[int, Any],
    run: Run,
    base: Run,
    decided: Mapping[int, bool] | None = None,
) -> bool:
    """A forced size changed only the calls' arguments. Tell whether Python chose them, or passed it on."""
    if target.read.name not in _TRACED_SIZES or run.fingerprints == base.fingerprints:
        return False
    one, other = (
        trials.boxed(example, run, values, lambda read: read.place == target.read.place, decided)
        for values in (forced, forced | {target.position: target.read.value})
    )
    return not (one.failure or other.failure) and one.fingerprints != other.fingerprints


def items_may_be_tensors(trials: Trials, example: Inputs, base: Run) -> bool:
    """A set, a dict, `is` and `isinstance` treat the result of `.item()` otherwise once it is a tensor."""

    def is_item(read: Read) -> bool:
        return read.name == "item" and read.varies

    queue: deque[dict[int, Any]] = deque([{}])
    seen: set[Place] = set()
    while queue:
        run = trials.fresh(example, base, forced := queue.popleft())
        if run.failure:
            continue
        if any(map(is_item, run.reads)):
            twin = trials.boxed(example, run, forced, is_item)
            if twin.was_stopped or not (twin.failure or twin.agrees(run)):
                return False
        if new := {read.place for read in run.reads} - seen:
            seen |= new
            for target in worth_forcing(trials.fresh(example, base, forced, bounded=True).reads, 0):
                if target.read.place in new and target.read.name in ("item", *BRANCHES):
                    values = (x for x in target.values() if not isinstance(x, int) or abs(x) < _LARGEST_ID)
                    queue += (forced | {target.position: value} for value in values)
    return True


def worth_forcing(reads: list[Read], start: int) -> list[Target]:
    """Of the numbers read at one place, the first and last get every value, and those between share some."""
    by_place: dict[Place, list[int]] = {}
    for position, read in enumerate(reads[start:], start):
        if read.varies and any(True for _ in other_values(read.value, (), read.interval)):
            by_place.setdefault(read.place, []).append(position)
    chosen: dict[int, int | None] = {}
    for positions in by_place.values():
        first, between, last = positions[0], positions[1:-1], positions[-1]
        if not isinstance(reads[first].value, bool):  # Each layer may read the same number again.
            ends = reads[first].fingerprint, reads[last].fingerprint
            between = [x for x in between if reads[x].fingerprint not in ends]
        between = between[: _MOST_REPEATS - 1]
        chosen |= {x: _SHARED_VALUES // len(between) for x in between} | {first: None, last: None}
    return [Target(position, reads[position], chosen[position]) for position in sorted(chosen)]


def judge(trials: Trials, example: Inputs, base: Run, samples: list[Inputs]) -> PathChoice:
    """The example's path may be wrong for some inputs, where another path suits them all."""
    first = _judge_path(trials, example, base, samples)
    if not first.wrong:
        return first
    for inputs in first.others:
        choice = _judge_path(trials, inputs, trials.fresh(inputs, base, bounded=True), [example, *samples])
        if not choice.wrong:
            return choice
    return first


def _judge_path(trials: Trials, example: Inputs, base: Run, samples: list[Inputs]) -> PathChoice:
    choice = PathChoice(example, base, detours := find_detours(trials, example, base))
    if not detours:
        return choice
    frozen, untaken = _Frozen(trials, example, base, detours), list(detours)
    # What leads to a read may decide it, and what only one side uses may tell the sides apart.
    constants = {number for x in detours for read in x.reads for number in read.constants}
    constants.update(*(x.run.constants ^ base.constants for x in detours))
    paths, places = {_outcomes(base)}, {read.place for read in base.reads}
    if not frozen.agrees(example, base):
        choice.wrong = _refusal(trials, detours[0].reads[0], example)
    pending: deque[Inputs] = deque()
    probes = itertools.chain(samples[:8], probe_inputs(example, constants, trials.ranges), samples[8:])
    for inputs in _after(pending, probes):
        run = trials.fresh(inputs, base, until_like=base)
        if run.failure is SamePath or not (run.failure or has_answer(inputs, run)):
            continue
        is_new_path = not run.failure and (
            _outcomes(run) not in paths or any(x.is_taken_by(run) for x in untaken)
        )
        if is_new_path and len(choice.others) < _MOST_PATHS:
            choice.others.append(inputs)
            pending += neighbours(inputs, trials.ranges)
        if not run.failure:
            paths.add(_outcomes(run))
        if not (run.failure or choice.wrong or frozen.agrees(inputs, run)):
            choice.wrong = _refusal(trials, _first_changed(base, run, detours), inputs)
        if choice.wrong and (not untaken or len(choice.others) == _MOST_PATHS):
            break
        if not (run.failure or choice.wrong) and (new := {read.place for read in run.reads} - places):
            places |= new  # That path has branches of its own.
            inner = find_detours(trials, inputs, trials.fresh(inputs, base, bounded=True))
            untaken += [x for x in inner if any(read.place in new for read in x.reads)]
        untaken = [
            x for x in untaken if not any(x.is_taken_by(y) or frozen.is_short_cut(x, y) for y in (run, base))
        ]
    untaken = [x for x in untaken if not x.needs_proof]
    if untaken and not choice.wrong:
        choice.wrong = _refusal(trials, untaken[0].reads[-1], None)
    return choice


def _after(urgent: deque[Inputs], probes: Iterable[Inputs]) -> Iterator[Inputs]:
    for probe in probes:
        yield probe
        while urgent:
            yield urgent.popleft()


class _Frozen:
    """Computes what the file would. Libraries take other paths when told that they are exported."""

    def __init__(self, trials: Trials, example: Inputs, base: Run, detours: list[Detour]) -> None:
        traced = trials.fresh(example, base, as_traced=True)
        self._trials, self._base, self._as_traced = trials, base, not traced.failure
        self._places = {read.place for read in traced.reads}
        places = {read.place for detour in detours for read in detour.reads}
        self._values: dict[int, Any] = {
            position: read.value
            for position, read in enumerate((base if traced.failure else traced).reads)
            if read.varies and (read.place in places or read.name in BRANCHES)
        }

    def is_short_cut(self, detour: Detour, run: Run) -> bool:
        """The code itself skips this test when traced, and it leads where a real input has led."""
        is_skipped = self._as_traced and all(read.place not in self._places for read in detour.reads)
        return is_skipped and not run.failure and run.fingerprints == detour.run.fingerprints

    def agrees(self, inputs: Inputs, run: Run) -> bool:
        return self._trials.fresh(inputs, self._base, self._values, as_traced=self._as_traced).agrees(run)


def _outcomes(run: Run) -> Outcomes:
    return frozenset((read.place, read.value) for read in run.reads if isinstance(read.value, bool))


def has_answer(inputs: Inputs, run: Run) -> bool:
    """An infinite output is an answer, as for a masked score, unless an infinite input only ran through."""
    assert run.outputs is not None
    if all(np.isfinite(x).all() for x in inputs):
        return not any(np.isnan(x).any() for x in run.outputs)
    return all(np.isfinite(x).all() for x in run.outputs)


def _first_changed(base: Run, run: Run, detours: Sequence[Detour]) -> Read:
    places = {read.place for detour in detours for read in detour.reads}
    pairs = zip(base.reads, run.reads, strict=False)
    return next((a for a, b in pairs if a.place in places and not a.is_like(b)), detours[0].reads[0])


def _refusal(trials: Trials, read: Read, inputs: Inputs | None) -> Hazard:
    is_branch = read.name in (*BRANCHES, *SIZE_READS)
    what = "a branch on the input's values" if is_branch else "a number taken from the input's values"
    remedy = _NO_BRANCH if is_branch else _NO_NUMBER
    if not any(trials.ranges):
        remedy += ". If the range of your inputs rules it out, state that with --input-range; samples cannot"
    harm = "Nothing rules out an input that changes it, on which the file would be wrong"
    if inputs is not None:
        intervals = (
            f"NaN in {spec.name}" if np.isnan(x).any() else f"{spec.name} from {x.min():.4g} to {x.max():.4g}"
            for spec, x in zip(trials.network.signature.inputs, inputs, strict=True)
        )
        harm = f"The file would be wrong on a sample with {', '.join(intervals)}"
    return Hazard(f"Tracing froze {what} at {read.place.shown}", remedy, harm)
