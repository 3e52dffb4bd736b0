"""Standalone C on an emulated processor. It counts instructions, not cycles."""

import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qship.arrays import Array
from qship.errors import naming_shortages
from qship.formats.compiled import Compiled, Dimensions
from qship.formats.signature import Signature
from qship.runtimes.c import entry_of, largest_counts
from qship.runtimes.emulated.bochs import Bochs
from qship.runtimes.emulated.emulator import SOURCES, Emulator
from qship.runtimes.emulated.qemu import Qemu
from qship.runtimes.host import flags_for
from qship.runtimes.processors import PROCESSORS, Emulation
from qship.runtimes.toolchain import OUTPUT, build, version_of, zig, zig_clang

_FINDINGS_BYTES = 12


def emulator_of(emulation: Emulation) -> Emulator:
    """Raises if it is not installed."""
    return Bochs(emulation) if emulation.command.startswith("bochs") else Qemu(emulation)


class Emulated:
    def __init__(self, content: bytes, signature: Signature, cpu: str) -> None:
        processor, model = PROCESSORS[cpu], Compiled.unzip(content)
        assert processor.emulation
        emulation, (entry, self._arena) = processor.emulation, entry_of(model)
        self._emulator = emulator_of(emulation)
        compiler = zig_clang(emulation.clang, emulation.headers)
        self.version = f"{self._emulator.version}, {version_of(compiler[:2])}"
        self._dimensions = Dimensions(model.manifest)
        specs, given = (*signature.inputs, *signature.outputs), len(signature.inputs)
        arrays = [(spec.dtype, count) for spec, count in zip(specs, largest_counts(model), strict=True)]
        self._inputs = _record([("int32", len(self._dimensions.names)), *arrays[:given]])
        self._outputs = _record(arrays[given:])
        source, header = model.files
        files = {f"model/{name}": text for name, text in model.files.items()}
        own = self._emulator.name
        for name, path in (
            ("harness.c", "harness.c"),
            ("emulator.h", f"{own}.h"),
            ("layout.ld", f"{own}.ld"),
        ):
            files[name] = (SOURCES / path).read_bytes()
        files["call.h"] = self._call(header, entry).encode()
        compiler += [*flags_for(processor).split(), *emulation.flags.split(), "-ffunction-sections", "-c"]
        linking = ["-T", "layout.ld", "-Wl,--entry=start", "-Wl,--gc-sections", "-o", OUTPUT]
        self._program = build(
            files,
            [*compiler, "-O3", f"model/{source}", "-o", "model.o"],
            [*compiler, "-O1", "harness.c"],
            [str(zig()), "cc", *emulation.zig.split(), "-O2", "harness.o", "model.o", *linking],
        )
        self.measurements: dict[str, int] = {}
        self.steps: list[tuple[int, int]] = []  # In a profile, each step that ran and its instructions.

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        calls = np.zeros(len(inputs[0]), self._inputs)
        sizes = self._dimensions.sizes_of([array[0] for array in inputs])
        calls["0"] = sizes
        for index, array in enumerate(inputs, 1):
            calls[str(index)][:, : array[0].size] = array.reshape(len(calls), array[0].size)
        began = time.perf_counter()
        counted = b"" if self.measurements else self._emulate(calls[:1], counts=True)
        rest = calls[1:] if counted else calls
        results = np.frombuffer(counted + self._emulate(rest) if len(rest) else counted, self._outputs)
        outputs = [
            results[str(index)][:, : math.prod(shape)].reshape(len(calls), *shape).copy()
            for index, shape in enumerate(self._dimensions.output_shapes(sizes))
        ]
        return outputs, time.perf_counter() - began

    def close(self) -> None:
        pass

    def _call(self, header: str, entry: str) -> str:
        sizes = [f"((int32_t *)inputs)[{index}]" for index in range(len(self._dimensions.names))]
        _, *arrays = (
            f"(void *)({side} + {field[1]})"
            for side, record in (("inputs", self._inputs), ("outputs", self._outputs))
            for field in (record.fields or {}).values()
        )
        return f"""#include "model/{header}"
#define INPUT_BYTES {self._inputs.itemsize}
#define OUTPUT_BYTES {self._outputs.itemsize}
#define ARENA_BYTES {self._arena}
#define CALL {entry}(arena, {", ".join([*sizes, *arrays])})
"""

    @naming_shortages()
    def _emulate(self, calls: Array, counts: bool = False) -> bytes:
        taken = len(calls).to_bytes(4, "little") + calls.tobytes()
        room = len(calls) * self._outputs.itemsize + _FINDINGS_BYTES
        with tempfile.TemporaryDirectory(prefix="qship-") as folder:
            trace = self._emulator.run(self._program, taken, room, Path(folder), counts)
        flash, stack, overran = np.frombuffer(trace.given[-_FINDINGS_BYTES:], "<u4").tolist()
        if overran:
            raise RuntimeError("it writes outside its arena")
        if counts:
            first, *marks, last = trace.marks
            self.steps = list(zip(trace.steps, np.diff(marks)[::2].tolist(), strict=True))
            self.measurements = {
                "flash": flash,
                "ram": self._arena,
                "instructions": last - first,
                "stack": stack,
            }
        return trace.given[:-_FINDINGS_BYTES]


def _record(arrays: Sequence[tuple[str, int]]) -> np.dtype[np.void]:
    """One call's arrays side by side, flat and at their largest. Each begins at a multiple of 16 bytes."""
    formats, offsets = [np.dtype((dtype, (count,))) for dtype, count in arrays], [0]
    for each in formats:
        offsets.append(offsets[-1] + (each.itemsize + 16 & -16))
    names = list(map(str, range(len(arrays))))
    return np.dtype({"names": names, "formats": formats, "offsets": offsets[:-1], "itemsize": offsets[-1]})
