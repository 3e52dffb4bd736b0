"""`make lint` runs this: clang-tidy on the C kernels, once for each branch of their preprocessor."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from qship.runtimes.toolchain import zig

KERNELS = Path(__file__).parent.parent / "export/backends/compiled/kernels"
# For each: the folder of musl's declarations, and its flags.
_TARGETS = (
    ("x86_64-linux-musl", "--target=x86_64-linux-musl"),
    ("x86_64-linux-musl", "--target=x86_64-linux-musl -DQS_PORTABLE"),
    ("aarch64-linux-musl", "--target=aarch64-linux-musl"),
    ("arm-linux-musl", "--target=thumbv7em-none-eabihf -mcpu=cortex-m4"),
    ("wasm-wasi-musl", "--target=wasm32 -msimd128"),
)
_WARNINGS = "-Wall -Wextra -Wshadow -Wcast-qual -Wdouble-promotion -Wundef -Wvla -pedantic"

if __name__ == "__main__":
    if not shutil.which("clang-tidy") and sys.platform != "linux":
        print("clang-tidy is not installed, so the C kernels are not linted.")
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        source, libc = Path(folder, "all.c"), zig().parent / "lib/libc/include"
        source.write_text("".join(f'#include "{path}"\n' for path in sorted(KERNELS.glob("*.h"))))
        for headers, flags in _TARGETS:
            includes = [f"-isystem{libc / name}" for name in (headers, "generic-musl")]
            tidy = ["clang-tidy", "--quiet", f"--config-file={KERNELS / '.clang-tidy'}", source, "--"]
            command = [*tidy, "-std=c99", "-nostdlibinc", *includes, *_WARNINGS.split(), *flags.split()]
            if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
                sys.exit(f"With {flags}:\n{done.stdout}{done.stderr}")
