"""One loop as a C function. Loops that differ only in where their buffers lie give the same text."""

import math
from collections.abc import Callable

from export.backends.compiled.moves import runs
from export.backends.compiled.program import Loop, Reduction
from export.backends.compiled.syntax import C_TYPES, literal
from export.backends.compiled.values import Address, Buffer, Expression, Value, View, views
from export.ir.sizes import Size, largest
from qship.arrays import Shape

_LANES = (16, 8, 4)  # A reduction keeps this many results at once, so that it vectorises.
_LONGEST_SUM = 256  # A lane adds up at most this many floats in one go.

Axis = tuple[int, Shape]  # Its size, and its stride in the target and then in each view.


class LoopWriter:
    def __init__(self, loop: Loop, home: Callable[[Buffer], Buffer]) -> None:
        """`home` gives one buffer for all that share their memory."""
        self._loop, self._home = loop, home
        self._views = list(dict.fromkeys([loop.target, *views(loop.value)]))
        self._counters: list[tuple[str, Shape]] = []
        self._lines: list[str] = []
        self._depth, self._variables = 1, 0
        # The function is called with these.
        self.pointers, self.sizes = [loop.target], list[int]()
        axes = runs(loop.target.shape, [view.strides for view in self._views])
        if loop.reduction is None:
            self._open(axes)
            self._add(f"{self._element(loop.target)} = {self._compute(loop.value)};")
        elif loop.reduction.running:
            self._scan(loop.reduction)
        else:
            self._reduce(axes, loop.reduction)
        self._close(self._depth - 1)

    @property
    def text(self) -> str:
        """The function's parameters and body."""
        parameters = (
            f"{'const ' if place else ''}{C_TYPES[view.dtype]} *QS_RESTRICT p{place}"
            for place, view in enumerate(self.pointers)
        )
        sizes = (f"int32_t n{place}" for place in range(len(self.sizes)))
        return f"({', '.join([*parameters, *sizes])}) {{\n" + "\n".join(self._lines) + "\n}"

    def _scan(self, reduction: Reduction) -> None:
        *outer, size = self._loop.target.shape
        self._open(runs(outer, [view.strides[:-1] for view in self._views]))
        self._add(f"{C_TYPES[self._loop.target.dtype]} r = {literal(reduction.start)};")
        self._open([(size, tuple(view.strides[-1] for view in self._views))])
        self._combine(reduction, "r", self._compute(self._loop.value))
        self._add(f"{self._element(self._loop.target)} = r;")

    def _reduce(self, axes: list[Axis], reduction: Reduction) -> None:
        size, steps = axes.pop() if axes else (1, (0,) * len(self._views))
        lanes = _lanes(size)
        kept, reduced = [axis for axis in axes if axis[1][0]], [axis for axis in axes if not axis[1][0]]
        # The lanes may leave a rest, which is taken one by one.
        rest_start = size // lanes * lanes
        if rest_start != size and steps[0]:
            self._open([*kept, (size, steps)], rest_start)
            self._accumulate(reduction, reduced, (1, steps))
            self._add(f"{self._element(self._loop.target)} = r[0];")
            self._close(len(kept) + 1)
        blocks = [] if size == lanes else [(size // lanes, tuple(step * lanes for step in steps))]
        self._open(kept + blocks if steps[0] else kept)
        self._accumulate(reduction, reduced if steps[0] else reduced + blocks, (lanes, steps))
        if steps[0]:
            lane = self._open([(lanes, steps)])
            self._add(f"{self._element(self._loop.target)} = r[{lane}];")
            return
        if lanes > 1:
            lane = self._open([(lanes - 1, steps)])
            self._combine(reduction, "r[0]", f"r[{lane} + 1]")
            self._close(1)
        if rest_start != size:
            self._open([*reduced, (size, steps)], rest_start)
            self._combine(reduction, "r[0]", self._compute(self._loop.value))
            self._close(len(reduced) + 1)
        self._add(f"{self._element(self._loop.target)} = r[0];")

    def _accumulate(self, reduction: Reduction, axes: list[Axis], lanes: Axis) -> None:
        """Leaves each lane's result in `r`. A long sum is taken in parts, so that it keeps its digits."""
        each_lane = f"for (int lane = 0; lane < {lanes[0]}; lane++)"
        terms = largest(math.prod(size for size, _ in axes))
        in_parts = reduction.rounds and terms > _LONGEST_SUM
        self._add(f"{C_TYPES[self._loop.target.dtype]} r[{lanes[0]}];")
        self._add(f"{each_lane} r[lane] = {literal(reduction.start)};")
        if in_parts:
            self._add(f"float total[{lanes[0]}] = {{0}};")
            self._add("int32_t terms = 0;")
        lane = self._open([*axes, lanes])
        self._combine(reduction, f"r[{lane}]", self._compute(self._loop.value))
        self._close(1)
        if in_parts:
            self._add(f"if (++terms < {math.isqrt(terms)}) continue;")
            self._add(f"{each_lane} total[lane] += r[lane], r[lane] = 0;")
            self._add("terms = 0;")
        self._close(len(axes))
        if in_parts:
            self._add(f"{each_lane} r[lane] += total[lane];")

    def _combine(self, reduction: Reduction, result: str, value: str) -> None:
        kind = C_TYPES[self._loop.target.dtype]
        self._add(f"{result} = ({kind})({reduction.template.format(result, value)});")

    def _open(self, axes: list[Axis], start: int = 0) -> str:
        """Returns the innermost counter, which begins at `start`."""
        name = ""
        for place, (size, steps) in enumerate(axes, 1):
            name, first = f"i{len(self._counters)}", self._size(start if place == len(axes) else 0)
            self._add(f"for (int32_t {name} = {first}; {name} < {self._limit(size)}; {name}++) {{")
            self._counters.append((name, steps))
            self._depth += 1
        return name

    def _close(self, count: int) -> None:
        for _ in range(count):
            self._counters.pop()
            self._depth -= 1
            self._add("}")

    def _add(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    def _compute(self, value: Value | Address) -> str:
        """Adds the lines that compute it, and returns its name."""
        if isinstance(value, Address):
            return "({} + {})".format(*self._place(value.view))
        kind = C_TYPES[value.dtype]
        if isinstance(value, Expression):
            text = value.template.format(*map(self._compute, value.operands))
            text = text if kind == "float" else f"({kind})({text})"
        elif value.buffer.role == "index":
            text = self._index(value, value.offset)
        elif value.buffer.data is not None and value.buffer.count == 1 and value.dtype != "float16":
            text = literal(value.buffer.data[0])
        else:
            text = self._element(value)
        self._variables += 1
        self._add(f"{kind} v{self._variables} = {text};")
        return f"v{self._variables}"

    def _element(self, view: View) -> str:
        return "{}[{}]".format(*self._place(view))

    def _place(self, view: View) -> tuple[str, str]:
        """What is written is reached through one pointer alone, as `restrict` promises."""
        key = self._home(view.buffer)
        for place, pointer in enumerate(self.pointers):
            if self._home(pointer.buffer) is key:
                return f"p{place}", self._index(view, view.offset - pointer.offset)
        self.pointers.append(view)
        return self._place(view)

    def _index(self, view: View, offset: int) -> str:
        place = self._views.index(view)
        terms = [
            name if steps[place] == 1 else f"{name} * {self._size(steps[place])}"
            for name, steps in self._counters
            if steps[place]
        ]
        return " + ".join([*terms, self._size(offset)] if offset or not terms else terms)

    def _limit(self, size: int) -> str:
        """At -O2, gcc vectorises a loop only if it sees that no rest is left."""
        if isinstance(size, Size) and size % (lanes := _lanes(size)) == 0:
            return f"{self._size(size // lanes)} * {lanes}"
        return self._size(size)

    def _size(self, size: int) -> str:
        if not isinstance(size, Size):
            return str(size)
        if size not in self.sizes:
            self.sizes.append(size)
        return f"n{self.sizes.index(size)}"


def _lanes(size: int) -> int:
    if dividing := [count for count in _LANES if size % count == 0]:
        return dividing[0]
    if largest(size) > _LANES[0]:
        return 8
    return 4 if isinstance(size, Size) else size
