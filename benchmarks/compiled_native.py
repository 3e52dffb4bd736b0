"""Standalone C for this machine's processor, beside LiteRT, onnxruntime and ncnn, each on one thread."""

import argparse
import ctypes
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import qship
from benchmarks.compiled_networks import add_network_flags, add_precisions_flag, onnx_file, print_speeds
from qship.arrays import Array
from qship.formats.compiled import Compiled
from qship.formats.model_file import ModelFile
from qship.runtimes.c import HostC, entry_of
from qship.runtimes.host import nearest_processor, tuned
from qship.runtimes.processors import PROCESSORS

ENGINES = ("qship", "qship, AVX2 alone", "LiteRT", "onnxruntime", "ncnn")
ROUNDS = 60
Call = Callable[[], Array]  # It gives the first output.


def ours(file: ModelFile, cpu: str, inputs: list[Array]) -> Call:
    entry, size = entry_of(Compiled.unzip(file.content))
    outputs = [np.zeros(spec.unit_shape, spec.dtype) for spec in file.signature.outputs]
    arrays = np.zeros(size, np.uint8), *inputs, *outputs
    function = HostC(file.content, file.signature, tuned(PROCESSORS[cpu])).library[entry]
    run = partial(function, *(x.ctypes.data_as(ctypes.c_void_p) for x in arrays))

    def call() -> Array:
        run()
        return outputs[0]

    return call


def litert(path: Path, inputs: list[Array]) -> Call:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    output = interpreter.tensor(interpreter.get_output_details()[0]["index"])

    def call() -> Array:
        interpreter.invoke()
        return output().copy()

    return call


def onnx(path: Path, inputs: list[Array]) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def converted_for_ncnn(pnnx: str, path: Path, x: Array) -> Call:
    import ncnn  # type: ignore[import-not-found, unused-ignore]

    command = [pnnx, path.name, f"inputshape=[{','.join(map(str, x.shape))}]", "fp16=0"]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.load_param(str(path.with_suffix(".ncnn.param")))
    net.load_model(str(path.with_suffix(".ncnn.bin")))

    def call() -> Array:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]).clone())
            return np.array(extractor.extract("out0")[1])

    return call


def agreeing(calls: dict[str, Call]) -> dict[str, Call]:
    """An engine that gives another answer than onnxruntime's gets no time."""
    expected, kept = calls["onnxruntime"]().ravel(), {}
    for name, call in calls.items():
        found = call().ravel()
        if found.shape == expected.shape and np.allclose(found, expected, rtol=1e-3, atol=1e-3):
            kept[name] = call
        else:
            print(f"{name} gives a wrong answer, and is left out of one row.", file=sys.stderr)
    return kept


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


def race(pnnx: str | None, model: Any, options: dict[str, Any], folder: Path) -> dict[str, float]:
    cpus = {"qship": "native"}
    if nearest_processor().startswith(("x86-64-v3-", "x86-64-v4")):
        cpus["qship, AVX2 alone"] = "x86-64-v3"
    codes = {
        name: ModelFile.read(qship.to_c(model, folder / cpu, standalone=True, cpu=cpu, **options).path)
        for name, cpu in cpus.items()
    }
    rng = np.random.default_rng(0)
    inputs = [
        rng.normal(0, 1, spec.unit_shape).astype(np.float32) for spec in codes["qship"].signature.inputs
    ]
    calls = {
        **{name: ours(code, cpus[name], inputs) for name, code in codes.items()},
        "LiteRT": litert(qship.to_tflite(model, folder / "net.tflite", **options).path, inputs),
        "onnxruntime": onnx(onnx_file(model, options, folder), inputs),
    }
    if options["precision"] != "fp32":
        return least_milliseconds(calls)
    # ncnn takes the first axis of every input for a batch, and a state has none.
    if pnnx and len(inputs) == 1:
        calls["ncnn"] = converted_for_ncnn(pnnx, folder / "net.onnx", inputs[0])
    return least_milliseconds(agreeing(calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_network_flags(parser)
    add_precisions_flag(parser)
    parser.add_argument("--pnnx", help="ncnn's converter, to time ncnn in fp32 too")
    args = parser.parse_args()
    print_speeds(args, partial(race, args.pnnx), ENGINES, "LiteRT")


if __name__ == "__main__":
    main()
