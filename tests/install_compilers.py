"""`make test` runs this: install the C compilers, the linter and the emulators that are missing."""

import os
import shutil
import subprocess
import sys

from tests.install_browser import apt_get

_SOURCE = b"#include <math.h>\nint main(void) { return 0; }\n"
# Debian's packages, and a command that works once they are there.
_NEEDS = {
    "gcc libc6-dev": "gcc -fsanitize=address,undefined",
    "g++": "g++",
    "clang libclang-rt-dev": "clang -fsanitize=address,undefined",
    "gcc-arm-none-eabi libnewlib-arm-none-eabi": "arm-none-eabi-gcc --specs=nosys.specs",
    "gcc-aarch64-linux-gnu libc6-dev-arm64-cross": "aarch64-linux-gnu-gcc",
    "gcc-avr avr-libc": "avr-gcc -mmcu=atmega1284p",
    "gcc-mingw-w64-x86-64-win32": "x86_64-w64-mingw32-gcc -c",
}
_PROGRAMS = {
    "clang-tidy": "clang-tidy",
    "simavr": "simavr",
    "qemu-user": "qemu-aarch64",
    "qemu-system-arm": "qemu-system-arm",
    "bochs bochs-term": "bochs",
    "espeak-ng": "espeak-ng",  # It speaks the samples of the zoo's test.
}


def builds(compiler):
    command = [*compiler.split(), "-xc", "-", "-o", os.devnull]
    if not shutil.which(command[0]):
        return False
    return not subprocess.run(command, input=_SOURCE, capture_output=True, check=False).returncode


if __name__ == "__main__" and sys.platform == "linux":
    missing = [name for names, command in _NEEDS.items() if not builds(command) for name in names.split()]
    missing += [
        name for names, program in _PROGRAMS.items() if not shutil.which(program) for name in names.split()
    ]
    if missing and (not shutil.which("apt-get") or os.geteuid() != 0):
        sys.exit(f"The tests of compiled code need these packages, as Debian names them: {' '.join(missing)}")
    if missing:
        apt_get("update")
        apt_get("install", "--no-install-recommends", *missing)
