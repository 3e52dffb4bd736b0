"""LiteRT.js, tfjs-tflite and onnxruntime-web, each file in its own page of a headless browser."""

import base64
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from qship.arrays import Array
from qship.formats.signature import Signature
from qship.runtimes.browser import npm
from qship.runtimes.browser.tab import Files, Tab, shut_down
from qship.runtimes.portability import BROWSER_TYPES

__all__ = ["LiteRtJs", "OnnxRuntimeWeb", "PageRunner", "TfjsTflite", "shut_down"]

SCRIPTS = Path(npm.__file__).parent
BYTES_PER_MESSAGE = 16_000_000


class PageRunner:
    """Runs a file with one of the OPENERS of runner.js."""

    version: str

    def __init__(self, opener: str, files: Files, names: object, signature: Signature, browser: str) -> None:
        self._signature = signature
        scripts = {name: SCRIPTS / name for name in ("runner.js", "litert.js")}
        self.tab = Tab(browser, {**scripts, **files})
        try:
            self.tab.call("runner.js", "open", {"runtime": opener, "names": names})
        except Exception:
            self.close()
            raise

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        specs = self._signature.inputs
        arrays = [np.asarray(array, spec.dtype) for spec, array in zip(specs, inputs, strict=True)]
        step = max(1, BYTES_PER_MESSAGE // max(1, sum(array[0].nbytes for array in arrays)))
        starts = range(0, len(arrays[0]), step)
        parts = [self._run_part([array[start : start + step] for array in arrays]) for start in starts]
        outputs, seconds = zip(*parts, strict=True)
        return [np.concatenate(pieces) for pieces in zip(*outputs, strict=True)], sum(seconds)

    def close(self) -> None:
        self.tab.close()

    def _run_part(self, arrays: list[Array]) -> tuple[list[Array], float]:
        calls = len(arrays[0])
        packed = [
            {
                "bytes": base64.b64encode(a.tobytes()).decode(),
                "shape": list(a.shape[1:]),
                "dtype": a.dtype.name,
            }
            for a in arrays
        ]
        reply = self.tab.call("runner.js", "run", {"calls": calls, "inputs": packed})
        outputs = [
            np.frombuffer(base64.b64decode(output["bytes"]), spec.dtype).reshape(calls, *output["shape"])
            for spec, output in zip(self._signature.outputs, reply["outputs"], strict=True)
        ]
        return outputs, float(reply["seconds"])


class _PackageRunner(PageRunner):
    package: ClassVar[npm.Package]
    dtypes: ClassVar[tuple[str, ...]]

    def __init__(self, content: bytes, signature: Signature, browser: str = "chromium") -> None:
        for spec in signature.inputs + signature.outputs:
            if spec.dtype not in self.dtypes:
                raise RuntimeError(
                    f"{self.package.name} cannot pass {spec.dtype} in or out ({spec.name}), "
                    f"only {', '.join(self.dtypes)}. Cast inside the model."
                )
        folder = npm.fetch(self.package)
        files: Files = {"model": content, **{f"package/{name}": folder / name for name in self.package.files}}
        super().__init__(self.package.name, files, self._names(content, signature), signature, browser)
        self.version = f"{self.package.version} in {self.tab.version}"

    def _names(self, content: bytes, signature: Signature) -> dict[str, Any]:
        inputs, outputs = signature.inputs, signature.outputs
        return {"inputs": [spec.name for spec in inputs], "outputs": [spec.name for spec in outputs]}


class LiteRtJs(_PackageRunner):
    package = npm.LITERT_JS
    dtypes = BROWSER_TYPES["litert-js"]

    def _names(self, content: bytes, signature: Signature) -> dict[str, Any]:
        """LiteRT.js runs signatures, so say what the main graph's signature calls each of its tensors."""
        from qship.formats.tflite_file import read_tflite

        graph = read_tflite(content)
        if graph.signature is not None and not graph.signature_names_all:
            raise RuntimeError("The file's signature leaves out some of the graph's inputs or outputs.")
        inputs, outputs = ([name for name, _ in side] for side in (graph.inputs, graph.outputs))
        return {"signature": graph.signature, "inputs": inputs, "outputs": outputs}


class TfjsTflite(_PackageRunner):
    package = npm.TFJS_TFLITE
    dtypes = BROWSER_TYPES["tfjs-tflite"]


class OnnxRuntimeWeb(_PackageRunner):
    package = npm.ONNXRUNTIME_WEB
    dtypes = (*TfjsTflite.dtypes, "float16", "uint16", "int64", "uint64")
