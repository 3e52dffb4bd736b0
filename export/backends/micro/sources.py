"""C sources for TensorFlow Lite Micro: the model array, its op resolver, and a usage example."""

import contextlib
import math
import re
import unicodedata

import numpy as np

from export.backends.interface import Handover
from qship import CheckFailedError
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from qship.signature import TensorSpec, show_shape
from qship.workers import WorkerError, Workers

_C_TYPES = {"float32": "float", "bool": "bool"}
_RESOLVER_SPELLINGS = {"BatchMatmul": "BatchMatMul", "Cumsum": "CumSum", "Padv2": "PadV2"}
_ARENA_STEP = 16
_NOTICE = "/* Written by qship. Changes are lost at the next export. */"
_BYTES = [f"0x{value:02x}," for value in range(256)]


def micro_folder(file: ModelFile, stem: str, workers: Workers) -> Handover:
    name, arena = identifier(stem), _measure_arena(file, workers)
    sources = {
        f"{name}.h": _header(name, file, arena),
        f"{name}.c": _array(name, file.content),
        f"{name}_ops.h": _resolver(name, file),
        f"{name}_example.cc": _example(name, file),
    }
    rows = [
        ("arena", f"{arena:,} bytes, measured on this machine's Micro interpreter"),
        ("files", ", ".join(sources)),
    ]
    return Handover({filename: f"{_NOTICE}\n{text}" for filename, text in sources.items()}, rows)


def identifier(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall("[a-z0-9]+", plain.lower()))
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def _measure_arena(file: ModelFile, workers: Workers) -> int:
    """The smallest arena in which Micro runs the file. Too small a one may crash it, hence the worker."""
    micro = RUNTIMES["micro"]

    def fits(size: int | None) -> bool:
        runner = micro.open(workers, file.content, file.signature, arena=size)
        with contextlib.suppress(WorkerError):
            runner.created.result(120)
            runner.start(
                "run", [np.zeros((1, *s.unit_shape), s.dtype) for s in file.signature.inputs]
            ).result(120)
            runner.start("close")
            return True
        return False

    if not fits(None):
        raise CheckFailedError(
            "TensorFlow Lite Micro cannot run this model.", "Run without --no-verify to see why."
        )
    low, high = 0, 2**16
    while not fits(high):
        low, high = high, 2 * high
    while high - low > _ARENA_STEP:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high + _ARENA_STEP  # Room for aligning an arena that starts anywhere.


def _describe(role: str, specs: tuple[TensorSpec, ...]) -> str:
    """Names are the user's text: nothing in them may end the comment or continue the line."""
    names = [re.sub(r"[^\w .:-]", "_", spec.name, flags=re.ASCII) for spec in specs]
    return "".join(
        f" *   {role} {i}: {names[i]}, {s.dtype} {show_shape(s.unit_shape)}\n" for i, s in enumerate(specs)
    )


def _header(name: str, file: ModelFile, arena: int) -> str:
    macro = name.upper()
    return f"""#ifndef QSHIP_{macro}_H
#define QSHIP_{macro}_H

/* A TFLite model in {file.precision}:
{_describe("input", file.signature.inputs)}{_describe("output", file.signature.outputs)} */
#define {macro}_TFLITE_SIZE {len(file.content)}

/* Measured with the reference kernels on a 64-bit host. Optimised kernels may need more. */
#define {macro}_ARENA_SIZE {arena}

#ifdef __cplusplus
extern "C" {{
#endif
extern const unsigned char {name}_tflite[{macro}_TFLITE_SIZE];
#ifdef __cplusplus
}}
#endif

#endif
"""


def _array(name: str, content: bytes) -> str:
    rows = (
        "".join(map(_BYTES.__getitem__, content[start : start + 20])) for start in range(0, len(content), 20)
    )
    body = "\n".join(rows)
    return f"""#include "{name}.h"

/* The interpreter reads the weights in place, and needs them aligned. */
#if defined(__GNUC__)
__attribute__((aligned(16)))
#elif defined(__cplusplus)
alignas(16)
#else
_Alignas(16)
#endif
const unsigned char {name}_tflite[{name.upper()}_TFLITE_SIZE] = {{
{body}
}};
"""


def _resolver(name: str, file: ModelFile) -> str:
    assert file.tflite
    words = sorted({op.name.title().replace("_", "") for op in file.tflite.ops})
    lines = "".join(
        f"  TF_LITE_ENSURE_STATUS(resolver.Add{_RESOLVER_SPELLINGS.get(word, word)}());\n" for word in words
    )
    return f"""#ifndef QSHIP_{name.upper()}_OPS_H
#define QSHIP_{name.upper()}_OPS_H

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

using {name}_op_resolver = tflite::MicroMutableOpResolver<{len(words)}>;

inline TfLiteStatus {name}_add_ops({name}_op_resolver& resolver) {{
{lines}  return kTfLiteOk;
}}

#endif
"""


def _example(name: str, file: ModelFile) -> str:
    parameters, copies = [], {"input": "", "output": ""}
    for role, specs in (("input", file.signature.inputs), ("output", file.signature.outputs)):
        for index, spec in enumerate(specs):
            kind, count = _C_TYPES.get(spec.dtype, f"{spec.dtype}_t"), math.prod(spec.unit_shape)
            parameters.append(f"{'const ' * (role == 'input')}{kind} {role}{index}[{count}]")
            ends = [f"interpreter->{role}({index})->data.raw", f"{role}{index}"][
                :: 1 if role == "input" else -1
            ]
            copies[role] += f"  std::memcpy({ends[0]}, {ends[1]}, {count} * sizeof({kind}));\n"
    return f"""#include <cstdint>
#include <cstring>

#include "{name}.h"
#include "{name}_ops.h"
#include "tensorflow/lite/micro/micro_interpreter.h"

alignas(16) static uint8_t arena[{name.upper()}_ARENA_SIZE];
static tflite::MicroInterpreter* interpreter;

// Call this once.
TfLiteStatus {name}_set_up() {{
  static {name}_op_resolver resolver;
  TF_LITE_ENSURE_STATUS({name}_add_ops(resolver));
  static tflite::MicroInterpreter instance(tflite::GetModel({name}_tflite), resolver, arena, sizeof(arena));
  interpreter = &instance;
  return interpreter->AllocateTensors();
}}

TfLiteStatus {name}_run({", ".join(parameters)}) {{
{copies["input"]}  TF_LITE_ENSURE_STATUS(interpreter->Invoke());
{copies["output"]}  return kTfLiteOk;
}}
"""
