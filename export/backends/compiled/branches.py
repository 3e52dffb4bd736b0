"""The graph computes both sides of a branch, and selects. Compiled code runs only the side that is taken."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from export.backends.compiled.program import Block, Condition, Program, Step
from export.backends.compiled.values import Buffer


def sink_into_branches(program: Program) -> None:
    """Moves each step that only one side of a branch needs into that side."""
    if any(isinstance(step, Block) for step in program.steps):
        reads = Counter(buffer for step in program.steps for buffer in step.reads)
        program.steps = _sunk(program.steps, reads)


def _sunk(steps: Sequence[Step], reads: Counter[Buffer]) -> list[Step]:
    kept: list[Step] = []
    nearest: dict[Condition, Block] = {}  # A branch with several results has a block for each, on each side.
    reads_under = defaultdict[Buffer, Counter[Condition]](Counter)
    written_later: set[Buffer] = set()

    def only_user(step: Step) -> Condition | None:
        if any(buffer.role != "arena" or buffer in written_later for buffer in step.writes):
            return None
        own = Counter(step.reads)
        for condition in {each for buffer in step.writes for each in reads_under[buffer]}:
            if all(reads_under[x][condition] + own[x] == reads[x] for x in step.writes):
                return condition
        return None

    def note(step: Step, condition: Condition) -> None:
        for buffer in step.reads:
            reads_under[buffer][condition] += 1

    for step in reversed(steps):
        if condition := only_user(step):
            nearest[condition].steps.insert(0, step)
            note(step, condition)
            continue
        written_later.update(step.writes)
        if isinstance(step, Block) and step.condition:
            for each in step.steps:
                note(each, step.condition)
            nearest[step.condition] = step
        kept.append(step)
    return [replace(x, steps=_sunk(x.steps, reads)) if isinstance(x, Block) else x for x in reversed(kept)]
