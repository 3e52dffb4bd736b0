"""What the processors that we compile for can do and afford, and the table of instruction sets."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from export.backends.compiled.program import ALIGNMENT

HEADERS = Path(__file__).parent / "kernels"


class InstructionSet(NamedTuple):
    header: str  # It replaces parts of primitives.h.
    condition: str  # The C preprocessor's test for whether the code is being built for it.


_VECTOR_TYPES = "(defined(__clang__) || __GNUC__ >= 9)"
WASM_SIMD = InstructionSet("isa_wasm.h", "defined(__wasm_simd128__)")
INSTRUCTION_SETS = (
    WASM_SIMD,
    InstructionSet("isa_sse2.h", f"defined(__SSE2__) && {_VECTOR_TYPES}"),
    InstructionSet("isa_neon.h", f"defined(__ARM_NEON) && {_VECTOR_TYPES}"),
    InstructionSet(
        "isa_arm_dsp.h",
        "defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED)"
        " && !defined(__ARM_BIG_ENDIAN)",
    ),
)


@dataclass(frozen=True)
class Machine:
    # The C compiler takes the first of these whose condition holds, or else portable C.
    instruction_sets: tuple[InstructionSet, ...]
    has_spare_memory: bool = False  # Memory may be spent for speed.
    cached_floats: int = 0  # This many inputs stay in the first cache beside a panel of weights.
    # Weights are widened and packed into memory once, when they are loaded. Otherwise they stay `const`.
    unpacks_on_loading: bool = False
    # The header with the tiles of a processor that is known. Built for another one, they run in portable C.
    tiles: str = ""
    band_bytes: int = 0  # A tiled layer copies about this much of its input at a time.
    alignment: int = ALIGNMENT  # Of each buffer. A vector that straddles two lines of the cache is slow.
    cpu: str = "generic"  # Its name for `--cpu`.

    @property
    def has_int_vectors(self) -> bool:
        return self.tile_size("QS_INT_LANES") >= 4

    def tile_size(self, macro: str) -> int:
        """Gives 0 if it has no such tile."""
        return _sizes_in(self.tiles).get(macro, 0) if self.tiles else 0


GENERIC = Machine(INSTRUCTION_SETS)  # Standalone C may be built for anything, down to a microcontroller.
WASM = Machine(
    (WASM_SIMD,),
    has_spare_memory=True,
    cached_floats=4096,
    unpacks_on_loading=True,
    tiles="tiles_wasm.h",
    band_bytes=2**17,
)
_SMALL = replace(GENERIC, band_bytes=3 * 2**10)
_LARGE = replace(GENERIC, has_spare_memory=True, cached_floats=4096, band_bytes=2**17)
_X86 = replace(_LARGE, alignment=64)
_BY_NAME = {
    "generic": GENERIC,
    "cortex-m0": replace(_SMALL, tiles="tiles_thumb1.h"),
    "cortex-m4": GENERIC,
    "cortex-m55": replace(_SMALL, tiles="tiles_helium.h", band_bytes=4 * 2**10),
    "cortex-a72": replace(_LARGE, tiles="tiles_neon_pairs.h"),
    "cortex-a76": replace(_LARGE, tiles="tiles_neon_dot.h"),
    "rv32": replace(_SMALL, tiles="tiles_rv32.h"),
    "x86-64-v3": replace(_X86, tiles="tiles_avx2_pairs.h"),
    "x86-64-v3-vnni": replace(_X86, tiles="tiles_avx2_dot.h"),
    "x86-64-v4": replace(_X86, tiles="tiles_avx512_pairs.h"),
    "x86-64-v4-vnni": replace(_X86, tiles="tiles_avx512_dot.h"),
}
MACHINES = {name: replace(machine, cpu=name) for name, machine in _BY_NAME.items()}


@cache
def _sizes_in(header: str) -> dict[str, int]:
    found = re.findall(r"^#define (\w+) (\d+)\b", (HEADERS / header).read_text("ascii"), re.MULTILINE)
    return {macro: int(number) for macro, number in found}


def defined(header: str, macro: str) -> int:
    """A size stands once, in the header whose code is written for it."""
    return _sizes_in(header)[macro]


def instruction_set_header(machine: Machine) -> str:
    """The text of instruction_set.h, which primitives.h includes."""
    branches = "".join(f'#elif {x.condition}\n#include "{x.header}"\n' for x in machine.instruction_sets)
    tiles = f'#include "{machine.tiles}"\n' if machine.tiles else ""
    return f"#if !defined(__GNUC__) || defined(QS_PORTABLE)\n{branches}#endif\n{tiles}"
