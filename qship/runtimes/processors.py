"""The processors that `--cpu` names, and how code for each one is built and run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qship.errors import BadInputError


@dataclass(frozen=True)
class Emulation:
    """How an emulator runs a program that zig's clang has built."""

    clang: str  # Its target.
    headers: str  # The folder of musl's declarations.
    zig: str  # The target and processor of the library that zig links.
    command: str  # QEMU's, which the program's file follows, or `bochs` and its model of the processor.
    package: str  # It holds that command, on Debian.
    flags: str = ""  # They follow the processor's own.
    is_runtime: bool = True  # Otherwise it only serves profiles, and the runtime has an emulator of its own.


@dataclass(frozen=True)
class Processor:
    name: str  # A runtime of the same name runs its kernels.
    flags: str  # They make gcc or clang build those kernels.
    relatives: Mapping[str, str] = field(default_factory=dict)  # They take the same kernels, by these flags.
    emulation: Emulation | None = None
    macros: str = ""  # A machine whose compiler defines these for it needs no emulator.


# This board's Cortex-M55 runs the code of every smaller core too, and it has room for any model.
_BOARD = (
    "qemu-system-arm -M mps3-an547 -nic none -display none -monitor none -serial none -semihosting -kernel"
)
_SOFT_CALLS = "-mfloat-abi=softfp"  # Zig's library takes floats in core registers, whatever its target.
_FPV5 = "-mthumb -mfpu=fpv5-sp-d16"
_AVX2 = "__AVX2__ __FMA__ __F16C__ __BMI2__"
_AVX512 = f"{_AVX2} __AVX512F__ __AVX512BW__ __AVX512CD__ __AVX512DQ__ __AVX512VL__"


def _named(flags: str, names: str) -> dict[str, str]:
    """For relatives whose names the compilers know."""
    return {name: flags.format(name) for name in names.split()}


def _x86(name: str, flags: str, alias: str, relatives: str, model: str, macros: str) -> Processor:
    """Bochs 2.7 faults on a gather from the upper 16 registers, and has VNNI only in AVX-512's encoding."""
    emulated = "-mno-gather -mno-scatter"
    if "-mavxvnni" in flags:
        emulated += " -mno-avxvnni -mavx512vnni -mavx512vl"
    zig, command = "-target x86_64-freestanding -mcpu=x86_64_v3", f"bochs {model}"
    emulation = Emulation("x86_64-none-elf", "x86_64-linux-musl", zig, command, "bochs bochs-term", emulated)
    return Processor(name, flags, {alias: flags, **_named("-march={}", relatives)}, emulation, macros)


def _cortex_a(name: str, relatives: str) -> Processor:
    zig = f"-target aarch64-freestanding -mcpu={name.replace('-', '_')}"
    emulation = Emulation(
        "aarch64-none-elf", "aarch64-linux-musl", zig, f"qemu-aarch64 -cpu {name}", "qemu-user"
    )
    return Processor(name, f"-mcpu={name}", _named("-mcpu={}", relatives), emulation)


PROCESSORS = {
    each.name: each
    for each in (
        Processor(
            "cortex-m0",
            "-mcpu=cortex-m0 -mthumb",
            _named("-mcpu={} -mthumb", "cortex-m0plus cortex-m1 cortex-m23")
            | {"rp2040": "-mcpu=cortex-m0plus -mthumb"},
            Emulation(
                "thumbv6m-none-eabi",
                "arm-linux-musl",
                "-target thumb-freestanding-eabi -mcpu=cortex_m0",
                _BOARD,
                "qemu-system-arm",
            ),
        ),
        Processor(
            "cortex-m4",
            "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
            _named(f"-mcpu={{}} {_FPV5} -mfloat-abi=hard", "cortex-m7 cortex-m33 cortex-m35p")
            | {"rp2350": f"-mcpu=cortex-m33 {_FPV5} {_SOFT_CALLS}"},
            Emulation(
                "thumbv7em-none-eabi",
                "arm-linux-musl",
                "-target thumb-freestanding-eabi -mcpu=cortex_m4",
                _BOARD,
                "qemu-system-arm",
                _SOFT_CALLS,
                is_runtime=False,
            ),
        ),
        Processor(
            "cortex-m55",
            "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard",
            _named("-mcpu={} -mthumb -mfloat-abi=hard", "cortex-m52 cortex-m85"),
            Emulation(
                "thumbv8.1m.main-none-eabi",
                "arm-linux-musl",
                "-target thumb-freestanding-eabi -mcpu=cortex_m55",
                _BOARD,
                "qemu-system-arm",
                _SOFT_CALLS,
            ),
        ),
        _cortex_a("cortex-a72", "cortex-a35 cortex-a53 cortex-a57 cortex-a73"),
        _cortex_a("cortex-a76", "cortex-a55 cortex-a75 cortex-a77 cortex-a78 cortex-x1 neoverse-n1 apple-m1"),
        Processor(
            "rv32",
            "-march=rv32imc -mabi=ilp32",
            _named("-march=rv32imc -mabi=ilp32", "rv32imc esp32-c3")
            | _named("-march=rv32imac -mabi=ilp32", "rv32imac esp32-c6"),
            Emulation(
                "riscv32-none-elf",
                "riscv32-linux-musl",
                "-target riscv32-freestanding -mcpu=generic_rv32+m+c",
                "qemu-riscv32",
                "qemu-user",
            ),
        ),
        # `native` takes the last of these that this machine has.
        _x86(
            "x86-64-v3",
            "-march=x86-64-v3",
            "avx2",
            "haswell broadwell skylake znver1 znver2 znver3",
            "corei7_haswell_4770",
            _AVX2,
        ),
        _x86(
            "x86-64-v3-vnni",
            "-march=x86-64-v3 -mavxvnni",
            "avx-vnni",
            "alderlake raptorlake meteorlake arrowlake lunarlake",
            "corei7_icelake_u",
            f"{_AVX2} __AVXVNNI__",
        ),
        _x86("x86-64-v4", "-march=x86-64-v4", "avx512", "skylake-avx512", "corei7_skylake_x", _AVX512),
        _x86(
            "x86-64-v4-vnni",
            "-march=x86-64-v4 -mavx512vnni",
            "avx512-vnni",
            "cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake"
            " sapphirerapids znver4 znver5",
            "corei7_icelake_u",
            f"{_AVX512} __AVX512VNNI__",
        ),
        Processor("native", "-march=native"),
    )
}


def processor_named(name: str) -> Processor | None:
    """Gives None for `generic`, which is no processor in particular."""
    for each in PROCESSORS.values():
        if name in (each.name, *each.relatives):
            return each
    if name != "generic":
        raise BadInputError(
            f"There is no cpu {name!r}.",
            f"Choose from: generic, {', '.join(PROCESSORS)}. docs/compiling.md lists their relatives.",
        )
    return None
