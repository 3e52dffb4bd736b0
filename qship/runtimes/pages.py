"""LiteRT.js, tfjs-tflite and onnxruntime-web, each file in its own page of one headless Chromium."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from qship.arrays import Array
from qship.errors import first_line
from qship.runtimes.browser import npm
from qship.runtimes.browser.chromium import shared_browser, shut_down
from qship.runtimes.portability import BROWSER_TYPES
from qship.signature import Signature

if TYPE_CHECKING:
    from playwright.sync_api import ConsoleMessage, Route

__all__ = ["LiteRtJs", "OnnxRuntimeWeb", "TfjsTflite", "shut_down"]

SCRIPTS = Path(npm.__file__).parent
# Every request is answered from this process, so the name is never looked up and no port is opened.
ORIGIN = "https://qship.invalid"
CONTENT_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
BYTES_PER_MESSAGE = 16_000_000
CALL = """async ([name, request]) => {
    try {
        return { result: await (await import("/runner.js"))[name](request) };
    } catch (error) {
        return { error: String(error?.message ?? error) };
    }
}"""


class _PageRunner:
    package: ClassVar[npm.Package]
    dtypes: ClassVar[tuple[str, ...]]

    def __init__(self, content: bytes, signature: Signature, browser: Any = "chromium") -> None:
        browser = shared_browser()
        folder = npm.fetch(self.package)
        self.version = f"{self.package.version} in Chromium {browser.version}"
        self._signature = signature
        for spec in signature.inputs + signature.outputs:
            if spec.dtype not in self.dtypes:
                raise RuntimeError(
                    f"{self.package.name} cannot pass {spec.dtype} in or out ({spec.name}), "
                    f"only {', '.join(self.dtypes)}. Cast inside the model."
                )
        self._files: dict[str, Path | bytes] = {
            "/": b"<!doctype html><link rel=icon href=data:,>",
            "/model": content,
            **{f"/{name}": SCRIPTS / name for name in ("runner.js", "litert.js")},
            **{f"/package/{name}": folder / name for name in self.package.files},
        }
        self._logged: list[str] = []
        self._page = browser.new_page()  # In a context of its own, so a crash takes no other page along.
        try:
            self._page.set_default_timeout(0)  # The caller decides what counts as a hang.
            self._page.on("console", self._keep_errors)
            self._page.route("**/*", self._answer)
            self._page.goto(ORIGIN)
            self._call("open", runtime=self.package.name, names=self._names(content))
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
        with suppress(Exception):  # The page or the whole browser may be gone.
            self._page.context.close()

    def _names(self, content: bytes) -> dict[str, Any]:
        inputs, outputs = self._signature.inputs, self._signature.outputs
        return {"inputs": [spec.name for spec in inputs], "outputs": [spec.name for spec in outputs]}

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
        reply = self._call("run", calls=calls, inputs=packed)
        outputs = [
            np.frombuffer(base64.b64decode(output["bytes"]), spec.dtype).reshape(calls, *output["shape"])
            for spec, output in zip(self._signature.outputs, reply["outputs"], strict=True)
        ]
        return outputs, float(reply["seconds"])

    def _call(self, name: str, **request: object) -> Any:
        from playwright.sync_api import Error

        self._logged.clear()
        try:
            reply = self._page.evaluate(CALL, [name, request])
        except Error as error:
            raise RuntimeError(f"The browser page crashed or was closed ({first_line(error)}).") from None
        if "error" in reply:
            raise RuntimeError(" ".join(dict.fromkeys([reply["error"], *self._logged[:3]])))
        return reply["result"]

    def _keep_errors(self, message: "ConsoleMessage") -> None:
        # tfjs-tflite's exceptions say that it failed, and only its log says why.
        if message.text.startswith("ERROR: "):
            self._logged.append(message.text.removeprefix("ERROR: "))

    def _answer(self, route: "Route") -> None:
        path = route.request.url.removeprefix(ORIGIN)
        if (file := self._files.get(path)) is None:
            route.abort()
        else:
            body = file if isinstance(file, bytes) else file.read_bytes()
            route.fulfill(body=body, content_type=CONTENT_TYPES.get(Path(path).suffix, "text/html"))


class LiteRtJs(_PageRunner):
    package = npm.LITERT_JS
    dtypes = BROWSER_TYPES["litert-js"]

    def _names(self, content: bytes) -> dict[str, Any]:
        """LiteRT.js runs signatures, so say what the main graph's signature calls each of its tensors."""
        from ai_edge_litert.schema_py_generated import Model

        model = Model.GetRootAs(content)
        graph = model.Subgraphs(0)
        for found in map(model.SignatureDefs, range(model.SignatureDefsLength())):
            if found.SubgraphIndex() == 0:
                return {
                    "signature": (found.SignatureKey() or b"").decode(),
                    "inputs": _aliases(graph, found, "Inputs"),
                    "outputs": _aliases(graph, found, "Outputs"),
                }
        return {"signature": None}


def _aliases(graph: Any, signature: Any, side: str) -> list[str]:
    def listed(table: Any) -> list[Any]:
        return [getattr(table, side)(index) for index in range(getattr(table, f"{side}Length")())]

    names = {entry.TensorIndex(): entry.Name().decode() for entry in listed(signature)}
    if not set(listed(graph)) <= set(names):
        raise RuntimeError(f"The file's signature leaves out some of the graph's {side.lower()}.")
    return [names[tensor] for tensor in listed(graph)]


class TfjsTflite(_PageRunner):
    package = npm.TFJS_TFLITE
    dtypes = BROWSER_TYPES["tfjs-tflite"]


class OnnxRuntimeWeb(_PageRunner):
    package = npm.ONNXRUNTIME_WEB
    dtypes = (*TfjsTflite.dtypes, "float16", "uint16", "int64", "uint64")
