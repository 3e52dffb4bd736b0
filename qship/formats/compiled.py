"""A compiled model: NAME.c with NAME.h, or NAME.wasm with NAME.js.

Its content, as runtimes take it, is a zip archive of those two files. Its manifest is JSON: in a comment at
the end of the header, or in the module's custom section `qship`.
"""

import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from qship.errors import BadInputError
from qship.formats.contract import Contract, Port
from qship.formats.signature import Signature, TensorSpec

VERSION = 1
SUFFIXES = {"c": (".c", ".h"), "wasm": (".wasm", ".js")}
_COMMENT = re.compile(rb"^/\* qship: (\{.*\}) \*/\r?$", re.MULTILINE)
_WASM_START = b"\0asm\1\0\0\0"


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
        specs = (tuple(TensorSpec(x["name"], tuple(x["shape"]), x["dtype"]) for x in side) for side in sides)
        contract = Contract.from_record(json.dumps(manifest["contract"]), Signature(*specs))
        pairs = zip(contract.outputs, manifest["outputs"], strict=True)
        return replace(
            contract, outputs=tuple(replace(x, labels=tuple(y.get("labels", ()))) for x, y in pairs)
        )


def open_archive(content: bytes | Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(content if isinstance(content, Path) else io.BytesIO(content))


def manifest_text(contract: Contract, **more: object) -> str:
    """ASCII, in which nothing can end a C comment or form a trigraph. An open batch becomes 1."""
    ends = {"inputs": list(map(_entry, contract.inputs)), "outputs": list(map(_entry, contract.outputs))}
    manifest = {"version": VERSION, **more, **ends, "contract": json.loads(contract.record())}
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
    """The custom ones."""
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


def _entry(port: Port) -> dict[str, object]:
    """As the JavaScript loader shows it to its callers."""
    spec = port.stored
    grid = {} if port.scale is None else {"scale": port.scale, "zeroPoint": port.zero_point}
    labels = {"labels": port.labels} if port.labels else {}
    return {"name": spec.name, "shape": spec.unit_shape, "dtype": spec.dtype, **grid, **labels}
