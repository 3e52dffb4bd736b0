"""What QEMU and Bochs have in common."""

import shutil
from pathlib import Path
from typing import NamedTuple, Protocol

from qship.errors import NotInstalledError
from qship.runtimes.processors import Emulation

SOURCES = Path(__file__).parent


class Trace(NamedTuple):
    given: bytes  # By the harness.
    marks: list[int]  # The instructions so far, at each qs_mark.
    steps: list[int]  # The argument of each qs_end_step.


class Emulator(Protocol):
    name: str  # Of its header for the harness, and of its linker script.
    version: str

    def run(self, program: bytes, taken: bytes, room: int, folder: Path, counts: bool) -> Trace:
        """The harness gives `room` bytes. Without `counts`, the trace may lack marks and steps."""


def not_installed(program: str, emulation: Emulation) -> NotInstalledError:
    return NotInstalledError(
        f"{program} is not installed.", f"On Debian or Ubuntu, run: apt install {emulation.package}"
    )


def command_of(emulation: Emulation) -> list[str]:
    program, *words = emulation.command.split()
    if not (found := shutil.which(program)):
        raise not_installed(program, emulation)
    return [found, *words]
