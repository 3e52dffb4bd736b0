"""What our tables say of Micro, of Vela and of op versions, against the real thing."""

import contextlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from export.backends.tflite.versions import op_version
from export.backends.tflite.writer import write_tflite
from export.ir.graph import Graph
from qship.formats.model_file import ModelFile
from qship.processes.workers import WorkerError
from qship.runtimes import RUNTIMES
from qship.runtimes.accelerators import ETHOS_U, GPU_DELEGATE, placement
from qship.runtimes.portability import refusals
from tests.integer.direct import left_by_vela
from tests.integer.networks import SINGLE_OPS, Net
from tests.integer.single_ops import CODES, single_op

TYPES = ("float32", "int8", "int16", "int32", "bool")


def as_file(graph):
    return ModelFile.of_tflite(write_tflite(graph), None)


def runs(workers, runtime, file):
    runner = RUNTIMES[runtime].open(workers, file.content, file.signature)
    with contextlib.suppress(WorkerError):
        runner.created.result(60)
        runner.start("run", [np.ones((1, *x.shape), x.dtype) for x in file.signature.inputs]).result(60)
        runner.start("close")
        return True
    return False


def expected_on_the_cpu(file):
    return Counter(op.name for op in file.tflite.ops if ETHOS_U.obstacle(op))


def test_the_micro_table(workers, micro):
    if not micro:
        pytest.skip("tflite-micro has no build for this platform")
    cases = [(code, dtype) for code in CODES if code != "FAKE_QUANT" for dtype in TYPES]
    cases = [case for case in cases if not case[0].startswith("LOGICAL") or case[1] == "bool"]
    cases += [
        (code, x, y) for code in ("CAST", "QUANTIZE") for x in (*TYPES, "uint8") for y in (*TYPES, "uint8")
    ]
    files = {case: as_file(single_op(*case)) for case in cases}
    wrong = [
        case for case, file in files.items() if runs(workers, "micro", file) == ("micro" in refusals(file))
    ]
    assert not wrong, repr(wrong)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_ethos_table_on_bare_ops(tmp_path, dtype):
    # Vela stops at booleans among a file's ends, and at these two in int16.
    refused = ("FAKE_QUANT", "SELECT", "LOGICAL", *(("ARG_MAX", "HARD_SWISH") if dtype == "int16" else ()))
    graphs = {code: single_op(code, dtype) for code in CODES if not code.startswith(refused)}
    graphs = {code: graph for code, graph in graphs.items() if graph.outputs["y"].dtype != "bool"}
    inputs = {f"{code}.{name}": x for code, graph in graphs.items() for name, x in graph.inputs.items()}
    outputs = {code: graph.outputs["y"] for code, graph in graphs.items()}
    file = as_file(Graph(inputs, outputs, [graph.ops[0] for graph in graphs.values()]))
    assert expected_on_the_cpu(file) == left_by_vela(file, tmp_path)


def test_the_ethos_table_on_its_limits(quantise, tmp_path):
    names = ["gelu", "mean", "bilinear", "bilinear by 3", "corners aligned", "slice and pad", "attention"]
    layers = [
        nn.Conv2d(4, 4, 5, 4, 2),
        nn.Conv2d(4, 4, 4, 4, groups=4),
        nn.ConvTranspose2d(4, 4, 3, 3),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.AvgPool2d(9, 1, 4, count_include_pad=False),
        *(nn.Upsample(scale_factor=factor) for factor in (3, 4, (1, 2))),
    ]

    def forward(x, *layers):
        others = x.argmax(2), x.argmax(3), x[..., ::2], x[:, ::2]
        return *(SINGLE_OPS[name](x) for name in names), *(layer(x) for layer in layers), *others

    file = quantise(Net(forward, *layers), torch.randn(8, 4, 13, 13), precision="int8-full").file
    left = left_by_vela(file, tmp_path)
    assert expected_on_the_cpu(file) == left
    assert len(left) > 7


def test_the_gpu_delegate_takes_a_constant_only_with_its_leading_ones(quantise):
    graph = single_op("MUL", "float32")
    graph.inputs["x1"].shape = (4, 1)
    assert placement(as_file(graph).tflite, GPU_DELEGATE).left_to_cpu == {"MUL of unequal ranks": 1}
    scale = torch.arange(1.0, 9)[:, None]
    network = Net(lambda x, layer: layer(x * scale + scale), nn.Linear(42, 3))
    for precision in ("fp32", "int8", "int8-full"):
        file = quantise(network, torch.randn(16, 8, 42), precision=precision).file
        assert not placement(file.tflite, GPU_DELEGATE).left_to_cpu


@pytest.mark.parametrize(("code", "version"), [("SUB", 3), ("DIV", 2), ("MAXIMUM", 3), ("MINIMUM", 3)])
def test_the_version_for_broadcasting_over_five_axes(code, version):
    (op,) = single_op(code, "float32").ops
    assert op_version(op) == 1
    op.inputs[0] = replace(op.inputs[0], shape=(2, *op.inputs[0].shape))
    assert op_version(op) == version


@pytest.mark.parametrize("types", [("int8", "float32"), ("float32", "int8")])
def test_the_version_of_a_cast_with_int8(types):
    assert op_version(single_op("CAST", *types).ops[0]) == 3
