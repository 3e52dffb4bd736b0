"""Standalone C, built by this machine's compiler and called in an arena of exactly the stated size."""

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from qship.arrays import Array
from qship.formats.compiled import Compiled, Dimensions, open_archive
from qship.formats.signature import Signature
from qship.runtimes.calls import invoke_each
from qship.runtimes.toolchain import build, host_compiler, library_command, unusable, version_of

GUARD = 64  # Bytes on either side of the arena, which must stay as they are.


def entry_of(model: Compiled) -> tuple[str, int]:
    """The function's name, and the arena's size as the header gives it to users."""
    name, (_, header) = model.manifest["name"], model.files.values()
    size = re.search(rb"#define %b_ARENA_SIZE (\d+)" % re.escape(name.upper().encode()), header)
    if not size:
        raise ValueError("its header has no arena size")
    return f"{name}_run", int(size[1])


def largest_counts(model: Compiled) -> list[int]:
    """The most values that each input and then each output can have."""
    _, header = model.files.values()
    macro = rb"^/\* (?:in|out)_\w+: .*\n(?:#define .*\n)*?#define \w+_(?:CAPACITY|COUNT) (\d+)"
    return list(map(int, re.findall(macro, header, re.MULTILINE)))


class _Unzipped(Mapping[str, bytes]):
    """Reads a file whenever it is asked for, so that no large source is held while the compiler runs."""

    def __init__(self, content: bytes | Path) -> None:
        self._content = content
        with open_archive(content) as archive:
            self._names = archive.namelist()

    def __getitem__(self, name: str) -> bytes:
        with open_archive(self._content) as archive:
            return archive.read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class HostC:
    opens_paths = True

    def __init__(self, content: bytes | Path, signature: Signature, flags: Sequence[str] = ()) -> None:
        model, compiler = Compiled("c", _Unzipped(content)), host_compiler()
        self.version, self._outputs = version_of(compiler), signature.outputs
        self._dimensions = Dimensions(model.manifest)
        entry, size = entry_of(model)
        command = library_command(compiler, f"./{next(iter(model.files))}", entry)
        library = build(model.files, [*command, *flags])
        self._folder = tempfile.TemporaryDirectory(prefix="qship-", ignore_cleanup_errors=True)
        (path := Path(self._folder.name, "model.dll")).write_bytes(library)
        try:
            self.library = ctypes.CDLL(str(path))
            self._run = self.library[entry]
        except OSError as error:
            self._folder.cleanup()
            if "symbol" in str(error):  # The sources call what they lack.
                raise
            raise unusable(compiler[0], f"its library does not load ({error}).") from None
        if os.name != "nt":
            self._folder.cleanup()
        # Every byte of a float NaN, so that reading what was never written shows.
        memory = np.full(size + 3 * GUARD, 0xFF, np.uint8)
        start = GUARD + -memory.ctypes.data % 16
        self._arena, self._guards = memory[start : start + size], (memory[:start], memory[start + size :])

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        result = invoke_each(self._invoke, inputs)
        if any((guard != 0xFF).any() for guard in self._guards):
            raise RuntimeError("it writes outside its arena")
        return result

    def close(self) -> None:
        self._folder.cleanup()

    def _invoke(self, arrays: list[Array]) -> list[Array]:
        sizes = self._dimensions.sizes_of(arrays)
        shapes = zip(self._dimensions.output_shapes(sizes), self._outputs, strict=True)
        outputs = [np.zeros(shape, spec.dtype) for shape, spec in shapes]
        arguments = [self._arena, *map(np.ascontiguousarray, arrays), *outputs]
        arena, *pointers = (ctypes.c_void_p(array.ctypes.data) for array in arguments)
        status = self._run(arena, *map(ctypes.c_int32, sizes), *pointers)
        if sizes and status:  # With fixed shapes, the function returns nothing.
            raise RuntimeError(f"it refuses the sizes {sizes}")
        return outputs
