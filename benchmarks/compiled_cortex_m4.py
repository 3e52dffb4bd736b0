"""MLPerf Tiny's int8 models as standalone C on an emulated Cortex-M4, beside CMSIS-NN and Micro."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_markdown
from export.backends.c.sources import c_sources
from export.lowering.from_tflite import read_graph
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from qship.runtimes.cortex_m4 import CortexM4

# Instructions in CMSIS-NN's conv kernels alone (gcc 12, -O3, the same emulator), and bytes of Micro's arena.
PEERS = {
    "kws_ref_model": (7_629_548, 24_272),
    "pretrainedResnet_quant": (27_429_384, 55_984),
    "vww_96_int8": (24_215_969, 103_680),
}


def measure(file: ModelFile) -> CortexM4:
    """Runs one random input, which must give Micro's outputs."""
    rng, signature = np.random.default_rng(0), file.signature
    inputs = [rng.integers(-128, 128, (1, *spec.unit_shape), np.int8) for spec in signature.inputs]
    core = CortexM4(c_sources(read_graph(file), file.contract, "net").zip(), signature)
    expected = RUNTIMES["micro"].load(file.content, signature).run(inputs)[0]
    np.testing.assert_equal(core.run(inputs)[0], expected)
    return core


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where MLPerf Tiny's .tflite files are")
    folder, rows = parser.parse_args().folder, []
    for name, peers in PEERS.items():
        file = ModelFile.read(folder / f"{name}.tflite")
        found = (core := measure(file)).measurements
        pairs = zip(("instructions", "ram", "flash"), (*peers, len(file.content)), strict=True)
        cells = (f"{found[key]:,} / {theirs:,} = {found[key] / theirs:.2f}" for key, theirs in pairs)
        rows.append([f"`{name}`", *cells, f"{found['stack']:,}"])
    print(core.version)
    print_markdown(
        ["Model", "Instructions / CMSIS-NN's", "Arena / Micro's", "Flash / .tflite", "Stack"], rows
    )


if __name__ == "__main__":
    main()
