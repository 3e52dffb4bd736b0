"""A compiled WebAssembly module, run by its own loader in Node.js."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from qship.arrays import Array
from qship.errors import NotInstalledError, OutOfResourcesError
from qship.formats.compiled import open_archive
from qship.formats.signature import Signature
from qship.runtimes.toolchain import raise_shortage

_HOST = Path(__file__).with_name("wasm_host.js")


def node() -> str:
    if not (found := shutil.which("node")):
        raise NotInstalledError(
            "Node.js, which runs WebAssembly here, is not installed.", "Install Node.js 20.19 or later."
        )
    return found


class Wasm:
    """The build that `load()` chooses: with relaxed SIMD."""

    relaxed = True
    opens_paths = True

    def __init__(self, content: bytes | Path, signature: Signature) -> None:
        self._signature = signature
        self._scratch = tempfile.TemporaryDirectory(prefix="qship-")
        self._folder = Path(self._scratch.name)
        with open_archive(content) as archive:
            _, loader = (archive.extract(name, self._folder) for name in archive.namelist())
        (self._folder / "package.json").write_bytes(b'{"type": "module"}')
        host = shutil.copyfile(_HOST, self._folder / ".host.js")
        command: list[str | Path] = [node(), host, loader, json.dumps(self.relaxed)]
        self._node = subprocess.Popen(
            command, cwd=self._folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        try:
            self.version = self._answer()["version"]
        except (RuntimeError, OutOfResourcesError):
            self.close()
            raise

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        assert self._node.stdin
        for index, array in enumerate(inputs):
            # NumPy's own `tofile` does not say that a disk is full.
            (self._folder / f".input{index}").write_bytes(np.ascontiguousarray(array).data)
        calls, sizes = len(inputs[0]), self._signature.sizes_of([array.shape[1:] for array in inputs])
        self._node.stdin.write(json.dumps({"count": calls, "sizes": sizes}).encode() + b"\n")
        self._node.stdin.flush()
        answer = self._answer()
        return [
            np.fromfile(self._folder / f".output{index}", spec.dtype).reshape(calls, *shape)
            for index, (spec, shape) in enumerate(zip(self._signature.outputs, answer["shapes"], strict=True))
        ], answer["seconds"]

    def close(self) -> None:
        self._node.communicate()
        self._scratch.cleanup()

    def _answer(self) -> dict[str, Any]:
        assert self._node.stdout
        line = self._node.stdout.readline()
        answer = json.loads(line) if line else {"error": "Node.js stopped"}
        if "error" in answer:
            raise_shortage("Node.js", None if line else self._node.wait(), answer["error"])
            raise RuntimeError(answer["error"])
        return answer


class PlainWasm(Wasm):
    """The build for browsers without relaxed SIMD."""

    relaxed = False
