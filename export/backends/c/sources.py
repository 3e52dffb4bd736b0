"""NAME.h and NAME.c."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from export.backends.compiled import compile_graph
from export.backends.compiled.machine import GENERIC, Machine
from export.backends.compiled.memory import MemoryPlan
from export.backends.compiled.render import Renderer
from export.backends.compiled.syntax import C_TYPES, literal
from export.ir.graph import Graph
from qship.formats.compiled import Compiled, manifest_comment
from qship.formats.contract import Contract, Port

NOTICE = "/* Written by qship. Changes are lost at the next export. */"
_LONGEST_WORD = 40


@dataclass(frozen=True)
class Parameter:
    """An input or an output, as C names it."""

    port: Port
    role: str
    word: str

    @property
    def type(self) -> str:
        return C_TYPES[self.port.stored.dtype]

    @property
    def count(self) -> int:
        return math.prod(self.port.stored.unit_shape)

    @property
    def declaration(self) -> str:
        return f"{'const ' if self.role == 'input' else ''}{self.type} *{self.word}"


def parameters_of(contract: Contract) -> list[Parameter]:
    """The prefixes keep users' names clear of keywords and of each other."""
    params = []
    for role, ports in (("input", contract.inputs), ("output", contract.outputs)):
        words = ["_".join(re.findall("[a-z0-9]+", port.stored.name.lower())) for port in ports]
        if len(set(words)) < len(words) or not all(0 < len(word) <= _LONGEST_WORD for word in words):
            words = list(map(str, range(len(ports))))
        params += [
            Parameter(port, role, f"{role.removesuffix('put')}_{word}")
            for port, word in zip(ports, words, strict=True)
        ]
    return params


def c_sources(graph: Graph, contract: Contract, name: str, machine: Machine = GENERIC) -> Compiled:
    program, params = compile_graph(graph, machine, name), parameters_of(contract)
    assert not program.setup, "Standalone C has no function that runs on loading."
    plan, buffers = MemoryPlan(program), [*program.inputs, *program.outputs]
    renderer = Renderer(machine, plan, {x: param.word for x, param in zip(buffers, params, strict=True)})
    steps = renderer.statements(program.steps)
    signature = f"void {name}_run(void *arena, {', '.join(param.declaration for param in params)})"
    read = {buffer for step in program.steps for buffer in step.reads}
    unused = "".join(
        f"  (void){param.word};\n" for x, param in zip(program.inputs, params, strict=False) if x not in read
    )
    not_finite = "#define QS_NOT_FINITE\n\n" if _needs_non_finite(graph) else ""
    source = f"""{NOTICE}
#include "{name}.h"

{not_finite}{renderer.definitions()}
{signature} {{
  uint8_t *const memory = (uint8_t *)arena;
  (void)memory;
{unused}{steps}}}
"""
    manifest = manifest_comment(
        contract, name=name, constants=renderer.constant_bytes, floats=program.has_floats
    )
    header = _header(name, params, plan.size, signature, manifest)
    return Compiled("c", {f"{name}.c": source.encode(), f"{name}.h": header.encode()})


def _needs_non_finite(graph: Graph) -> bool:
    """Whether it tests for NaN, or holds a constant that is not finite, beyond the padding of a max pool."""
    for op in graph.ops:
        if op.code in ("EQUAL", "NOT_EQUAL") and op.inputs[0] is op.inputs[1]:
            return True
        constants = [x.data for x in op.inputs if x.data is not None and x.dtype.startswith("float")]
        if op.code != "PADV2" and not all(np.isfinite(x).all() for x in constants):
            return True
    return False


def _header(name: str, params: Sequence[Parameter], arena: int, signature: str, manifest: str) -> str:
    macro = name.upper()
    return f"""{NOTICE}
#ifndef QSHIP_{macro}_H
#define QSHIP_{macro}_H

#include <stdint.h>

/* In bytes. The arena must be aligned to 16, and may hold anything. It is free again once a call returns. */
#define {macro}_ARENA_SIZE {arena}

{"".join(parameter_macros(macro, param) for param in params)}#ifdef __cplusplus
extern "C" {{
#endif

/* Arrays are row-major, and must not overlap. Calls with different arenas may run at once. */
{signature};

/* In self_test/{name}_self_test.c. It returns how many output values are wrong. */
int {name}_self_test(void *arena);

#ifdef __cplusplus
}}
#endif

#endif

/* For `qship verify`: */
{manifest}
"""


def parameter_macros(macro: str, param: Parameter) -> str:
    port, prefix = param.port, f"#define {macro}_{param.word.upper()}"
    shape = port.stored.unit_shape or (1,)
    lines = [
        f"/* {param.word}: {'; '.join(filter(None, [port.stored.dtype, port.terms]))} */",
        f"{prefix}_COUNT {param.count}",
        f"{prefix}_SHAPE {literal(shape)}",
    ]
    if port.scale is not None:
        lines.append("/* real = (stored - ZERO_POINT) * SCALE */")
        lines += [
            f"{prefix}_SCALE {literal(port.scale)}",
            f"{prefix}_ZERO_POINT ({literal(port.zero_point)})",
        ]
    return "\n".join([*lines, "", ""])
