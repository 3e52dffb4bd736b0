"""Bochs, for x86-64. Unlike QEMU, it has AVX-512."""

import os
import re
import subprocess
from pathlib import Path

from qship.runtimes.emulated.emulator import Trace, command_of, not_installed
from qship.runtimes.processors import Emulation
from qship.runtimes.toolchain import raise_shortage

_ROM_BYTES, _SIZE = 2**16, slice(0xFFEC, 0xFFF0)  # As in bochs.ld.
_CYLINDER_BYTES = 16 * 63 * 512  # Bochs infers a disk's geometry from its size.
# Only the terminal display needs no window and opens no port.
_CONFIGURATION = """
display_library: term
romimage: file=rom.bin
vgaromimage: file=vga.bin
cpu: model={model}, ips=10000000, reset_on_triple_fault=0
megs: {megabytes}
ata0-master: type=disk, path=in.bin
ata1-master: type=disk, path=out.bin
port_e9_hack: enabled=1
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
"""


class Bochs:
    name = "bochs"

    def __init__(self, emulation: Emulation) -> None:
        self._bochs, self._model = command_of(emulation)
        printed = self._start("--help", "cpu").stdout
        self.version = f"Bochs {''.join(re.findall(r'x86 Emulator (.+)', printed)[:1])}"
        self._emulation = emulation

    def run(self, program: bytes, taken: bytes, room: int, folder: Path, counts: bool) -> Trace:
        megabytes = int.from_bytes(program[_SIZE], "little") // 2**20 + 2
        (folder / "bochsrc").write_text(_CONFIGURATION.format(model=self._model, megabytes=megabytes))
        (folder / "rom.bin").write_bytes(program[:_ROM_BYTES])
        (folder / "vga.bin").write_bytes(bytes(512))
        _write_disk(folder / "in.bin", program[_ROM_BYTES:] + taken)
        _write_disk(folder / "out.bin", bytes(room))
        done = self._start("-q", "-f", "bochsrc", folder=folder)
        marks, steps, ends = (
            [int(digits, 16) for digits in re.findall(f"@{kind}([0-9a-f]{{16}})", done.stdout)]
            for kind in "mse"
        )
        if not ends:
            cause = "".join(re.findall(r"following message:\n(?:\[.*?\] )?(.*)", done.stdout)[:1])
            if "display library" in cause:
                raise not_installed("The terminal display of Bochs", self._emulation)
            raise_shortage("bochs", done.returncode, done.stdout)
            raise RuntimeError("the processor faults" if "exception" in cause else cause or "Bochs stops")
        return Trace((folder / "out.bin").read_bytes()[:room], marks, steps)

    def _start(self, *words: str, folder: Path | None = None) -> "subprocess.CompletedProcess[str]":
        """Debian's build begins in its debugger, which `c` tells to continue."""
        return subprocess.run(
            [self._bochs, *words],
            cwd=folder,
            env=os.environ | {"TERM": "dumb"},
            input="c\n",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )


def _write_disk(path: Path, content: bytes) -> None:
    """The harness asks for many sectors at a time, so a whole cylinder is to spare."""
    path.write_bytes(content + bytes(_CYLINDER_BYTES + -len(content) % _CYLINDER_BYTES))
