"""MLPerf Tiny's models as standalone C on emulated processors, beside the peers' instructions."""

import argparse
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_markdown
from export.backends.c.sources import c_sources
from export.backends.compiled.machine import MACHINES
from export.lowering.from_tflite import read_graph
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from qship.runtimes.emulated import Emulated

MODELS = ("kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "pretrainedResnet")
# Counted under the same QEMU: CMSIS-NN's conv kernels alone, and the whole model on LiteRT 2.4.1.
PEERS = {
    "cortex-m0": ("CMSIS-NN", (28_652_409, 90_523_218, 86_299_402)),
    "cortex-m55": ("CMSIS-NN", (1_710_326, 4_264_618, 6_119_307)),
    "cortex-a72": ("LiteRT", (1_942_396, 4_326_948, 3_620_229)),
    "cortex-a76": ("LiteRT", (714_405, 1_504_454, 1_931_670, 4_708_003)),
    "rv32": ("`generic`", (16_358_430, 71_141_703, 50_380_770)),
}
X86 = ("x86-64-v3", "x86-64-v3-vnni", "x86-64-v4", "x86-64-v4-vnni")  # The first is the peer of the others.


def measure(file: ModelFile, cpu: str) -> Emulated:
    """Runs one random input, which must give Micro's outputs."""
    (spec,), signature = file.signature.inputs, file.signature
    inputs = [np.random.default_rng(0).integers(-128, 128, (1, *spec.unit_shape)).astype(spec.dtype)]
    core = Emulated(c_sources(read_graph(file), file.contract, "net", MACHINES[cpu]).zip(), signature, cpu)
    expected = RUNTIMES["micro"].load(file.content, signature).run(inputs)[0]
    np.testing.assert_allclose(core.run(inputs)[0], expected, rtol=0, atol=1e-4)
    return core


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where MLPerf Tiny's .tflite files are")
    parser.add_argument("--cpus", nargs="+", choices=[*PEERS, *X86[1:]], default=[*PEERS, *X86[1:]])
    args, rows = parser.parse_args(), []
    files, versions = [ModelFile.read(args.folder / f"{name}.tflite") for name in MODELS], set()
    avx2 = cache(lambda: [measure(file, X86[0]).measurements["instructions"] for file in files])
    for cpu in args.cpus:
        peer, counts = (f"`{X86[0]}`", avx2()) if cpu in X86 else PEERS[cpu]
        for name, file, theirs in zip(MODELS, files, counts, strict=False):
            found = (core := measure(file, cpu)).measurements
            versions.add(core.version)
            sizes = (f"{found[key]:,}" for key in ("instructions", "ram", "flash"))
            rows.append([cpu, name, *sizes, peer, f"{theirs:,}", f"{found['instructions'] / theirs:.2f}"])
    print(*sorted(versions), sep="\n")
    print_markdown(
        ["cpu", "Model", "Instructions", "Arena", "Flash", "Peer", "Its instructions", "Ratio"], rows
    )


if __name__ == "__main__":
    main()
