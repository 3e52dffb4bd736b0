"""An independent check of a memory plan.

The planner reasons about lifetimes. The check instead plays the steps through, and notes what each write
destroys. It works out anew whether a step may overwrite its own operand.
"""

from typing import Protocol

import numpy as np

from export.backends.compiled.program import ALIGNMENT, Call, Loop, Program, Step, Trail
from export.backends.compiled.values import Buffer, View, leaves, views


class InvalidPlanError(Exception):
    """The memory planner has a bug."""


class Plan(Protocol):
    size: int

    def home(self, buffer: Buffer) -> Buffer: ...

    def offset(self, buffer: Buffer) -> int: ...


def check_plan(program: Program, plan: Plan) -> None:
    intact: dict[Buffer, range] = {}  # These buffers still hold what was written to them.
    destroyed: set[Buffer] = set()
    for number, step in enumerate([*program.setup, *program.steps]):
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
    prepared = {step.target.buffer for step in program.setup}
    if prepared & destroyed & {x for step in program.steps for x in step.reads}:
        raise InvalidPlanError("A step overwrites what the setup has prepared, and the next call needs it.")


def _may_overwrite(step: Step, operand: Buffer, plan: Plan) -> bool:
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
            return _stays_behind(step, step.trail, start(target) - start(step.trail.source))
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
