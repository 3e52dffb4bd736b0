"""NAME.h and NAME.c."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from export.backends.compiled import compile_graph
from export.backends.compiled.backend import initial_values
from export.backends.compiled.machine import GENERIC, Machine
from export.backends.compiled.memory import MemoryPlan
from export.backends.compiled.program import ALIGNMENT
from export.backends.compiled.render import Renderer
from export.backends.compiled.sizing import Sizing
from export.backends.compiled.syntax import C_TYPES, SizeVariables, c_words, literal
from export.ir.graph import Graph
from export.ir.sizes import largest, varies
from qship.arrays import Shape
from qship.formats.compiled import Compiled, manifest_comment
from qship.formats.contract import Contract, Port

NOTICE = "/* Written by qship. Changes are lost at the next export. */"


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
        words = c_words([port.stored.name for port in ports])
        params += [
            Parameter(port, role, f"{role.removesuffix('put')}_{word}")
            for port, word in zip(ports, words, strict=True)
        ]
    return params


def c_sources(graph: Graph, contract: Contract, name: str, machine: Machine = GENERIC) -> Compiled:
    program, params = compile_graph(graph, machine, name), parameters_of(contract)
    assert not program.setup, "Standalone C has no function that runs on loading."
    plan, buffers = MemoryPlan(program), [*program.inputs, *program.outputs]
    sizing, pointers = Sizing(graph), {x: param.word for x, param in zip(buffers, params, strict=True)}
    renderer = Renderer(machine, plan, pointers, dims=sizing.words)
    steps = sizing.body(renderer, program)
    declarations = ["void *arena", *sizing.declarations, *(param.declaration for param in params)]
    signature = f"{sizing.result} {name}_run({', '.join(declarations)})"
    read = {buffer for step in program.steps for buffer in step.reads}
    unused = "".join(
        f"  (void){param.word};\n" for x, param in zip(program.inputs, params, strict=False) if x not in read
    )
    not_finite = "#define QS_NOT_FINITE\n\n" if _needs_non_finite(graph) else ""
    slack = program.alignment - ALIGNMENT  # Users promise no more than the least alignment.
    skip = f" + (0 - (uintptr_t)arena) % {program.alignment}" if slack else ""
    source = f"""{NOTICE}
#include "{name}.h"

{not_finite}{renderer.definitions()}
{signature} {{
  uint8_t *const memory = (uint8_t *)arena{skip};
  (void)memory;
{unused}{steps}}}
{_shape_functions(name, params, sizing)}{label_arrays(name, params)}"""
    manifest = manifest_comment(
        contract,
        name=name,
        cpu=machine.cpu,
        constants=renderer.constant_bytes,
        floats=program.has_floats,
        **sizing.record(),
    )
    header = _header(name, contract, sizing, plan.size + slack, signature, manifest)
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


def _shape_signature(name: str, param: Parameter, sizing: Sizing) -> str:
    return f"int32_t {name}_{param.word}_shape({', '.join(sizing.declarations)}, int32_t *shape)"


def _shape_functions(name: str, params: Sequence[Parameter], sizing: Sizing) -> str:
    if not sizing.dims:
        return ""
    text = ""
    for param, shape in zip(params, sizing.shapes, strict=True):
        sizes = SizeVariables(sizing.words)
        stores = "".join(f"    shape[{axis}] = {sizes.text(n)};\n" for axis, n in enumerate(shape or (1,)))
        count = sizes.text(math.prod(shape))
        text += f"""
{_shape_signature(name, param, sizing)} {{
{sizing.checks()}{sizes.definitions}  if (shape) {{
{stores}  }}
  return {count};
}}
"""
    return text


def _dimension_macros(macro: str, sizing: Sizing) -> str:
    text = ""
    for name, sizes in sizing.dims.items():
        prefix = f"#define {macro}_{sizing.words[name].upper()}"
        allowed = f"STEP {sizes.step}" if isinstance(sizes, range) else f"SIZES {literal(tuple(sizes))}"
        text += f"{prefix}_MIN {sizes[0]}\n{prefix}_MAX {sizes[-1]}\n{prefix}_{allowed}\n\n"
    return text


def _state_notes(macro: str, contract: Contract) -> str:
    params, text = parameters_of(contract), ""
    for pair in contract.states:
        given, result = params[pair.input], params[len(contract.inputs) + pair.output]
        text += f"/* State: at each call, {given.word} takes what {result.word} gave at the call before.\n"
        if (given.port.scale, given.port.zero_point) != (result.port.scale, result.port.zero_point):
            text += " * Their scales differ, so convert it through its real values.\n"
        values = literal(tuple(initial_values(contract, pair))).replace("QS_INFINITY", "INFINITY")
        text += " * Before the first call, repeat these values until they fill it. */\n"
        text += f"#define {macro}_{given.word.upper()}_INITIAL {values}\n\n"
    return text


def _header(name: str, contract: Contract, sizing: Sizing, arena: int, signature: str, manifest: str) -> str:
    macro, params = name.upper(), parameters_of(contract)
    macros = _dimension_macros(macro, sizing)
    for param, shape in zip(params, sizing.shapes, strict=True):
        macros += parameter_macros(macro, param, shape, sized=bool(sizing.dims))
    functions = f"{signature};\n"
    if sizing.dims:
        functions = (
            f"/* It returns 0, or -1 for a size that is not allowed, and then writes nothing. */\n{functions}"
        )
        functions += (
            "\n/* Each returns the number of values, or -1. Unless null, `shape` gets RANK sizes. */\n"
        )
        functions += "".join(f"{_shape_signature(name, param, sizing)};\n" for param in params)
    if labels := label_declarations(name, params):
        functions += f"\n{labels}"
    return f"""{NOTICE}
