"""Compiled code is quantised without the expansions and the limits of TFLite's runtimes."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from export.backends.c.backend import StandaloneC
from qship.settings.compiling import CSettings
from tests.compiled.support import joined, run_compiled
from tests.integer.direct import quantised_graph
from tests.integer.networks import SINGLE_OPS, Net
from tests.lowering.direct import captured, torch_outputs

# TFLite's back end expands the ops of these.
EXPANDED = (
    *("gelu", "log", "prelu", "divide", "gate", "layer norm", "max", "min", "max apart", "gather", "reflect"),
    *("bilinear", "bilinear by 3", "corners aligned", "shuffle", "log softmax"),
)
BEYOND_LITERT = {
    "pad": lambda x: F.pad(x, (1, 0) * 6),
    "pad with a value": lambda x: F.pad(x, (0, 1) * 6, value=0.5),
    "slice": lambda x: x[:, 1:, :, 1:, :, :, ::2],
    "transpose": lambda x: x.permute(0, 6, 4, 2, 5, 3, 1),
    "broadcast": lambda x: x * x.amax(2, keepdim=True).amax(4, keepdim=True),
    "select": lambda x: torch.where(x > x.flip(3), x, x.flip(3)),
    "split": lambda x: torch.add(*x.chunk(2, 3)),
    "mean": lambda x: x.mean((2, 4, 6)),
    "concatenate": lambda x: torch.cat([x, -x], 3),
    "softmax": lambda x: x.softmax(-1),
}


def quantised_for_c(workers, network, samples, **settings):
    return quantised_graph(workers, StandaloneC(CSettings(standalone=True, **settings)), network, [samples])


def errors_in_c(cases):
    """Each case is a network, what the quantiser made of it, and inputs. One program holds them all."""
    inputs = [result.contract.inputs[0].to_stored(x[:, None].numpy()) for _, result, x in cases.values()]
    outputs = run_compiled("c", joined(result.graph for _, result, _ in cases.values()), inputs)
    errors = {}
    for (name, (network, result, x)), stored in zip(cases.items(), outputs, strict=True):
        got, (want,) = result.contract.outputs[0].to_real(stored)[:, 0], torch_outputs(network, [x])
        errors[name] = np.sqrt(np.mean((got - want) ** 2) / np.mean(np.square(want, dtype=float)))
    return errors


def test_ops_that_need_no_expansion(workers):
    torch.manual_seed(0)
    (samples, others), cases = (torch.rand(count, 4, 6, 6) * 4 - 2 for count in (128, 16)), {}
    for name in EXPANDED:
        model = captured(network := Net(SINGLE_OPS[name]), [samples])
        for precision in ("int8-full", "int16x8"):
            cases[name, precision] = (
                network,
                quantised_for_c(workers, model, samples, precision=precision),
                others,
            )
    most = {"int8-full": 0.02, "int16x8": 0.002}
    assert not {case: error for case, error in errors_in_c(cases).items() if not error < most[case[1]]}
    # Micro would move the two bytes of each value in turn.
    assert {x.dtype for op in cases["reflect", "int16x8"][1].graph.ops for x in op.outputs} == {"int16"}


def test_uneven_rows_unsigned_ports_and_a_choice(workers):
    torch.manual_seed(0)
    layer, (samples, others), cases = nn.Linear(16, 8), torch.rand(2, 128, 16) - 0.5, {}
    layer.weight.data[0] /= 50
    for precision in ("int8-full", "int16x8"):
        result = quantised_for_c(workers, layer, samples, precision=precision, io_type="uint8")
        assert "mean error" in result.costly_layers()  # LiteRT runs the trials of that search.
        cases[precision] = layer, result, others
    choice, ranks = Net(lambda x: x.argmin(1)), others.argsort(1).float()
    cases["choice"] = choice, quantised_for_c(workers, choice, 16 * samples + 8, precision="int16x8"), ranks
    errors = errors_in_c(cases)
    assert errors.pop("choice") == 0 and max(errors.values()) < 0.02


@pytest.mark.parametrize("precision", ["int8-weights", "int8", "int8-full"])
def test_calibration_takes_more_axes_than_litert_does(workers, precision):
    torch.manual_seed(0)
    (samples, others), cases = (torch.rand(count, 8) * 2 - 1 for count in (128, 8)), {}
    for name, function in BEYOND_LITERT.items():
        network = Net(lambda x, layer, f=function: f(layer(x).view(-1, *[2] * 6)), nn.Linear(8, 64))
        result = quantised_for_c(workers, network, samples, precision=precision)
        assert "mean error" in result.costly_layers()
        cases[name] = network, result, others
    assert not {name: error for name, error in errors_in_c(cases).items() if not error < 0.03}


def test_a_pad_of_seven_axes_passes_the_gate_in_int8(ship):
    network = Net(lambda x, layer: F.pad(layer(x).view(-1, *[2] * 6), (1, 0) * 6), nn.Linear(8, 64))
    options = {"input_shapes": [(1, 8)], "input_ranges": [(-1, 1)], "inputs": "random"}
    assert ship(network, target="c", standalone=True, precision="int8", **options).path.is_dir()
