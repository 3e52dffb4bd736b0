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


class Native(HostC):
    def __init__(self, content: bytes, signature: Signature, cpu: str) -> None:
        if cpu not in ("native", nearest_processor()):
            raise NotInstalledError(
                f"This machine cannot run code for {cpu}.", "Use a machine that has AVX2."
            )
        super().__init__(content, signature, ["-O3", flags_for(PROCESSORS[cpu])])
