"""Standalone C for this machine's processor, beside LiteRT, onnxruntime and ncnn, each on one thread."""

import argparse
import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import qship
from benchmarks.compiled_networks import add_network_flags, in_precision, networks
from benchmarks.measuring import print_markdown
from qship.arrays import Array
from qship.formats.compiled import Compiled
from qship.formats.model_file import ModelFile
from qship.runtimes.c import entry_of
from qship.runtimes.native import Native

ROUNDS = 60
Call = Callable[[], Any]


def ours(folder: Path, inputs: list[Array]) -> Call:
    file = ModelFile.read(folder)
    host, (entry, size) = (
        Native(file.content, file.signature, "native"),
        entry_of(Compiled.unzip(file.content)),
    )
    outputs = [np.zeros(spec.unit_shape, spec.dtype) for spec in file.signature.outputs]
    arrays = np.zeros(size, np.uint8), *inputs, *outputs
    return partial(host.library[entry], *(x.ctypes.data_as(ctypes.c_void_p) for x in arrays))


def litert(path: Path, inputs: list[Array]) -> Call:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    return interpreter.invoke


def onnx(path: Path, inputs: list[Array]) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def converted_for_ncnn(pnnx: str, path: Path, x: Array) -> Call:
    import ncnn  # type: ignore[import-not-found, unused-ignore]

    command = [pnnx, path.name, f"inputshape=[{','.join(map(str, x.shape))}]", "fp16=0"]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.load_param(str(path.with_suffix(".ncnn.param")))
    net.load_model(str(path.with_suffix(".ncnn.bin")))

    def call() -> None:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            assert extractor.extract("out0")[0] == 0

    return call


def least_milliseconds(calls: dict[str, Call]) -> dict[str, float]:
    """They take turns. Each is called once before it is timed, so that its weights are in the caches."""
    least = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            began = time.thread_time()
            call()
            least[name] = min(least[name], 1000 * (time.thread_time() - began))
    return least


def compare(model: Any, options: dict[str, Any], folder: Path, pnnx: str | None) -> dict[str, float]:
    code = qship.to_c(model, folder / "c", standalone=True, cpu="native", **options).path
    specs, rng = ModelFile.read(code).signature.inputs, np.random.default_rng(0)
    inputs = [rng.normal(0, 1, spec.unit_shape).astype(np.float32) for spec in specs]
    calls = {
        "qship": ours(code, inputs),
        "LiteRT": litert(qship.to_tflite(model, folder / "net.tflite", **options).path, inputs),
        "onnxruntime": onnx(qship.to_onnx(model, folder / "net.onnx", batch=1, **options).path, inputs),
    }
    if pnnx and options["precision"] == "fp32" and inputs[0].ndim == 4:
        calls["ncnn"] = converted_for_ncnn(pnnx, folder / "net.onnx", inputs[0])
    return least_milliseconds(calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_network_flags(parser)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--pnnx", help="ncnn's converter, to time its float picture models too")
    args, rows, rivals = parser.parse_args(), [], ("qship", "LiteRT", "onnxruntime", "ncnn")
    with tempfile.TemporaryDirectory() as scratch:
        for title, model, options in networks(args, Path(scratch)):
            for precision in args.precisions:
                folder = Path(scratch, f"{title}-{precision}")
                found = compare(model, in_precision(options, precision), folder, args.pnnx)
                times = (f"{found[name]:.3g}" if name in found else "" for name in rivals)
                rows.append([title, precision, *times, f"{found['LiteRT'] / found['qship']:.2f}"])
    print_markdown(["One call, ms", "Precision", *rivals, "Times LiteRT's speed"], rows)


if __name__ == "__main__":
    main()
