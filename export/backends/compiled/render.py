"""A program as C: the kernels that it needs, its constants, its loops, and its steps as statements."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping

from export.backends.compiled.long_strings import as_string, suits_string
from export.backends.compiled.loops import LoopWriter
from export.backends.compiled.machine import HEADERS, Machine, defined, instruction_set_header
from export.backends.compiled.memory import MemoryPlan
from export.backends.compiled.program import ALIGNMENT, Argument, Block, Call, Loop, Step, Struct
from export.backends.compiled.syntax import C_TYPES, SizeVariables, initialiser, literal
from export.backends.compiled.values import Buffer, View

_LOCAL_INCLUDE = re.compile(r'^#include "(\w+\.h)"\n', re.MULTILINE)
_ONCE = "#pragma once\n"
_OVERREAD = defined("primitives.h", "QS_STEP") - 1  # A dot product reads this far past int8 weights.


class Renderer:
    def __init__(
        self,
        machine: Machine,
        plan: MemoryPlan,
        pointers: Mapping[Buffer, str],
        locate: Callable[[Buffer], str | None] = lambda _: None,
        dims: Mapping[str, str] | None = None,
    ) -> None:
        """`pointers` has a typed pointer for each input and output. `locate` may give a constant's bytes a
        place outside the code. `dims` names each dimension's variable. The statements expect
        `uint8_t *memory`, the arena, and the definitions in `sizes`."""
        self._machine, self._plan, self._pointers, self._locate = machine, plan, dict(pointers), locate
        self._headers = dict.fromkeys(["primitives.h"])
        self._names: dict[object, str] = {}
        self._definitions: list[str] = []
        self.constant_bytes, self.sizes = 0, SizeVariables(dims or {})

    def statements(self, steps: Iterable[Step], depth: int = 1) -> str:
        return "".join(f"{'  ' * depth}{self._statement(step, depth)}\n" for step in steps)

    def definitions(self) -> str:
        """Returns all that the statements so far refer to."""
        seen: set[str] = set()
        return "\n".join([*(self._pasted(x, seen) for x in self._headers), *self._definitions, ""])

    def _statement(self, step: Step, depth: int) -> str:
        if isinstance(step, Block):
            if step.condition:
                flag, wanted = step.condition
                head = f"if (*({self._argument(flag, 0)}) {'!=' if wanted else '=='} 0) "
            else:
                head = self._repeat(f"turn{depth}", step.count)
            return f"{head}{{\n{self.statements(step.steps, depth + 1)}{'  ' * depth}}}"
        statement = self._call(step) if isinstance(step, Call) else self._loop(step)
        return f"{statement} /* {step.label or 'COPY '} */"

    def _loop(self, step: Loop) -> str:
        writer = LoopWriter(step, self._plan.home)
        name = self._define("loop", writer.text, lambda name: f"QS_KERNEL void {name}{writer.text}\n")
        arguments: list[Argument] = [*writer.pointers, *writer.sizes]
        return f"{name}({', '.join(self._argument(x, 0) for x in arguments)});"

    def _call(self, call: Call) -> str:
        """A struct that holds sizes that vary is filled just before the call."""
        self._headers[call.header] = None
        structs, arguments = "", []
        for place, argument in enumerate(call.arguments):
            if isinstance(argument, Struct) and argument.varies:
                fields = literal(argument.fields, self.sizes.text)
                structs += f"const {argument.type} shape{place} = {fields}; "
                arguments.append(f"&shape{place}")
            else:
                arguments.append(self._argument(argument, len(call.repeats)))
        loops = "".join(self._repeat(f"i{axis}", size) for axis, size in enumerate(call.repeats))
        statement = f"{loops}{call.function}({', '.join(arguments)});"
        return f"{{ {structs}{statement} }}" if structs else statement

    def _repeat(self, counter: str, count: int) -> str:
        return f"for (int32_t {counter} = 0; {counter} < {self.sizes.text(count)}; {counter}++) "

    def _argument(self, argument: Argument, repeats: int) -> str:
        if isinstance(argument, Struct):
            text = f"static const {argument.type} @ = {literal(argument.fields)};"
            return "&" + self._define("shape", text, lambda name: text.replace("@", name))
        if not isinstance(argument, View):
            return literal(0 if argument is None else argument, self.sizes.text)
        strides = enumerate(argument.strides[:repeats])
        terms = [f"i{axis} * {self.sizes.text(stride)}" for axis, stride in strides if stride]
        if argument.offset:
            terms.append(self.sizes.text(argument.offset))
        return " + ".join([self._pointer(argument.buffer), *terms])

    def _pointer(self, buffer: Buffer) -> str:
        if buffer not in self._pointers:
            kind = C_TYPES[buffer.dtype]
            if buffer.data is None:
                self._pointers[buffer] = f"({kind} *)(void *)(memory + {self._plan.offset(buffer)})"
            elif place := self._locate(buffer):
                self._pointers[buffer] = f"(const {kind} *)(const void *)({place})"
            else:
                self._pointers[buffer] = self._constant(buffer)
        return self._pointers[buffer]

    def _constant(self, buffer: Buffer) -> str:
        data, count = buffer.data, buffer.count + (_OVERREAD if buffer.dtype == "int8" else 0)
        assert data is not None
        alignment = self._machine.alignment
        prefix = f"QS_ALIGNED({alignment}) " if alignment > ALIGNMENT else ""

        def write(name: str) -> str:
            is_long = suits_string(buffer, self.constant_bytes)
            self.constant_bytes += buffer.nbytes
            if is_long:
                self._headers["long_strings.h"] = None
                return prefix + as_string(buffer, name, count)
            return f"{prefix}static const {C_TYPES[buffer.dtype]} {name}[{count}] = {initialiser(data)};"

        return self._define("constant", (buffer.dtype, hashlib.sha256(data.tobytes()).digest()), write)

    def _define(self, kind: str, key: object, write: Callable[[str], str]) -> str:
        if key not in self._names:
            self._names[key] = f"qs_{kind}_{len(self._names)}"
            self._definitions.append(write(self._names[key]))
        return self._names[key]

    def _pasted(self, header: str, seen: set[str]) -> str:
        """Does the C preprocessor's work for our own includes, so that the result is one file."""
        if header in seen:
            return ""
        is_written = header == "instruction_set.h"
        text = instruction_set_header(self._machine) if is_written else (HEADERS / header).read_text("ascii")
        if _ONCE in text:
            seen.add(header)
        return _LOCAL_INCLUDE.sub(lambda found: self._pasted(found[1], seen), text.replace(_ONCE, ""))
