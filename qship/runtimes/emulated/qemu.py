"""QEMU, for Arm and RISC-V. A plugin counts its instructions."""

import subprocess
from pathlib import Path

import numpy as np

from qship.runtimes.emulated.emulator import SOURCES, Trace, command_of
from qship.runtimes.processors import Emulation
from qship.runtimes.toolchain import OUTPUT, build, host_compiler, raise_shortage, version_of

_MARK = 0x6000_0000  # As in qemu.ld.


class Qemu:
    name = "qemu"

    def __init__(self, emulation: Emulation) -> None:
        self._command = command_of(emulation)
        self._release = version_of(self._command[:1]).partition(" version ")[2].split()[0]
        self.version = f"QEMU {self._release}"

    def run(self, program: bytes, taken: bytes, room: int, folder: Path, counts: bool) -> Trace:
        qemu, *words = self._command
        (folder / "in.bin").write_bytes(taken)
        (folder / "model.elf").write_bytes(program)
        (folder / "model.elf").chmod(0o700)
        if counts:
            (folder / "counter.so").write_bytes(self._counter())
            words = ["-plugin", "./counter.so", *words]
        command = [qemu, *words, "model.elf"]
        done = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, check=False)
        if done.returncode:
            raise_shortage(Path(qemu).name, done.returncode, done.stderr)
            errors = [line for line in done.stderr.splitlines() if ": warning: " not in line]
            raise RuntimeError(errors[0] if errors else "the processor faults")
        marks = list(map(int, (folder / "counts.txt").read_text().split())) if counts else []
        steps = np.fromfile(folder / "steps.bin", "<i4").tolist() if len(marks) > 2 else []
        return Trace((folder / "out.bin").read_bytes(), marks, steps)

    def _counter(self) -> bytes:
        """QEMU 9 dropped the first version of its interface for plugins, but nothing that ours uses."""
        version = 1 if int(self._release.partition(".")[0]) < 9 else 2
        flags = ["-O2", "-shared", "-fPIC", f"-DVERSION={version}", f"-DMARK={_MARK}", "-o", OUTPUT]
        return build(
            {"counter.c": (SOURCES / "counter.c").read_bytes()}, [*host_compiler(), *flags, "counter.c"]
        )
