"""Networks at every precision, and .tflite files of other converters."""

import re

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.compiled_cortex_m4 import PEERS, measure
from export.lowering.from_tflite import read_graph
from qship.formats.model_file import ModelFile
from qship.runtimes.portability import refusals
from tests.compiled.support import MLPERF, Case, assert_all_right, run_file
from tests.integer.direct import quantised
from tests.integer.networks import keyword_spotter, mobilenet_v3, pictures, resnet8, settled, u_net

PRECISIONS = {"fp16": 1e-5, "int8-weights": 1e-5, "int8": 1e-6, "int8-full": 0, "int16x8": 0}


@pytest.fixture(scope="module")
def cases(workers, micro):
    """Integer ops must give Micro's very bits, and the others what LiteRT gives."""
    if not micro:
        pytest.skip("Micro has no build for this platform")
    torch.manual_seed(0)
    found = []
    for network, channels in ((keyword_spotter(8), 1), (resnet8(4), 3), (mobilenet_v3(), 3), (u_net(), 3)):
        samples = pictures(35, channels, 16, 12)
        for precision, tolerance in PRECISIONS.items():
            file = quantised(workers, settled(network, samples), samples[3:], precision=precision).file
            inputs = [file.contract.inputs[0].to_stored(samples[:3, None].numpy())]
            runtime = "litert-reference" if "micro" in refusals(file) else "micro"
            expected = run_file(runtime, file.content, file.signature, inputs)
            found.append(Case(f"{len(found)}, {precision}", read_graph(file), inputs, expected, tolerance))
    return found


@pytest.mark.parametrize("target", ["gcc", "wasm"])
def test_device_networks(cases, target):
    assert_all_right(target, cases)


@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int8-full", "int16x8"])
def test_the_gate_takes_each_precision(ship, precision):
    network = nn.Sequential(nn.Linear(40, 40), nn.GELU(), nn.Linear(40, 40), nn.Sigmoid())
    options = {"inputs": {"x": torch.randn(400, 40)}, "precision": precision}
    written = ship(network, target="c", standalone=True, **options)
    assert ModelFile.read(written.path).precision == precision
    assert written.size < 40 * 40 * 2 * 3  # The weights stay small in flash.


@pytest.mark.parametrize(("precision", "wrong"), [("int8-weights", 1), ("int8-full", 120)])
def test_a_rounded_source_excuses_no_wrong_weights(ship, check, precision, wrong):
    source = ship(nn.Linear(40, 40), inputs={"x": torch.rand(400, 40) * 4 - 2}, precision=precision).path
    code = ship(source, target="c", standalone=True).path / "shipped.c"
    start, weights, rest = re.split(rf"(?<=\[1607\] = {{\n)((?:-?\d+,\n?){{{wrong}}})", code.read_text())
    code.write_text(start + re.sub(r"-?\d+", lambda x: str(int(x[0]) // 4 + 9), weights) + rest)
    (result,) = check(source, code).results
    assert result.status == "fail"
    assert wrong > 1 or result.max_error < 0.1  # Well within what rounding the weights may cost.


def mlperf(name):
    if not MLPERF.exists():
        pytest.skip("MLPerf Tiny's models are not part of this repository")
    return ModelFile.read(MLPERF / f"{name}.tflite")


@pytest.mark.parametrize("name", PEERS)
def test_mlperf_tiny(name, micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")
    file, rng = mlperf(name), np.random.default_rng(1)
    shape = file.signature.inputs[0].unit_shape
    noise = rng.normal(
        rng.uniform(-60, 90, (8, 1, 1, 1, 1)), rng.uniform(2, 60, (8, 1, 1, 1, 1)), (8, *shape)
    )
    inputs, graph = [noise.clip(-128, 127).astype(np.int8)], read_graph(file)
    expected = run_file("micro", file.content, file.signature, inputs)
    assert len(np.unique(expected[0], axis=0)) > 2
    assert_all_right("wasm", [Case(name, graph, inputs, expected)])
    counted, (instructions, arena) = measure(file).measurements, PEERS[name]
    assert counted["instructions"] <= 0.6 * instructions and counted["ram"] <= 0.75 * arena
    assert counted["flash"] <= len(file.content)
