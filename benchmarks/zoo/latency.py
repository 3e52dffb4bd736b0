"""One call of the compiled model beside one of onnxruntime-web, in one page of Chromium and on one thread."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.zoo.model import Model
from benchmarks.zoo.trial import EXPORTED, FIRST_CALL, run_qship
from qship.formats.model_file import ModelFile
from qship.runtimes.browser import npm
from qship.runtimes.browser.tab import Tab

_PEER = "peer.onnx"
_SECONDS = 3  # The two take turns for so long.


class Latency(NamedTuple):
    """In milliseconds. onnxruntime-web has none where the source is a TFLite file."""

    own: float
    peer: float | None
    browser: str


def measure(model: Model, folder: Path) -> Latency:
    own, package = ModelFile.read(folder / EXPORTED), npm.ONNXRUNTIME_WEB
    files: dict[str, Path | bytes] = {path.name: path for path in (folder / EXPORTED).iterdir()}
    files["latency.js"] = Path(__file__).with_suffix(".js")
    with np.load(folder / FIRST_CALL) as saved:
        inputs = list(saved.values())

    def feeds(file: ModelFile) -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = []
        for spec, array in zip(file.signature.inputs, inputs, strict=True):
            address = f"{file.kind}-input{len(listed)}"
            files[address] = array.astype(spec.dtype).tobytes()
            listed.append({"name": spec.name, "dtype": spec.dtype, "shape": array.shape, "address": address})
        return listed

    sizes, loader = own.signature.sizes_of([x.shape for x in inputs]), own.path.with_suffix(".js").name
    request: dict[str, Any] = {"seconds": _SECONDS, "loader": loader, "sizes": sizes, "own": feeds(own)}
    if not model.arguments.split()[0].endswith(".tflite"):
        if not (folder / _PEER).exists():
            run_qship(f"qship export onnx {model.arguments} --no-verify -o {_PEER}", folder)
        request["peer"] = feeds(ModelFile.read(folder / _PEER))
        files[_PEER] = folder / _PEER
        files |= {f"ort/{name}": npm.fetch(package) / name for name in package.files}
    with closing(Tab("chromium", files)) as tab:
        least = tab.call("latency.js", "race", request)
        return Latency(least["own"], least.get("peer"), tab.version)
