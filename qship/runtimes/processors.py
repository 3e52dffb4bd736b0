"""The processors that `--cpu` names, and how code for each one is built and run."""

from dataclasses import dataclass

from qship.errors import BadInputError


@dataclass(frozen=True)
class Emulation:
    """How QEMU runs a program that zig's clang has built."""

    clang: str  # Its target.
    headers: str  # The folder of musl's declarations.
    zig: str  # The target and processor of the library that zig links.
    command: str  # The program's file follows it.
    package: str  # It holds that command, on Debian.
    flags: str = ""  # They follow the processor's own.
    is_runtime: bool = True  # Otherwise it only serves profiles, and the runtime has an emulator of its own.


@dataclass(frozen=True)
class Processor:
    name: str  # A runtime of the same name runs its kernels.
    flags: str  # They make gcc or clang build those kernels.
    relatives: str = ""  # These take the same kernels.
    emulation: Emulation | None = None


# This board's Cortex-M55 runs the code of every smaller core too, and it has room for any model.
_BOARD = (
    "qemu-system-arm -M mps3-an547 -nic none -display none -monitor none -serial none -semihosting -kernel"
)
_SOFT_CALLS = "-mfloat-abi=softfp"  # Zig's library takes floats in core registers, whatever its target.


def _cortex_a(name: str, relatives: str) -> Processor:
    zig = f"-target aarch64-freestanding -mcpu={name.replace('-', '_')}"
    emulation = Emulation(
        "aarch64-none-elf", "aarch64-linux-musl", zig, f"qemu-aarch64 -cpu {name}", "qemu-user"
    )
    return Processor(name, f"-mcpu={name}", relatives, emulation)


PROCESSORS = {
    each.name: each
    for each in (
        Processor(
            "cortex-m0",
            "-mcpu=cortex-m0 -mthumb",
            "cortex-m0plus cortex-m1 cortex-m23 rp2040",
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
            "cortex-m7 cortex-m33 cortex-m35p rp2350",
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
            "cortex-m52 cortex-m85",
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
            "rv32imc rv32imac esp32-c3 esp32-c6",
            Emulation(
                "riscv32-none-elf",
                "riscv32-linux-musl",
                "-target riscv32-freestanding -mcpu=generic_rv32+m+c",
                "qemu-riscv32",
                "qemu-user",
            ),
        ),
        Processor("x86-64-v3", "-march=x86-64-v3", "avx2 haswell skylake znver2 znver3 x86-64-v4"),
        Processor("native", "-march=native"),
    )
}


def processor_named(name: str) -> Processor | None:
    """Gives None for `generic`, which is no processor in particular."""
    for each in PROCESSORS.values():
        if name in (each.name, *each.relatives.split()):
            return each
    if name != "generic":
        raise BadInputError(
            f"There is no cpu {name!r}.",
            f"Choose from: generic, {', '.join(PROCESSORS)}. docs/processors.md lists their relatives.",
        )
    return None
