"""A program that checks the compiled model on the user's own board."""

from export.backends.c.sources import NOTICE, Parameter, parameters_of
from export.backends.compiled.backend import StoredSamples
from export.backends.compiled.syntax import initialiser, literal
from qship.formats.contract import Contract

_IS_CLOSE = """
/* Infinities and NaN are told by their bits, since -ffast-math assumes that there are none. */
static int is_close(const float *got, const float *wanted, float tolerance) {
  const uint32_t infinite = 0x7F800000u, size = 0x7FFFFFFFu;
  uint32_t a, b;
  memcpy(&a, got, sizeof a);
  memcpy(&b, wanted, sizeof b);
  if ((a & size) > infinite) return (b & size) > infinite;
  if ((a & size) == infinite || (b & size) >= infinite) return a == b;
  return fabsf(*got - *wanted) - 1e-5f * fabsf(*wanted) <= tolerance;
}
"""


def self_test(name: str, contract: Contract, samples: StoredSamples) -> str:
    params, count, macro = parameters_of(contract), len(samples.inputs[0]), name.upper()
    inputs, outputs = params[: len(samples.inputs)], params[len(samples.inputs) :]
    arrays = "".join(
        f"static const {param.type} stored_{param.word}[{count * param.count}] = {initialiser(values)};\n"
        for param, values in zip(params, [*samples.inputs, *samples.outputs], strict=True)
    ).replace("QS_INFINITY", "INFINITY")
    is_close = _IS_CLOSE if any(param.type == "float" for param in outputs) else ""
    results = "".join(f"  static {param.type} {param.word}[{param.count}];\n" for param in outputs)
    arguments = [
        *(f"stored_{param.word} + sample * {param.count}" for param in inputs),
        *(param.word for param in outputs),
    ]
    checks = "".join(map(_check, outputs, samples.tolerances))
    return f"""{NOTICE}
/* Runs stored samples, and compares with what the checked code gave where it was exported.
 *   On a computer: cc -O2 {name}_self_test.c ../{name}.c -lm -o self_test && ./self_test
 *   On a board: define QSHIP_NO_MAIN, and call {name}_self_test. */
#include <math.h>
#include <string.h>

#include "../{name}.h"

{arrays}{is_close}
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


def _check(param: Parameter, tolerance: float) -> str:
    if param.type == "float":
        same = f"is_close(got, wanted, {literal(tolerance)})"
    elif tolerance:
        steps = int(tolerance) + 1
        same = f"(int32_t)*got - *wanted <= {steps} && (int32_t)*wanted - *got <= {steps}"
    else:
        same = "*got == *wanted"
    return f"""    for (int32_t i = 0; i < {param.count}; i++) {{
      const {param.type} *got = {param.word} + i, *wanted = stored_{param.word} + sample * {param.count} + i;
      wrong += !({same});
    }}
"""
