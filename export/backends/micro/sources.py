"""C sources for TensorFlow Lite Micro: the model array, its op resolver, and functions that run it."""

from export.backends.c.folder import CMAKE
from export.backends.c.sources import (
    NOTICE,
    Parameter,
    label_arrays,
    label_declarations,
    parameter_macros,
    parameters_of,
)
from export.backends.micro.arena import Arena
from qship.formats.model_file import ModelFile

_RESOLVER_SPELLINGS = {
    "BatchMatmul": "BatchMatMul",
    "Cumsum": "CumSum",
    "Padv2": "PadV2",
    "UnidirectionalSequenceLstm": "UnidirectionalSequenceLSTM",
}
_BYTES = [f"0x{value:02x}," for value in range(256)]


def micro_sources(name: str, file: ModelFile, arena: Arena) -> dict[str, str]:
    params = parameters_of(file.contract)
    sources = {
        f"{name}.h": _header(name, file, params, arena),
        f"{name}.c": _array(name, file.content) + label_arrays(name, params),
        f"{name}_ops.h": _resolver(name, file),
        f"{name}_example.cc": _example(name, params),
    }
    return {path: f"{NOTICE}\n{text}" for path, text in sources.items()} | {CMAKE: _cmake(name)}


def _run_signature(name: str, params: list[Parameter]) -> str:
    return f"int {name}_run({', '.join(param.declaration for param in params)})"


def _header(name: str, file: ModelFile, params: list[Parameter], arena: Arena) -> str:
    macro = name.upper()
    macros = "".join(parameter_macros(macro, param, param.port.stored.unit_shape) for param in params)
    return f"""#ifndef QSHIP_{macro}_H
#define QSHIP_{macro}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A TFLite model in {file.precision}. */
#define {macro}_TFLITE_SIZE {len(file.content)}

/* The reference kernels need {arena.least} bytes on a 64-bit host, and the rest is room for CMSIS-NN's.
 * {name}_arena_used() tells what your board needs. */
#ifndef {macro}_ARENA_SIZE
#define {macro}_ARENA_SIZE {arena.size}
#endif

{macros}#ifdef __cplusplus
extern "C" {{
#endif

extern const unsigned char {name}_tflite[{macro}_TFLITE_SIZE];
{label_declarations(name, params)}
/* These are in {name}_example.cc. Set up once, then run; 0 is success. Arrays are row-major. */
int {name}_set_up(void);
{_run_signature(name, params)};
size_t {name}_arena_used(void);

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


def _example(name: str, params: list[Parameter]) -> str:
    inputs, outputs = (
        [
            (f"interpreter->{role}({index})->data.raw", param.word, f"{param.count} * sizeof({param.type})")
            for index, param in enumerate(param for param in params if param.role == role)
        ]
        for role in ("input", "output")
    )
    fill = "".join(f"  std::memcpy({tensor}, {array}, {size});\n" for tensor, array, size in inputs)
    fetch = "".join(f"  std::memcpy({array}, {tensor}, {size});\n" for tensor, array, size in outputs)
    return f"""#include <cstdint>
#include <cstring>

#include "{name}.h"
#include "{name}_ops.h"
#include "tensorflow/lite/micro/micro_interpreter.h"

alignas(16) static uint8_t arena[{name.upper()}_ARENA_SIZE];
static tflite::MicroInterpreter* interpreter;

int {name}_set_up(void) {{
  if (interpreter) return kTfLiteOk;
  static {name}_op_resolver resolver;
  TF_LITE_ENSURE_STATUS({name}_add_ops(resolver));
  static tflite::MicroInterpreter instance(tflite::GetModel({name}_tflite), resolver, arena, sizeof(arena));
  TF_LITE_ENSURE_STATUS(instance.AllocateTensors());
  interpreter = &instance;
  return kTfLiteOk;
}}

{_run_signature(name, params)} {{
  if (!interpreter) return kTfLiteError;
{fill}  TF_LITE_ENSURE_STATUS(interpreter->Invoke());
{fetch}  return kTfLiteOk;
}}

size_t {name}_arena_used(void) {{ return interpreter ? interpreter->arena_used_bytes() : 0; }}
"""


def _cmake(name: str) -> str:
    return f"""# {NOTICE.strip("/* ")}
# After Micro's own library: add_subdirectory(THIS_FOLDER), then target_link_libraries(YOURS {name}_model).
cmake_minimum_required(VERSION 3.13)
project({name}_model C CXX)

set(TFLITE_MICRO_TARGET tflite-micro CACHE STRING "Micro's library, with its include folders and definitions")

add_library({name}_model STATIC {name}.c)
target_include_directories({name}_model PUBLIC "${{CMAKE_CURRENT_SOURCE_DIR}}")
if(TARGET ${{TFLITE_MICRO_TARGET}})
  target_sources({name}_model PRIVATE {name}_example.cc)
  target_compile_features({name}_model PRIVATE cxx_std_17)
  target_link_libraries({name}_model PUBLIC ${{TFLITE_MICRO_TARGET}})
else()
  message(WARNING "There is no target ${{TFLITE_MICRO_TARGET}}, so {name}_model holds only the array. "
                  "For {name}_run, set TFLITE_MICRO_TARGET to your library of TensorFlow Lite Micro.")
endif()
"""
