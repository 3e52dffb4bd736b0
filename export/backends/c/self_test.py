"""A program that checks the compiled model on the user's own board."""

from export.backends.c.sources import NOTICE, End, ends_of
from export.backends.compiled.backend import StoredSamples
from export.backends.compiled.syntax import initialiser, literal
from qship.formats.contract import Contract


def self_test(name: str, contract: Contract, samples: StoredSamples) -> str:
    ends, count, macro = ends_of(contract), len(samples.inputs[0]), name.upper()
    inputs, outputs = ends[: len(samples.inputs)], ends[len(samples.inputs) :]
    arrays = "".join(
        f"static const {end.type} stored_{end.word}[{count * end.count}] = {initialiser(values)};\n"
        for end, values in zip(ends, [*samples.inputs, *samples.outputs], strict=True)
    )
    results = "".join(f"  static {end.type} {end.word}[{end.count}];\n" for end in outputs)
    arguments = [
        *(f"stored_{end.word} + sample * {end.count}" for end in inputs),
        *(end.word for end in outputs),
    ]
    checks = "".join(map(_check, outputs, samples.tolerances))
    return f"""{NOTICE}
/* Runs stored samples, and compares with what the checked code gave where it was exported.
 *   On a computer: cc -O2 {name}_self_test.c ../{name}.c -lm -o self_test && ./self_test
 *   On a board: define QSHIP_NO_MAIN, and call {name}_self_test. */
#include <math.h>

#include "../{name}.h"

{arrays}
/* Returns how many output values are wrong. */
int {name}_self_test(void *arena);

int {name}_self_test(void *arena) {{
{results}  int wrong = 0;
  for (int sample = 0; sample < {count}; sample++) {{
    {name}_run(arena, {", ".join(arguments)});
{checks}  }}
  return wrong;
}}

#ifndef QSHIP_NO_MAIN
#include <stdio.h>

int main(void) {{
  static uint8_t memory[{macro}_ARENA_SIZE + 15];
  const int wrong = {name}_self_test(memory + (15 & (0 - (uintptr_t)memory)));
  printf(wrong ? "FAILED: %d values are wrong\\n" : "passed: %d values are wrong\\n", wrong);
  return wrong != 0;
}}
#endif
"""


def _check(end: End, tolerance: float) -> str:
    same = "got == wanted"
    if end.type == "float":
        same += " || (isnan(got) && isnan(wanted)) ||\n                 "
        same += f"fabsf(got - wanted) - 1e-5f * fabsf(wanted) <= {literal(tolerance)}"
    elif tolerance:
        same = f"got - wanted <= {int(tolerance) + 1} && wanted - got <= {int(tolerance) + 1}"
    return f"""    for (int32_t i = 0; i < {end.count}; i++) {{
      const {end.type} got = {end.word}[i], wanted = stored_{end.word}[sample * {end.count} + i];
      wrong += !({same});
    }}
"""
