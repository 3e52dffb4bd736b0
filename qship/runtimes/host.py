"""Which processor's code this machine runs by itself, and the flags that build it."""

from functools import cache

from qship.errors import NotInstalledError
from qship.runtimes.processors import PROCESSORS, Processor
from qship.runtimes.toolchain import host_compiler, macros_of


def flags_for(processor: Processor, name: str = "") -> str:
    """`name` may be that of a relative."""
    if processor.name == "native":
        flags, macros = _native_flag(*host_compiler()), _native_macros(*host_compiler())
    else:
        flags, macros = processor.relatives.get(name, processor.flags), set(processor.macros.split())
    # Compilers would keep the elementwise loops to half of each vector.
    return f"{flags} -mprefer-vector-width=512" if "__AVX512F__" in macros else flags


def is_emulated(processor: Processor) -> bool:
    if not processor.macros:
        return processor.emulation is not None
    try:
        return not set(processor.macros.split()) <= _native_macros(*host_compiler())
    except NotInstalledError:  # The emulator will say what it lacks.
        return True


def nearest_processor() -> str:
    """Names the processor whose kernels suit this machine."""
    macros = _native_macros(*host_compiler())
    if "__aarch64__" in macros:
        return "cortex-a76" if "__ARM_FEATURE_DOTPROD" in macros else "cortex-a72"
    fitting = [name for name, each in PROCESSORS.items() if each.macros and not is_emulated(each)]
    return fitting[-1] if fitting else "generic"


def tuned(processor: Processor) -> list[str]:
    """Gives the flags of a build for this machine. As in gcc's default dialect, multiply-adds may fuse."""
    return ["-O3", "-ffp-contract=fast", *flags_for(processor).split()]


def _native_flag(*compiler: str) -> str:
    """Compilers for Arm have their own spelling."""
    return "-mcpu=native" if "__aarch64__" in macros_of(compiler) else "-march=native"


@cache
def _native_macros(*compiler: str) -> set[str]:
    return macros_of([*compiler, _native_flag(*compiler)])
