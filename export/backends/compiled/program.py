"""A compiled network: loops and calls of kernels, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from export.backends.compiled.values import Buffer, Expression, Value, View, views
from qship.arrays import Shape

ALIGNMENT = 16  # The arena and each buffer in it begin at a multiple of this many bytes.


@dataclass(frozen=True)
class Reduction:
    start: float
    template: str  # C that combines the result so far, {0}, with the next value, {1}.
    running: bool = False  # Whether each partial result is stored, along the last axis.


@dataclass(frozen=True, eq=False)
class Loop:
    """Stores a value. With a reduction, the target's strides are 0 on the axes that are reduced."""

    target: View
    value: Value
    reduction: Reduction | None = None

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in views(self.value)]

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]


@dataclass(frozen=True)
class Struct:
    """A constant that a kernel takes by pointer. Its fields are in the order of their declaration."""

    type: str
    fields: Mapping[str, object]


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

    @property
    def reads(self) -> list[Buffer]:
        writes = self.writes
        return [x.buffer for x in self.arguments if isinstance(x, View) and x.buffer not in writes]

    @property
    def writes(self) -> list[Buffer]:
        return [view.buffer for view in (self.target, *self.scratch) if view]


Step = Loop | Call


@dataclass
class Program:
    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]
    setup: list[Step] = field(default_factory=list)  # What runs once, when the weights are loaded.

    @property
    def has_floats(self) -> bool:
        """Without floats, every processor gives the same bits."""
        values = [step.value if isinstance(step, Loop) else step.target for step in self.steps]
        return any(map(_has_floats, values))

    def drop_unused_steps(self) -> None:
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if step.target.buffer in needed:
                needed.update(step.reads)
                kept.append(step)
        self.steps = kept[::-1]

    def hoist_constant_steps(self) -> None:
        """Move to the setup whatever does not depend on the inputs."""
        varying = {*self.inputs, *self.outputs}
        for step in self.steps:
            if not varying.isdisjoint(step.reads):
                varying.add(step.target.buffer)
        self.setup = [step for step in self.steps if step.target.buffer not in varying]
        self.steps = [step for step in self.steps if step.target.buffer in varying]


def _has_floats(value: object) -> bool:
    if isinstance(value, Expression):
        return value.dtype == "float32" or any(map(_has_floats, value.operands))
    return isinstance(value, View) and value.dtype == "float32"
