"""Standalone C beside the C of emx-onnx-cgen, built by the same compiler with the same flags."""

import argparse
import ctypes
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import qship
from benchmarks.compiled_networks import add_network_flags, networks
from benchmarks.measuring import print_markdown
from qship.arrays import Array
from qship.formats.compiled import Compiled
from qship.formats.model_file import ModelFile
from qship.runtimes.c import entry_of
from qship.runtimes.toolchain import host_compiler

FLAGS = ("-O2", "-O3 -march=native -ffast-math")


def peer_source(emx: str, model: Path) -> Path:
    """It needs every shape to be known, so onnxruntime folds the constants first."""
    folded, source = model.with_name("folded.onnx"), model.with_name("peer.c")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    onnxruntime.InferenceSession(model, options)
    # Weights in the code, and nothing on the heap, as in ours.
    alike = ["--large-weight-threshold", "0", "--large-temp-threshold", "0"]
    subprocess.run(
        [emx, "compile", folded, source, "--model-name", "peer", *alike],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return source


def built(source: Path, flags: str, entry: str, *arrays: Array) -> Callable[[], object]:
    library = source.with_suffix(f".{FLAGS.index(flags)}.so")
    subprocess.run(
        [*host_compiler(), *flags.split(), "-fPIC", "-shared", source, "-lm", "-o", library], check=True
    )
    return partial(ctypes.CDLL(str(library))[entry], *(x.ctypes.data_as(ctypes.c_void_p) for x in arrays))


def compare(file: ModelFile, peer: Path, flags: str) -> list[str]:
    entry, size = entry_of(Compiled.unzip(file.content))
    (given,), (result,) = file.signature.inputs, file.signature.outputs
    x = np.random.default_rng(0).integers(-1, 2, given.unit_shape).astype(np.float32)
    ours, theirs = np.zeros((2, *result.unit_shape), np.float32)
    calls = (
        built(file.path, flags, entry, np.zeros(size, np.uint8), x, ours),
        built(peer, flags, "peer", x, theirs),
    )
    own, other = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(300)], axis=0)
    np.testing.assert_allclose(ours, theirs, 1e-3, 1e-3)
    return [f"`{flags}`", f"{1e6 * own:,.0f}", f"{1e6 * other:,.0f}", f"{other / own:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_network_flags(parser)
    parser.add_argument("--emx", default="emx-onnx-cgen", help="its command")
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for title, model, options in networks(args, Path(scratch)):
            folder = Path(scratch, title)
            file = ModelFile.read(qship.to_c(model, folder, standalone=True, verify=False, **options).path)
            onnx = qship.to_onnx(model, folder / "net.onnx", batch=1, verify=False, **options).path
            peer = peer_source(args.emx, onnx)
            rows += [[title, *compare(file, peer, flags)] for flags in FLAGS]
    print_markdown(["One call, µs", "Flags", "qship", "emx-onnx-cgen", "Times its speed"], rows)


if __name__ == "__main__":
    main()
