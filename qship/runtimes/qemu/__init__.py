"""Standalone C on a processor that QEMU emulates. It counts instructions, not cycles."""

import math
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qship.arrays import Array
from qship.errors import NotInstalledError, naming_shortages
from qship.formats.compiled import Compiled, Dimensions
from qship.formats.signature import Signature
from qship.runtimes.c import entry_of, largest_counts
from qship.runtimes.processors import PROCESSORS, Emulation
from qship.runtimes.toolchain import OUTPUT, build, host_compiler, raise_shortage, version_of, zig, zig_clang

_HERE = Path(__file__).parent
_MARK = 0x6000_0000  # As in layout.ld.


def emulator_of(emulation: Emulation) -> list[str]:
    program, *words = emulation.command.split()
    if not (found := shutil.which(program)):
        raise NotInstalledError(
            f"{program} is not installed.", f"On Debian or Ubuntu, run: apt install {emulation.package}"
        )
    return [found, *words]


class Qemu:
    def __init__(self, content: bytes, signature: Signature, cpu: str) -> None:
        processor, model = PROCESSORS[cpu], Compiled.unzip(content)
        assert processor.emulation
        emulation, (entry, self._arena) = processor.emulation, entry_of(model)
        self._emulator = emulator_of(emulation)
        compiler = zig_clang(emulation.clang, emulation.headers)
        self._release = version_of(self._emulator[:1]).partition(" version ")[2].split()[0]
        self.version = f"QEMU {self._release}, {version_of(compiler[:2])}"
        self._dimensions = Dimensions(model.manifest)
        specs, given = (*signature.inputs, *signature.outputs), len(signature.inputs)
        arrays = [(spec.dtype, count) for spec, count in zip(specs, largest_counts(model), strict=True)]
        self._inputs = _record([("int32", len(self._dimensions.names)), *arrays[:given]])
        self._outputs = _record(arrays[given:])
        source, header = model.files
        files = {f"model/{name}": text for name, text in model.files.items()}
        files |= {name: (_HERE / name).read_bytes() for name in ("harness.c", "layout.ld")}
        files["call.h"] = self._call(header, entry).encode()
        compiler += [*processor.flags.split(), *emulation.flags.split(), "-ffunction-sections", "-c"]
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
        with tempfile.TemporaryDirectory(prefix="qship-") as name:
            folder, (program, *words) = Path(name), self._emulator
            (folder / "in.bin").write_bytes(calls.tobytes())
            (folder / "model.elf").write_bytes(self._program)
            (folder / "model.elf").chmod(0o700)
            if counts:
                (folder / "counter.so").write_bytes(self._counter())
                words = ["-plugin", "./counter.so", *words]
            command = [program, *words, "model.elf"]
            done = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, check=False)
            if done.returncode:
                raise_shortage(Path(program).name, done.returncode, done.stderr)
                errors = [line for line in done.stderr.splitlines() if ": warning: " not in line]
                raise RuntimeError(errors[0] if errors else "the processor faults")
            written = (folder / "out.bin").read_bytes()
            flash, stack, overran = np.frombuffer(written[-12:], "<u4").tolist()
            if overran:
                raise RuntimeError("it writes outside its arena")
            if counts:
                first, *marks, last = map(int, (folder / "counts.txt").read_text().split())
                total, steps = (
                    last - first,
                    np.fromfile(folder / "steps.bin", "<i4").tolist() if marks else [],
                )
                self.steps = list(zip(steps, np.diff(marks)[::2].tolist(), strict=True))
                self.measurements = {
                    "flash": flash,
                    "ram": self._arena,
                    "instructions": total,
                    "stack": stack,
                }
            return written[:-12]

    def _counter(self) -> bytes:
        """QEMU 9 dropped the first version of its interface for plugins, but nothing that ours uses."""
        version = 1 if int(self._release.partition(".")[0]) < 9 else 2
        flags = ["-O2", "-shared", "-fPIC", f"-DVERSION={version}", f"-DMARK={_MARK}", "-o", OUTPUT]
        return build(
            {"counter.c": (_HERE / "counter.c").read_bytes()}, [*host_compiler(), *flags, "counter.c"]
        )


def _record(arrays: Sequence[tuple[str, int]]) -> np.dtype[np.void]:
    """One call's arrays side by side, flat and at their largest. Each begins at a multiple of 16 bytes."""
    formats, offsets = [np.dtype((dtype, (count,))) for dtype, count in arrays], [0]
    for each in formats:
        offsets.append(offsets[-1] + (each.itemsize + 16 & -16))
    names = list(map(str, range(len(arrays))))
    return np.dtype({"names": names, "formats": formats, "offsets": offsets[:-1], "itemsize": offsets[-1]})
