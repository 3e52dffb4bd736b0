"""An independent check of a memory plan.

The planner reasons about lifetimes. The check instead plays the steps through, and notes what each write
destroys. It works out anew whether a step may overwrite its own operand. A buffer keeps its place at every
size, so it is taken at its largest, and only an overlap within a step is checked size by size.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from export.backends.compiled.program import ALIGNMENT, Block, Call, Condition, Loop, Program, Step, Trail
from export.backends.compiled.values import Buffer, View, leaves, views
from export.ir.sizes import is_exhaustive, largest, values_of


class InvalidPlanError(Exception):
    """The memory planner has a bug."""


class Plan(Protocol):
    size: int

    def home(self, buffer: Buffer) -> Buffer: ...

    def offset(self, buffer: Buffer) -> int: ...


def check_plan(program: Program, plan: Plan) -> None:
    intact: dict[Buffer, range] = {}  # These buffers still hold what was written to them.
    destroyed: set[Buffer] = set()
    steps = [*program.setup, *program.steps]
    for number, step in enumerate(_played(steps, _uses(steps))):
        if isinstance(step, set):
            intact = {buffer: place for buffer, place in intact.items() if buffer not in step}
            destroyed -= step
            continue
        if isinstance(step, Condition):
            if step.flag.buffer in destroyed:
                raise InvalidPlanError(f"Step {number} needs a condition that has been overwritten.")
            continue
        used = {*step.reads, *step.writes}
        if used & destroyed:
            raise InvalidPlanError(f"Step {number} needs a buffer that an earlier step has overwritten.")
        for buffer in step.writes:
            if buffer.role != "arena" or not buffer.nbytes or buffer in intact:
                continue
            own = range(plan.offset(buffer), plan.offset(buffer) + buffer.nbytes)
            if own.start < 0 or own.stop > plan.size or own.start % ALIGNMENT:
                raise InvalidPlanError(f"Step {number} writes outside the arena, or out of alignment.")
            for other in [x for x, its in intact.items() if its.start < own.stop and own.start < its.stop]:
                if other in used and not (buffer is step.target.buffer and _may_overwrite(step, other, plan)):
                    raise InvalidPlanError(f"Step {number} overwrites a buffer that it still needs.")
                del intact[other]
                destroyed.add(other)
            intact[buffer] = own
    prepared = {buffer for step in program.setup for buffer in step.writes}
    if prepared & destroyed & {x for step in program.steps for x in step.reads}:
        raise InvalidPlanError("A step overwrites what the setup has prepared, and the next call needs it.")


def _uses(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in steps for buffer in (*step.reads, *step.writes))


def _played(steps: Sequence[Step], uses: Counter[Buffer]) -> Iterator[Loop | Call | Condition | set[Buffer]]:
    """A block is played twice. After each turn comes the set of buffers that the next must compute anew."""
    for step in steps:
        if not isinstance(step, Block):
            yield step
            continue
        if step.condition:
            yield step.condition
        own = {buffer for buffer, count in _uses(step.steps).items() if count == uses[buffer]}
        for _ in range(2):
            yield from _played(step.steps, uses)
            yield own


def _may_overwrite(step: Loop | Call, operand: Buffer, plan: Plan) -> bool:
    def start(view: View) -> int:
        return plan.offset(view.buffer) + view.offset * view.buffer.itemsize

    target = step.target
    if isinstance(step, Loop):
        # A loop's pointers are `restrict`, so it must know that the two buffers are one.
        in_place = step.reduction is None and plan.home(operand) is plan.home(target.buffer)
        pairs = zip(leaves(step.value), views(step.value), strict=True)
        uses = [leaf for leaf, view in pairs if view.buffer is operand]
    else:
        uses = [x for x in step.arguments if isinstance(x, View) and x.buffer is operand]
        if len(uses) > 1 or operand in step.writes:
            return False
        if step.trail and step.trail.source.buffer is operand and not step.repeats:
            distance = start(target) - start(step.trail.source)
            if step.varies:
                return _always_stays_behind(step, step.trail, distance)
            return _stays_behind(step, step.trail, distance)
        in_place = step.replaces is not None and step.replaces.buffer is operand
        uses = [step.replaces] if step.replaces else []
    # Each element is read only to compute the element that takes its place.
    return in_place and all(
        isinstance(x, View)
        and x.is_contiguous
        and target.is_contiguous
        and (start(x), x.dtype) == (start(target), target.dtype)
        for x in uses
    )


def _stays_behind(call: Call, trail: Trail, distance: int) -> bool:
    """Whether a target that begins `distance` bytes after the source never reaches what is yet to be read."""
    lowest = np.arange(float(call.target.shape[0]))  # This becomes the first pixel that each output reads.
    for size, out_size, taps, stride, dilation, padding in trail.axes:
        first = np.arange(out_size) * stride - padding
        skipped = np.maximum(-(first // dilation), 0)  # These taps lie in the padding.
        first += skipped * dilation
        reads_any = (skipped < taps) & (first < size)
        lowest = np.add.outer(lowest * size, np.where(reads_any, first, np.inf)).ravel()
    pixels, itemsize = len(lowest), trail.source.buffer.itemsize
    starts = np.arange(0, pixels, trail.block)
    if trail.copies_first:
        starts = np.union1d(starts, np.arange(pixels - pixels % trail.block, pixels))
    stops = np.append(starts[1:], pixels)
    # Each turn's writes must end before the reads of every later turn, and of its own unless it copies first.
    reads = np.minimum.reduceat(lowest, starts) * trail.pixel_stride * itemsize
    written = distance + stops * call.target.shape[-1] * call.target.buffer.itemsize
    return bool((written[:-1] <= reads[1:]).all() if trail.copies_first else (written <= reads).all())


def _always_stays_behind(call: Call, trail: Trail, distance: int) -> bool:
    """The same at every choice of the sizes. It asks a little more, so that each axis can be taken alone."""
    batch, outputs = call.target.shape[0], call.target.shape[-1] * call.target.buffer.itemsize
    if not all(is_exhaustive(size) for axis in trail.axes for size in (batch, *axis)):
        return False
    # When a pixel is read, the writes have come this far beyond where it reads.
    ahead = values_of(distance) + (0 if trail.copies_first else values_of(trail.block)) * outputs
    read_step, write_step = trail.pixel_stride * trail.source.buffer.itemsize, outputs
    for size, out_size, _, stride, _, padding in [*reversed(trail.axes), (batch, batch, 1, 1, 1, 0)]:
        # Past the padding, reads and writes both advance evenly, so there only the last output counts.
        last = values_of(out_size) - 1
        places = (np.minimum(place, last) for place in [*range(max(largest(padding), 0) + 2), last])
        gains = [x * write_step - np.maximum(x * stride - values_of(padding), 0) * read_step for x in places]
        ahead = ahead + functools.reduce(np.maximum, gains)
        read_step, write_step = read_step * values_of(size), write_step * values_of(out_size)
    return bool(np.all(ahead <= 0))
