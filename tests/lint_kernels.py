"""`make lint` runs this: clang-tidy on the C kernels, once for each instruction set."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from export.backends.compiled.machine import GENERIC, HEADERS, INSTRUCTION_SETS, instruction_set_header
from qship.runtimes.toolchain import zig

# For each header: the folder of musl's declarations, and the flags that select it.
_TARGETS = {
    "primitives.h": ("x86_64-linux-musl", "--target=x86_64-linux-musl -DQS_PORTABLE"),
    "isa_sse2.h": ("x86_64-linux-musl", "--target=x86_64-linux-musl"),
    "isa_neon.h": ("aarch64-linux-musl", "--target=aarch64-linux-musl"),
    "isa_arm_dsp.h": ("arm-linux-musl", "--target=thumbv7em-none-eabihf -mcpu=cortex-m4"),
    "isa_wasm.h": ("wasm-wasi-musl", "--target=wasm32 -msimd128"),
}
_INCLUDED_BY_CONDITION = {"vectors.h", "paired_products.h", *(each.header for each in INSTRUCTION_SETS)}
_WARNINGS = "-Wall -Wextra -Wshadow -Wcast-qual -Wdouble-promotion -Wundef -Wvla -pedantic"

if __name__ == "__main__":
    if not shutil.which("clang-tidy") and sys.platform != "linux":
        print("clang-tidy is not installed, so the C kernels are not linted.")
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        source, libc = Path(folder, "all.c"), zig().parent / "lib/libc/include"
        kernels = [x for x in sorted(HEADERS.glob("*.h")) if x.name not in _INCLUDED_BY_CONDITION]
        source.write_text("".join(f'#include "{path}"\n' for path in kernels))
        Path(folder, "instruction_set.h").write_text(instruction_set_header(GENERIC))
        for own in ("primitives.h", *(each.header for each in INSTRUCTION_SETS)):
            headers, flags = _TARGETS[own]
            includes = [
                f"-I{folder}",
                f"-I{HEADERS}",
                *(f"-isystem{libc / x}" for x in (headers, "generic-musl")),
            ]
            tidy = ["clang-tidy", "--quiet", f"--config-file={HEADERS / '.clang-tidy'}", source, "--"]
            command = [*tidy, "-std=c99", "-nostdlibinc", *includes, *_WARNINGS.split(), *flags.split()]
            if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
                sys.exit(f"With {flags}:\n{done.stdout}{done.stderr}")
