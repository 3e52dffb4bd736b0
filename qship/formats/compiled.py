"""A compiled model: NAME.c with NAME.h, or NAME.wasm with NAME.js.

Its content, as runtimes take it, is a zip archive of those two files. Its manifest is JSON: in a comment at
the end of the header, or in the module's custom section `qship`.
"""

import io
import json
import math
import operator
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from qship.arrays import Array, Shape
from qship.dimensions import Dimension
from qship.errors import BadInputError
from qship.formats.contract import Contract, Port, channel_axis
from qship.formats.signature import Signature, TensorSpec

VERSION = 2  # Only sizes that vary need it, so a model with fixed shapes is written as version 1.
SUFFIXES = {"c": (".c", ".h"), "wasm": (".wasm", ".js")}
_COMMENT = re.compile(rb"^/\* qship: (\{.*\}) \*/\r?$", re.MULTILINE)
_WASM_START = b"\0asm\1\0\0\0"
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"//": operator.floordiv, "%": operator.mod, "min": min, "max": max},
}


@dataclass(frozen=True)
class Compiled:
    kind: Literal["c", "wasm"]
    files: Mapping[str, bytes]  # The .c or .wasm file comes first.

    @classmethod
    def find(cls, path: Path) -> Path | None:
        """The .c or .wasm file that a path stands for, if it is of a compiled model's kind."""
        if not path.is_dir():
            return next(
                (path.with_suffix(both[0]) for both in SUFFIXES.values() if path.suffix in both), None
            )
        headers = [each for each in path.glob("*.h") if each.is_file() and _COMMENT.search(each.read_bytes())]
        found = sorted([*(header.with_suffix(".c") for header in headers), *path.glob("*.wasm")])
        if len(found) != 1:
            raise BadInputError(
                f"{path} holds {len(found) or 'no'} models from `export c --standalone` or `export wasm`.",
                "Name one .c, .wasm, .tflite or .onnx file.",
            )
        return found[0]

    @classmethod
    def read(cls, main: Path) -> Self:
        kind: Literal["c", "wasm"] = "c" if main.suffix == ".c" else "wasm"
        return cls(kind, {path.name: path.read_bytes() for path in map(main.with_suffix, SUFFIXES[kind])})

    @classmethod
    def unzip(cls, content: bytes | Path) -> Self:
        with open_archive(content) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        return cls("c" if next(iter(files)).endswith(".c") else "wasm", files)

    def zip(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, data in self.files.items():
                archive.writestr(zipfile.ZipInfo(name), data)
        return content.getvalue()

    @property
    def manifest(self) -> dict[str, Any]:
        main, second = self.files.values()
        texts = (
            _COMMENT.findall(second)
            if self.kind == "c"
            else [bytes(x) for name, x in sections(main) if name == "qship"]
        )
        if not texts:
            raise ValueError("it lacks the manifest that qship writes")
        manifest = json.loads(texts[-1])
        if manifest["version"] > VERSION:
            raise ValueError("a newer qship wrote it")
        if self.kind == "wasm" and "weights" not in {*manifest, *dict(sections(main))}:
            raise ValueError("it ends before its weights")
        return manifest

    @property
    def contract(self) -> Contract:
        manifest = self.manifest
        sides = manifest["inputs"], manifest["outputs"]
        specs = (tuple(map(_spec, side)) for side in sides)
        contract = Contract.from_record(json.dumps(manifest["contract"]), Signature(*specs))
        pairs = zip(contract.outputs, manifest["outputs"], strict=True)
        return replace(
            contract, outputs=tuple(replace(x, labels=tuple(y.get("labels", ()))) for x, y in pairs)
        )


class Dimensions:
    """The sizes that a compiled model takes before its arrays, and the shapes that follow from them.

    In the manifest's `formulas` and `shapes`, [n] refers to the nth size: the dimensions come first, and then
    the result of each formula.
    """

    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self._manifest, self._dims = manifest, manifest.get("dims", [])
        self.names: list[str] = [dim["name"] for dim in self._dims]

    def sizes_of(self, arrays: Sequence[Array]) -> list[int]:
        """Reads the sizes off one call's inputs, and raises ValueError unless the model allows them."""
        wanted = [port["shape"] for port in self._manifest["inputs"]]
        found = {
            name: size
            for shape, array in zip(wanted, arrays, strict=True)
            for name, size in zip(shape, array.shape, strict=False)
        }
        sizes = [found.get(name, 0) for name in self.names]
        for dim, size in zip(self._dims, sizes, strict=True):
            if size not in (dim.get("sizes") or range(dim["min"], dim["max"] + 1, dim["step"])):
                raise ValueError(f"it does not allow the size {size} for {dim['name']}")
        for shape, array in zip(self._shapes(sizes), arrays, strict=False):
            if math.prod(shape) != array.size:
                raise ValueError(f"it takes the shape {shape}, and not {array.shape}")
        return sizes

    def output_shapes(self, sizes: Sequence[int]) -> list[Shape]:
        return self._shapes(sizes)[len(self._manifest["inputs"]) :]

    def _shapes(self, sizes: Sequence[int]) -> list[Shape]:
        manifest, known = self._manifest, list(sizes)

        def value(entry: int | list[int]) -> int:
            return known[entry[0]] if isinstance(entry, list) else entry

        for symbol, a, b in manifest.get("formulas", ()):
            known.append(_ARITHMETIC[symbol](value(a), value(b)))
        shapes = manifest.get("shapes") or [x["shape"] for x in manifest["inputs"] + manifest["outputs"]]
        return [tuple(map(value, shape)) for shape in shapes]


def _spec(entry: Mapping[str, Any]) -> TensorSpec:
    """The contract's record puts the dimensions back."""
    shape = tuple(size if isinstance(size, int) else None for size in entry["shape"])
    return TensorSpec(entry["name"], shape, entry["dtype"])


def open_archive(content: bytes | Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(content if isinstance(content, Path) else io.BytesIO(content))


def manifest_text(contract: Contract, **more: object) -> str:
    """ASCII, in which nothing can end a C comment or form a trigraph. An open batch becomes 1."""
    ports = {"inputs": contract.inputs, "outputs": contract.outputs}
    entries = {role: [_entry(port, "dims" in more) for port in side] for role, side in ports.items()}
    for place in contract.picture_places:
        entries["inputs"][place]["image"] = _image_entry(contract.inputs[place])
    version = VERSION if "dims" in more else 1
    manifest = {"version": version, **more, **entries, "contract": json.loads(contract.record())}
    text = json.dumps(manifest, separators=(",", ":"))
    return re.sub(r"[/*?]", lambda found: f"\\u{ord(found[0]):04x}", text)


def manifest_comment(contract: Contract, **more: object) -> str:
    return f"/* qship: {manifest_text(contract, **more)} */"


def custom_section(name: str, content: bytes) -> bytes:
    """It may be appended to any WebAssembly module."""
    return section_head(name, len(content)) + content


def section_head(name: str, size: int) -> bytes:
    label = _number(len(name)) + name.encode()
    return b"\0" + _number(len(label) + size) + label


def sections(module: bytes) -> Iterator[tuple[str, memoryview]]:
    """Yields the name and the content of each custom section."""
    if not module.startswith(_WASM_START):
        raise ValueError("it is no WebAssembly module")
    at = len(_WASM_START)
    while at < len(module):
        size, start = _read_number(module, at + 1)
        if start + size > len(module):
            raise ValueError("it ends too early")
        if module[at] == 0:
            length, name = _read_number(module, start)
            yield module[name : name + length].decode(), memoryview(module)[name + length : start + size]
        at = start + size


def _number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)


def _read_number(data: bytes, at: int) -> tuple[int, int]:
    higher, end = _read_number(data, at + 1) if data[at] > 127 else (0, at + 1)
    return higher << 7 | data[at] & 127, end


def _entry(port: Port, varies: bool) -> dict[str, object]:
    """As the JavaScript loader shows it to its callers."""
    spec = port.stored
    named = [size.name if isinstance(size, Dimension) else size for size in spec.shape]
    entry = {
        "name": spec.name,
        "shape": named if varies else spec.unit_shape,
        "dtype": spec.dtype,
        "scale": port.scale,
        "zeroPoint": None if port.scale is None else port.zero_point,
        "labels": port.labels or None,
        "channelsLast": port.channels_last or None,
        "sampleRate": port.sample_rate,
        "range": port.recorded_range,
    }
    return {key: value for key, value in entry.items() if value is not None}


def _image_entry(port: Port) -> dict[str, object]:
    """Its mean and deviation lead from pixels to what the file takes, before any scale."""
    axes = "hwc" if port.channels_last or channel_axis(port.real.shape) == -1 else "chw"
    if port.pixels or port.real.dtype == "uint8":
        return {"axes": axes, "mean": [0], "std": [1]}
    return {"axes": axes, **(asdict(port.normalisation) if port.normalisation else {})}
