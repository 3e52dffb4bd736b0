"""Loops at every precision. Calibration sees each tensor of a body at every step."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from export.backends.tflite.backend import Tflite
from export.backends.tflite.calibration import run_on_litert
from export.backends.tflite.writer import write_tflite
from export.backends.wasm.backend import Wasm
from export.ir.loops import has_loops, nested, scans_in
from export.lowering import lower
from export.passes import OPTIMISATIONS
from qship.formats.model_file import ModelFile
from qship.settings.compiling import WasmSettings
from qship.settings.exporting import TfliteSettings
from tests.compiled.support import Case, assert_all_right
from tests.export.networks import Net
from tests.integer.direct import quantised_graph, relative_error
from tests.lowering.direct import captured, torch_outputs

ERRORS = {"fp16": 0.002, "int8-weights": 0.01, "int8": 0.03, "int8-full": 0.08, "int16x8": 0.01}


def recurrent(kind, **form):
    torch.manual_seed(0)
    return Net(lambda x, rnn: rnn(x)[0], kind(8, 32, batch_first=True, **form))


@pytest.mark.parametrize("steps", [23, "t"])
def test_a_tensor_in_a_loop_is_seen_at_every_step(steps, workers):
    network, x = recurrent(nn.GRU, bidirectional=True), torch.randn(2, 23, 8)
    model, dims = captured(network, [x[:1]]), {"t": range(1, 31)} if steps == "t" else {}
    graph, _ = lower(model, [(1, steps, 8)], dims=dims, most_unrolled=1, passes=OPTIMISATIONS)
    taps = {str(place): scan.states[0].next for place, scan in enumerate(scans_in(nested(graph.ops)))}
    (seen,) = run_on_litert(workers, (), replace(graph, outputs=taps), [[x[:, None].numpy()]])
    (expected,) = torch_outputs(network, [x])
    np.testing.assert_allclose(np.concatenate(seen, -1).reshape(expected.shape), expected, atol=1e-6)


@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int8"])
def test_a_long_loop_in_tflite(precision, workers):
    network, x = recurrent(nn.LSTM), torch.randn(40, 70, 8)
    result = quantised_graph(workers, Tflite(TfliteSettings(precision=precision)), network, [x[:32]])
    file = ModelFile.of_tflite(write_tflite(result.graph, result.contract), None)
    assert "WHILE" in [op.name for op in file.tflite.ops]
    assert relative_error(file, network, x[32:]) < ERRORS[precision]


def test_compiled_code_keeps_its_loops_at_every_precision(workers):
    network, x, cases = recurrent(nn.LSTM, bidirectional=True), torch.randn(36, 20, 8), []
    expected = torch_outputs(network, [x[32:]])[0][:, None]
    for precision, error in ERRORS.items():
        backend = Wasm(
            WasmSettings(
                precision=precision, io_type="float32" if "16x" in precision or "full" in precision else None
            )
        )
        graph = quantised_graph(workers, backend, network, [x[:32]]).graph
        assert has_loops(graph.ops)
        cases.append(Case(precision, graph, [x[32:, None].numpy()], [expected], error))
    assert_all_right("gcc", cases)
