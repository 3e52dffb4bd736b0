"""Standalone C with the kernels of one processor: on this machine if it can, and else under an emulator."""

from qship.formats.signature import Signature
from qship.runtimes.c import HostC
from qship.runtimes.emulated import Emulated
from qship.runtimes.host import is_emulated, tuned
from qship.runtimes.processors import PROCESSORS


def load(content: bytes, signature: Signature, cpu: str) -> HostC | Emulated:
    if is_emulated(PROCESSORS[cpu]):
        return Emulated(content, signature, cpu)
    return HostC(content, signature, tuned(PROCESSORS[cpu]))
