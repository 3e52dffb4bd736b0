"""`make lint` runs this: clang-tidy on the C kernels, once for each instruction set."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from export.backends.compiled.machine import GENERIC, HEADERS, MACHINES, WASM, instruction_set_header
from qship.runtimes.toolchain import zig

_X86, _AARCH64 = "--target=x86_64-linux-musl", "--target=aarch64-linux-musl"
# A machine, the folder of musl's declarations, and flags. Between them they take every branch.
_BUILDS = (
    (MACHINES["cortex-a72"], "x86_64-linux-musl", f"{_X86} -DQS_PORTABLE"),
    (MACHINES["x86-64-v3"], "x86_64-linux-musl", f"{_X86} -march=x86-64-v3"),
    (MACHINES["x86-64-v3-vnni"], "x86_64-linux-musl", f"{_X86} -march=alderlake"),
    (MACHINES["x86-64-v4"], "x86_64-linux-musl", f"{_X86} -march=x86-64-v4"),
    (MACHINES["x86-64-v4-vnni"], "x86_64-linux-musl", f"{_X86} -march=cascadelake"),
    (MACHINES["cortex-a72"], "aarch64-linux-musl", _AARCH64),
    (MACHINES["cortex-a76"], "aarch64-linux-musl", f"{_AARCH64} -mcpu=cortex-a76"),
    (MACHINES["cortex-m0"], "arm-linux-musl", "--target=thumbv6m-none-eabi"),
    (GENERIC, "arm-linux-musl", "--target=thumbv7em-none-eabihf -mcpu=cortex-m4"),
    (MACHINES["cortex-m55"], "arm-linux-musl", "--target=thumbv8.1m.main-none-eabihf -mcpu=cortex-m55"),
    (MACHINES["rv32"], "riscv32-linux-musl", "--target=riscv32-none-elf"),
    (WASM, "wasm-wasi-musl", "--target=wasm32 -msimd128"),
)
_INCLUDED_BY_CONDITION = ("vectors.h", "paired_products.h", "isa_", "tiles_")
# These are written for sizes that only some machines have.
_NEEDS = {
    "tiled_dynamic.h": "QS_FLOAT_PANEL",
    "tiled_float.h": "QS_FLOAT_PANEL",
    "tiled_winograd.h": "QS_FLOAT_PANEL",
    "tiled_int8.h": "QS_INT_ROWS",
}
_WARNINGS = "-Wall -Wextra -Wshadow -Wcast-qual -Wdouble-promotion -Wundef -Wvla -pedantic"

if __name__ == "__main__":
    if not shutil.which("clang-tidy") and sys.platform != "linux":
        print("clang-tidy is not installed, so the C kernels are not linted.")
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        source, libc = Path(folder, "all.c"), zig().parent / "lib/libc/include"
        kernels = [x for x in sorted(HEADERS.glob("*.h")) if not x.name.startswith(_INCLUDED_BY_CONDITION)]
        for machine, headers, flags in _BUILDS:
            own = [x for x in kernels if x.name not in _NEEDS or machine.tile_size(_NEEDS[x.name])]
            source.write_text("".join(f'#include "{path}"\n' for path in own))
            Path(folder, "instruction_set.h").write_text(instruction_set_header(machine))
            includes = [
                f"-I{folder}",
                f"-I{HEADERS}",
                *(f"-isystem{libc / x}" for x in (headers, "generic-musl")),
            ]
            tidy = ["clang-tidy", "--quiet", f"--config-file={HEADERS / '.clang-tidy'}", source, "--"]
            command = [*tidy, "-std=c99", "-nostdlibinc", *includes, *_WARNINGS.split(), *flags.split()]
            if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
                sys.exit(f"With {flags}:\n{done.stdout}{done.stderr}")