#ifndef QSHIP_{macro}_H
#define QSHIP_{macro}_H

#include <stdint.h>

/* In bytes. The arena must be aligned to 16, and may hold anything. It is free again once a call returns. */
#define {macro}_ARENA_SIZE {arena}

{macros}{_state_notes(macro, contract)}#ifdef __cplusplus
extern "C" {{
#endif

/* Arrays are row-major, and must not overlap. Calls with different arenas may run at once. */
{functions}
/* In self_test/{name}_self_test.c. It returns how many output values are wrong. */
int {name}_self_test(void *arena);

#ifdef __cplusplus
}}
#endif

#endif

/* For `qship verify`: */
{manifest}
"""


def parameter_macros(macro: str, param: Parameter, shape: Shape, sized: bool = False) -> str:
    """`sized` says that the model has dimensions, though this shape may be fixed."""
    port, prefix = param.port, f"#define {macro}_{param.word.upper()}"
    shape = shape or (1,)
    # The terms may hold an output's name, which must not end the comment.
    terms = re.sub(r"[^ -~]|[*?\\]", "_", port.terms)
    lines = [f"/* {param.word}: {'; '.join(filter(None, [port.stored.dtype, terms]))} */"]
    if sized:
        lines += [f"{prefix}_RANK {len(shape)}", f"{prefix}_CAPACITY {largest(math.prod(shape))}"]
    if not varies(shape):
        lines += [f"{prefix}_COUNT {math.prod(shape)}", f"{prefix}_SHAPE {literal(shape)}"]
    if port.scale is not None:
        lines.append("/* real = (stored - ZERO_POINT) * SCALE */")
        lines += [
            f"{prefix}_SCALE {literal(port.scale)}",
            f"{prefix}_ZERO_POINT ({literal(port.zero_point)})",
        ]
    return "\n".join([*lines, "", ""])


def label_declarations(name: str, params: Sequence[Parameter]) -> str:
    return "".join(f"extern {_labels_signature(name, param)};\n" for param in params if param.port.labels)


def label_arrays(name: str, params: Sequence[Parameter]) -> str:
    text = ""
    for param in params:
        if body := "".join(f"  {_string(label)},\n" for label in param.port.labels):
            text += f"\n{_labels_signature(name, param)} = {{\n{body}}};\n"
    return text


def _labels_signature(name: str, param: Parameter) -> str:
    return f"const char *const {name}_{param.word}_labels[{len(param.port.labels)}]"


def _string(text: str) -> str:
    """It is the user's text, so only letters, digits and spaces stand as they are."""
    escaped = re.sub(rb"[^\w ]", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'
