"""Standalone C on an emulated Cortex-M4F, built as firmware would be. It counts instructions, not cycles."""

import math
import shutil
import struct
from typing import Any

import numpy as np

from qship.arrays import Array
from qship.errors import missing_extra
from qship.formats.compiled import Compiled, Dimensions
from qship.formats.signature import Signature
from qship.runtimes.c import entry_of, largest_counts
from qship.runtimes.calls import invoke_each
from qship.runtimes.toolchain import OUTPUT, build, version_of, zig, zig_clang

_FLASH, _RAM, _PAGE = 0x0010_0000, 0x6000_0000, 0x1000
_RETURN = _FLASH - _PAGE
_STACK, _PAINT = 0x1_0000, 0xA5
_SCRIPT = (
    f"SECTIONS {{ .text {_FLASH:#x} : {{ *(.text*) *(.rodata*) }} .data : {{ *(.data*) *(.bss*) }}"
    " /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) } }"
).encode()
_CORE = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-O3", "-ffunction-sections"]


def _commands(source: str, entry: str) -> list[list[str]]:
    linking = ["-T", "layout.ld", f"-Wl,--entry={entry}", "-Wl,--gc-sections", "-o", OUTPUT]
    if gcc := shutil.which("arm-none-eabi-gcc"):
        return [[gcc, *_CORE, "-nostartfiles", source, "-lm", *linking]]
    compiling = [*zig_clang("thumbv7em-none-eabihf", "arm-linux-musl"), *_CORE, "-c", source, "-o", "model.o"]
    target = ["-target", "thumb-linux-musleabihf", "-mcpu=cortex_m4+vfp4d16sp", "-O2", "-static"]
    return [compiling, [str(zig()), "cc", *target, "model.o", *linking]]


class CortexM4:
    def __init__(self, content: bytes, signature: Signature) -> None:
        try:
            import unicorn
            from unicorn import arm_const
        except ImportError as error:
            raise missing_extra("The unicorn emulator", "emulator") from error
        self._unicorn, self._arm, self._signature = unicorn, arm_const, signature
        model = Compiled.unzip(content)
        (entry, arena), self._dimensions = entry_of(model), Dimensions(model.manifest)
        commands = _commands(f"./{next(iter(model.files))}", entry)
        self.version = f"unicorn {unicorn.__version__}, {version_of(commands[0][: 1 + (len(commands) > 1)])}"
        self._entry, self._image = _loaded(build({**model.files, "layout.ld": _SCRIPT}, *commands))
        self._core: Any = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self._core.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        self._core.mem_map(_RETURN, _pages(len(self._image)) + _PAGE)
        self._core.mem_write(_FLASH, self._image)
        self._free = _RAM
        self._stack, self._arena = self._place(_STACK), self._place(arena)
        specs = (*signature.inputs, *signature.outputs)
        counts = zip(largest_counts(model), specs, strict=True)
        self._arrays = [self._place(count * np.dtype(spec.dtype).itemsize) for count, spec in counts]
        self.measurements = {"flash": len(self._image), "ram": arena}

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        return invoke_each(self._invoke, inputs)

    def close(self) -> None:
        del self._core

    def _place(self, size: int) -> int:
        """Just before a gap, so that running over faults."""
        self._core.mem_map(self._free, _pages(size))
        self._core.mem_write(self._free, bytes([_PAINT]) * _pages(size))
        self._free += _pages(size) + _PAGE
        return (self._free - _PAGE - size) & ~15

    def _invoke(self, arrays: list[Array]) -> list[Array]:
        sizes = self._dimensions.sizes_of(arrays)
        for address, array in zip(self._arrays, arrays, strict=False):
            self._core.mem_write(address, array.tobytes())
        if "instructions" in self.measurements:
            self._call(sizes)
        else:
            self._measure(sizes)
        shapes, outputs = self._dimensions.output_shapes(sizes), []
        for at, shape, spec in zip(self._arrays[len(arrays) :], shapes, self._signature.outputs, strict=True):
            stored = self._core.mem_read(at, math.prod(shape) * np.dtype(spec.dtype).itemsize)
            outputs.append(np.frombuffer(stored, spec.dtype).reshape(shape))
        return outputs

    def _call(self, sizes: list[int]) -> None:
        arguments = [self._arena, *sizes, *self._arrays]
        top = self._stack + _STACK - 8 * math.ceil(len(arguments[4:]) / 2)
        self._core.mem_write(top, struct.pack(f"<{len(arguments[4:])}I", *arguments[4:]))
        for number, value in enumerate(arguments[:4]):
            self._core.reg_write(self._arm.UC_ARM_REG_R0 + number, value)
        self._core.reg_write(self._arm.UC_ARM_REG_SP, top)
        self._core.reg_write(self._arm.UC_ARM_REG_LR, _RETURN | 1)
        self._core.emu_start(self._entry, _RETURN)

    def _measure(self, sizes: list[int]) -> None:
        """The first call is watched, block by block."""
        self.visits: dict[tuple[int, int], int] = {}

        def visit(core: object, address: int, size: int, visits: dict[tuple[int, int], int]) -> None:
            visits[address, size] = visits.get((address, size), 0) + 1

        hook = self._core.hook_add(self._unicorn.UC_HOOK_BLOCK, visit, self.visits)
        self._call(sizes)
        self._core.hook_del(hook)
        self._core.ctl_flush_tb()
        self.measurements["instructions"] = sum(
            n * self.instructions_in(*block) for block, n in self.visits.items()
        )
        self.measurements["stack"] = len(self._core.mem_read(self._stack, _STACK).lstrip(bytes([_PAINT])))

    def instructions_in(self, address: int, size: int) -> int:
        """A Thumb instruction has four bytes if its first five bits are 11101 or more, and otherwise two."""
        at, count = address - _FLASH, 0
        while at < address - _FLASH + size:
            at, count = at + (4 if self._image[at + 1] >= 0xE8 else 2), count + 1
        return count


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _loaded(elf: bytes) -> tuple[int, bytes]:
    """The entry, and what goes into flash."""
    entry, table, _, _, _, step, count = struct.unpack_from("<IIIIHHH", elf, 24)
    image = bytearray()
    for index in range(count):
        kind, offset, address, _, size, span = struct.unpack_from("<6I", elf, table + index * step)
        if kind == 1 and address + span > _FLASH:
            skipped = max(_FLASH - address, 0)
            image.extend(bytes(address + skipped - _FLASH - len(image)))
            image.extend(elf[offset + skipped : offset + size].ljust(span - skipped, b"\0"))
    return entry, bytes(image)
