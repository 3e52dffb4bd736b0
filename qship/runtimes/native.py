"""Standalone C, built for an instruction set that this machine has."""

from qship.errors import NotInstalledError
from qship.formats.signature import Signature
from qship.runtimes.c import HostC
from qship.runtimes.processors import PROCESSORS, Processor
from qship.runtimes.toolchain import host_compiler, macros_of


def flags_for(processor: Processor) -> str:
    """Compilers for Arm have their own spelling of `native`."""
    is_arm = processor.name == "native" and "__aarch64__" in macros_of(host_compiler())
    return "-mcpu=native" if is_arm else processor.flags


def nearest_processor() -> str:
    """Names the processor whose kernels suit this machine."""
    macros = macros_of([*host_compiler(), flags_for(PROCESSORS["native"])])
    if {"__AVX2__", "__FMA__", "__F16C__"} <= macros:
        return "x86-64-v3"
    if "__aarch64__" in macros:
        return "cortex-a76" if "__ARM_FEATURE_DOTPROD" in macros else "cortex-a72"
    return "generic"


def tuned(processor: Processor) -> list[str]:
    """Gives the flags of a build for this machine. As in gcc's default dialect, multiply-adds may fuse."""
    if processor.name not in ("native", nearest_processor()):
        raise NotInstalledError(
            f"This machine cannot run code for {processor.name}.", "Use a machine that has AVX2."
        )
    return ["-O3", "-ffp-contract=fast", flags_for(processor)]


class Native(HostC):
    def __init__(self, content: bytes, signature: Signature, cpu: str) -> None:
        super().__init__(content, signature, tuned(PROCESSORS[cpu]))
