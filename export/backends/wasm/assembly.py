"""Two repairs to the assembly that clang writes, for which it has no flags."""

import re

import numpy as np

_CONSTANT = re.compile(r"^\tv128\.const\t(.*)$", re.MULTILINE)
_POOL = "qs_constants"


def repaired(assembly: str) -> str:
    # Clang writes `x < low ? low : x` as a relaxed maximum, which may lose a NaN.
    return _with_constants_in_memory(
        assembly.replace(".relaxed_min", ".pmin").replace(".relaxed_max", ".pmax")
    )


def _with_constants_in_memory(assembly: str) -> str:
    """V8 builds a vector constant anew in each turn of a loop, in three instructions. A load is one."""
    pool: dict[bytes, int] = {}

    def load(constant: re.Match[str]) -> str:
        content = _bytes_of(constant[1].split(", "))
        if content is None or content in (bytes(16), b"\xff" * 16):  # These two take one instruction.
            return constant[0]
        return f"\ti32.const\t0\n\tv128.load\t{_POOL}+{pool.setdefault(content, 16 * len(pool))}"

    code = _CONSTANT.sub(load, assembly)
    data = "".join(f"\t.int8\t{byte}\n" for byte in b"".join(pool))
    head = f'\t.type\t{_POOL},@object\n\t.section\t.rodata.{_POOL},"",@\n\t.p2align\t4\n'
    return f"{code}{head}{_POOL}:\n{data}\t.size\t{_POOL}, {16 * len(pool)}\n"


def _bytes_of(lanes: list[str]) -> bytes | None:
    """Gives None where a lane is NaN, whose bits a Python float would not keep."""
    size = 16 // len(lanes)
    if all(lane.lstrip("-").isdigit() for lane in lanes):
        return b"".join((int(lane) % 256**size).to_bytes(size, "little") for lane in lanes)
    if any("nan" in lane for lane in lanes):
        return None
    return np.array([float.fromhex(lane) for lane in lanes], f"<f{size}").tobytes()
