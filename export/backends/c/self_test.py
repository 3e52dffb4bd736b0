"""A program that checks the compiled model on the user's own board."""

import re

import numpy as np

from export.backends.c.sources import NOTICE, Parameter, parameters_of
from export.backends.compiled.samples import StoredSamples
from export.backends.compiled.syntax import initialiser, literal
from qship.arrays import Array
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


def self_test(name: str, contract: Contract, samples: list[StoredSamples]) -> str:
    params, macro = parameters_of(contract), name.upper()
    outputs = params[len(contract.inputs) :]
    arrays = "".join(
        f"static const {param.type} stored{number}_{param.word}[] = {_initialiser(values)};\n"
        for number, group in enumerate(samples)
        for param, values in zip(params, [*group.inputs, *group.outputs], strict=True)
    ).replace("QS_INFINITY", "INFINITY")
    is_close = _IS_CLOSE if any(param.type == "float" for param in outputs) else ""
    counts = (max(1, *(group.outputs[place][0].size for group in samples)) for place in range(len(outputs)))
    results = "".join(f"  static {x.type} {x.word}[{n}];\n" for x, n in zip(outputs, counts, strict=True))
    loops = "".join(_loop(name, params, group, f"stored{number}") for number, group in enumerate(samples))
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
{loops}  return wrong;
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


def stored_inputs(text: str, contract: Contract) -> list[Array]:
    """Reads back each input's values at the largest sizes. Those at other sizes begin in the same way."""
    found = dict(re.findall(r"stored\d+_(in_\w+)\[\] = \{(.*?)\};", text, re.DOTALL))
    return [
        np.array(list(map(_number, found[param.word].split(","))), param.port.stored.dtype)
        for param in parameters_of(contract)[: len(contract.inputs)]
    ]


def _number(word: str) -> float:
    if least := re.search(r"INT(\d+)_MIN", word):
        return -(2 ** (int(least[1]) - 1))
    word = word.strip()
    return int(word) if word.lstrip("-").isdigit() else float(word.removesuffix("f"))


def _initialiser(values: Array) -> str:
    """An output may be empty at the smallest size, and an array in C may not."""
    return initialiser(values) if values.size else "{0}"


def _loop(name: str, params: list[Parameter], group: StoredSamples, prefix: str) -> str:
    """Runs and checks the samples of one size."""
    counts, given = [values[0].size for values in (*group.inputs, *group.outputs)], len(group.inputs)
    stored = [f"{prefix}_{param.word} + sample * {n}" for param, n in zip(params, counts, strict=True)]
    sizes, outputs = list(map(str, group.sizes)), params[given:]
    call = f"{name}_run({', '.join(['arena', *sizes, *stored[:given], *(param.word for param in outputs)])})"
    lines = [f"wrong += {call} != 0;" if sizes else f"{call};"]
    if sizes:
        pairs = zip(params, counts, strict=True)
        lines += [f"wrong += {name}_{x.word}_shape({', '.join(sizes)}, 0) != {n};" for x, n in pairs]
    checks = "".join(map(_check, outputs, stored[given:], counts[given:], group.tolerances))
    body = "".join(f"    {line}\n" for line in lines) + checks
    return f"  for (int sample = 0; sample < {len(group.inputs[0])}; sample++) {{\n{body}  }}\n"


def _check(param: Parameter, stored: str, count: int, tolerance: float) -> str:
    if param.type == "float":
        same = f"is_close(got, wanted, {literal(tolerance)})"
    elif tolerance:
        steps = int(tolerance) + 1
        same = f"(int32_t)*got - *wanted <= {steps} && (int32_t)*wanted - *got <= {steps}"
    else:
        same = "*got == *wanted"
    return f"""    for (int32_t i = 0; i < {count}; i++) {{
      const {param.type} *got = {param.word} + i, *wanted = {stored} + i;
      wrong += !({same});
    }}
"""
