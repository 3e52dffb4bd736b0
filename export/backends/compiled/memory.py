"""Where in the arena each buffer lies. Buffers share memory when their lives do not overlap, when a step
works in place, and when a layer's output trails its input closely enough not to catch up with it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from export.backends.compiled.memory_check import check_plan
from export.backends.compiled.program import ALIGNMENT, Block, Call, Loop, Program, Step, flattened
from export.backends.compiled.values import Address, Buffer, leaves
from export.ir.sizes import smallest

_MOST_RETRIES = 40


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


@dataclass(eq=False)
class _Life:
    size: int
    first: float
    last: float
    # For each other life at the same time: this one may not begin strictly between these distances from it.
    clashes: dict["_Life", tuple[int, int]] = field(default_factory=dict)


class MemoryPlan:
    def __init__(self, program: Program) -> None:
        steps = list(flattened([*program.setup, *program.steps]))
        self._alignment = program.alignment
        self._lives = _lives(program)
        _outlast_blocks(list(self._lives.values()), [*program.setup, *program.steps], 0)
        self._homes: dict[Buffer, Buffer] = {}
        self._work_in_place(steps)
        self._note_clashes(steps)
        self._offsets = _arrange(list(self._lives.values()))
        self.size = max(_height(self._offsets), ALIGNMENT)
        check_plan(program, self)

    def home(self, buffer: Buffer) -> Buffer:
        """Buffers that replace each other in place have the same home."""
        return self._homes.get(buffer, buffer)

    def offset(self, buffer: Buffer) -> int:
        return self._offsets[self._lives[self.home(buffer)]]

    def _work_in_place(self, steps: list[Loop | Call]) -> None:
        writers = Counter(step.target.buffer for step in steps)
        for time, step in enumerate(steps):
            target = step.target.buffer
            if target not in self._lives or writers[target] > 1:
                continue
            for source in map(self.home, _replaceable(step)):
                life = self._lives.get(source)
                if (
                    life
                    and life.last == time
                    and (source.dtype, source.count) == (target.dtype, target.count)
                ):
                    self._homes[target] = source
                    life.last = self._lives.pop(target).last
                    break

    def _note_clashes(self, steps: list[Loop | Call]) -> None:
        alive: list[_Life] = []
        for life in sorted(self._lives.values(), key=lambda each: each.first):
            alive = [other for other in alive if other.last >= life.first]
            for other in alive:
                life.clashes[other], other.clashes[life] = (-life.size, other.size), (-other.size, life.size)
            alive.append(life)
        for time, step in enumerate(steps):
            if isinstance(step, Call) and step.trail and step.reads.count(step.trail.source.buffer) == 1:
                view, lead = step.trail.source, step.trail.lead
                source, target = (self._lives.get(self.home(x.buffer)) for x in (view, step.target))
                if source and target and source.last == time == target.first:
                    lead -= smallest(view.offset) * view.buffer.itemsize
                    lead = min(aligned(lead, self._alignment), target.size)
                    source.clashes[target] = (-source.size, lead)
                    target.clashes[source] = (-lead, source.size)


def _uses(steps: Sequence[Step], flags: Sequence[Buffer] = ()) -> Iterator[list[Buffer]]:
    """Yields the buffers of each loop and call. It needs the conditions under which it runs, too."""
    for step in steps:
        if isinstance(step, Block):
            yield from _uses(step.steps, [*flags, step.condition.flag.buffer] if step.condition else flags)
        else:
            yield [*flags, *step.reads, *step.writes]


def _lives(program: Program) -> dict[Buffer, _Life]:
    lives: dict[Buffer, _Life] = {}
    setup = len(list(flattened(program.setup)))
    for time, buffers in enumerate(_uses([*program.setup, *program.steps])):
        for buffer in buffers:
            if buffer.role == "arena":
                life = lives.setdefault(buffer, _Life(aligned(buffer.nbytes, program.alignment), time, time))
                life.last = math.inf if life.first < setup <= time else time
    return lives


def _outlast_blocks(lives: list[_Life], steps: Sequence[Step], time: int) -> int:
    """What is used both within a block and outside it lives through all of it. Returns the time after."""
    for step in steps:
        if not isinstance(step, Block):
            time += 1
            continue
        start, time = time, _outlast_blocks(lives, step.steps, time)
        for life in lives:
            if life.first < start <= life.last or life.first < time <= life.last:
                life.first, life.last = min(life.first, start), max(life.last, time - 0.5)
    return time


def _replaceable(step: Loop | Call) -> Iterator[Buffer]:
    """Yields the buffers whose every element is read only to compute the same element of the target."""
    if not isinstance(step, Loop):
        if step.replaces and step.replaces.is_whole and step.reads.count(step.replaces.buffer) == 1:
            yield step.replaces.buffer
    elif step.reduction is None and step.target.is_whole:
        in_step: dict[Buffer, bool] = {}
        for leaf in leaves(step.value):
            buffer = (leaf.view if isinstance(leaf, Address) else leaf).buffer
            in_step[buffer] = in_step.get(buffer, True) and not isinstance(leaf, Address) and leaf.is_whole
        yield from (buffer for buffer, fits in in_step.items() if fits)


def _arrange(lives: list[_Life]) -> dict[_Life, int]:
    """Places them greedily, in three orders. Whatever ends up on top then goes first, while that may help."""
    plans = []
    latest_first = sorted(lives, key=lambda x: -x.first)
    scratch_last = sorted(latest_first, key=lambda x: x.first == x.last)
    for order in (sorted(lives, key=lambda x: -x.size), latest_first, scratch_last):
        for _ in range(max(1, min(_MOST_RETRIES, 4000 // (len(lives) + 1)))):
            offsets = _place(order)
            plans.append(offsets)
            height = _height(offsets)
            order = sorted(order, key=lambda x: offsets[x] + x.size < height)
    return min(plans, key=_height)


def _place(order: list[_Life]) -> dict[_Life, int]:
    offsets: dict[_Life, int] = {}
    for life in order:
        barred = [
            (offsets[x] + low, offsets[x] + high) for x, (low, high) in life.clashes.items() if x in offsets
        ]
        offset = 0
        for low, high in sorted(barred):
            if low < offset < high:
                offset = high
        offsets[life] = offset
    return offsets


def _height(offsets: dict[_Life, int]) -> int:
    return max((offset + life.size for life, offset in offsets.items()), default=0)
