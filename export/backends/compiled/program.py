"""A compiled network: loops and calls of kernels, in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from export.backends.compiled.values import Buffer, Expression, Value, View, views
from export.ir.sizes import Size
from qship.arrays import Shape

ALIGNMENT = 16  # The arena and each buffer in it begin at a multiple of this many bytes.


@dataclass(frozen=True)
class Reduction:
    start: float
    template: str  # C that combines the result so far, {0}, with the next value, {1}.
    running: bool = False  # Whether each partial result is stored, along the last axis.
    rounds: bool = (
        False  # Whether it is a sum of floats, in which a small term may vanish beside a large total.
    )


@dataclass(frozen=True, eq=False)
class Loop:
    """Stores a value. With a reduction, the target's strides are 0 on the axes that are reduced."""

    target: View
    value: Value
    reduction: Reduction | None = None
    label: str = ""

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in views(self.value)]

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]

    @property
    def varies(self) -> bool:
        return any(view.varies for view in (self.target, *views(self.value)))


@dataclass(frozen=True)
class Struct:
    """A constant that a kernel takes by pointer. Its fields are in the order of their declaration."""

    type: str
    fields: Mapping[str, object]

    @property
    def varies(self) -> bool:
        return _varies(self.fields)


Argument = View | Struct | float | None


@dataclass(frozen=True)
class Trail:
    """Declares that a kernel slides a window over its input in order, so its output may follow behind."""

    source: View
    lead: int  # The target must begin at least this many bytes before the source.
    axes: Sequence[tuple[int, ...]]  # These are the window's qs_axis structs, for the height and the width.
    pixel_stride: int
    block: int  # The kernel takes this many output pixels at a time.
    # It reads a whole block before it writes any of it, and takes the pixels that are left over one by one.
    copies_first: bool


@dataclass(frozen=True, eq=False)
class Call:
    header: str
    function: str
    arguments: Sequence[Argument]
    target: View
    scratch: Sequence[View | None] = ()
    repeats: Shape = ()  # Loops around the call. Each pointer moves by its view's first strides.
    replaces: View | None = None  # An argument that is read just where the target is then written.
    trail: Trail | None = None
    label: str = ""  # The op that it serves, and the shape of its result.

    @property
    def reads(self) -> list[Buffer]:
        writes = self.writes
        return [x.buffer for x in self.arguments if isinstance(x, View) and x.buffer not in writes]

    @property
    def writes(self) -> list[Buffer]:
        return [view.buffer for view in (self.target, *self.scratch) if view]

    @property
    def varies(self) -> bool:
        return _varies((*self.arguments, *self.repeats))


class Condition(NamedTuple):
    flag: View  # It is one boolean.
    wanted: bool


@dataclass(frozen=True, eq=False)
class Block:
    """Steps that run `count` times: a loop, a variant, whose count is 1 or 0, or one side of a branch."""

    count: int
    steps: list["Step"]
    condition: Condition | None = None

    @property
    def reads(self) -> list[Buffer]:
        flags = [self.condition.flag.buffer] if self.condition else []
        return flags + [buffer for step in self.steps for buffer in step.reads]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for step in self.steps for buffer in step.writes]

    @property
    def varies(self) -> bool:
        return _varies((self.count, self.condition, *self.steps))


Step = Loop | Call | Block


def flattened(steps: Iterable[Step]) -> Iterator[Loop | Call]:
    for step in steps:
        if isinstance(step, Block):
            yield from flattened(step.steps)
        else:
            yield step


def separate(steps: Sequence[Step], changing: set[Buffer]) -> tuple[list[Step], list[Step]]:
    """Returns the steps that do not depend on those buffers, and then the rest, whose writes join the set."""
    for step in steps:
        if not (changing.isdisjoint(step.reads) and changing.isdisjoint(step.writes)):
            changing.update(step.writes)
    steady = [step for step in steps if changing.isdisjoint(step.writes)]
    return steady, [step for step in steps if not changing.isdisjoint(step.writes)]


@dataclass
class Program:
    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]
    setup: list[Step] = field(default_factory=list)  # What runs once, when the weights are loaded.
    alignment: int = ALIGNMENT  # Some machines want more.

    @property
    def has_floats(self) -> bool:
        """Without floats, every processor gives the same bits."""
        values = [step.value if isinstance(step, Loop) else step.target for step in flattened(self.steps)]
        return any(map(_has_floats, values))

    def drop_unused_steps(self) -> None:
        self.steps = _needed_steps(self.steps, set(self.outputs))

    def hoist_constant_steps(self) -> None:
        """Moves to the setup whatever depends neither on the inputs nor on their sizes."""
        sized = (buffer for step in self.steps if step.varies for buffer in step.writes)
        self.setup, self.steps = separate(self.steps, {*self.inputs, *self.outputs, *sized})


def _needed_steps(steps: Sequence[Step], needed: set[Buffer]) -> list[Step]:
    """Adds what they read to `needed`."""
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Block):
            known = -1
            while known < len(needed):  # A turn may need what the end of the turn before has written.
                known, body = len(needed), _needed_steps(step.steps, needed)
            if body:
                kept.append(replace(step, steps=body))
                needed.update(kept[-1].reads)
        elif step.target.buffer in needed:
            needed.update(step.reads)
            kept.append(step)
    return kept[::-1]


def _varies(part: object) -> bool:
    if isinstance(part, Mapping | tuple):
        return any(map(_varies, part.values() if isinstance(part, Mapping) else part))
    return isinstance(part, Size) or getattr(part, "varies", False)


def _has_floats(value: object) -> bool:
    if isinstance(value, Expression):
        return value.dtype == "float32" or any(map(_has_floats, value.operands))
    return isinstance(value, View) and value.dtype == "float32"
