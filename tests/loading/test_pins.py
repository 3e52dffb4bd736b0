"""Pinned arguments, scalar inputs, and samples whose batch is not their first axis."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn

from qship import BadInputError
from qship.formats.model_file import ModelFile
from tests.export.conftest import run_tflite


class Flagged(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, rate, x, gain, mode="plain", *, negate=False):
        y = self.layer(x) * gain.view(1, -1) * (2 if rate == 16000 else 1)
        y = y.tanh() if mode == "soft" else y
        return -y if negate else y


class Timed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x, t):
        y = self.layer(x) * t.sin()
        return y, y.sum()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 8, 2, batch_first=True)

    def forward(self, x, state=None):
        return self.gru(x, state)


def shapes_of(path):
    return [spec.shape for spec in ModelFile.read(path).signature.inputs]


def test_arguments_become_constants_and_the_flags_describe_the_rest(ship, check):
    network, x = Flagged(), torch.randn(1, 4)
    pin = {"rate": 16000, "gain": np.array([1, 2, 3.5]), "mode": "soft", "negate": True}
    path = ship(network, pin=pin, input_shapes=[(1, 4)]).path
    expected = network(16000, x, torch.tensor([1, 2, 3.5]), "soft", negate=True).detach()
    np.testing.assert_allclose(run_tflite(path.read_bytes(), [x.numpy()])[0], expected, atol=1e-5)
    assert check(network, path, pin=pin).passed
    assert not check(network, path, pin=pin | {"rate": 8000}).passed
    with pytest.raises(BadInputError, match="no argument sr to pin"):
        ship(network, pin={"sr": 1})


class Rated(nn.Module):
    def forward(self, x: torch.Tensor, rate: int):
        return x * 2 if rate == 16000 else x


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_takes_pins(ship):
    path = ship(torch.jit.script(Rated()), pin={"rate": 16000}, input_shapes=[(1, 3)]).path
    assert run_tflite(path.read_bytes(), [np.ones((1, 3))])[0].tolist() == [[2, 2, 2]]


def test_a_pinned_onnx_input_follows_the_size_of_another(ship, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "n"]) for name in "xy")
    mask = helper.make_tensor_value_info("mask", TensorProto.INT64, [1, "n"])
    nodes = [
        helper.make_node("Cast", ["mask"], ["weights"], to=TensorProto.FLOAT),
        helper.make_node("ReduceSum", ["weights"], ["total"]),
        helper.make_node("Div", ["x", "total"], ["y"]),
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "g", [mask, x], [y]),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
    onnx.save(model, source := tmp_path / "a.onnx")
    path = ship(source, pin={"mask": 2}, input_shapes=[(1, 5)]).path
    np.testing.assert_allclose(run_tflite(path.read_bytes(), [np.ones((1, 5))])[0], 0.1, 1e-6)
    with pytest.raises(BadInputError, match="does not fit the input mask int64"):
        ship(source, pin={"mask": 0.5}, input_shapes=[(1, 5)])


@pytest.mark.parametrize(
    "settings",
    [{"target": "onnx"}, {}, {"target": "c", "standalone": True}, {"precision": "int8-full"}],
)
def test_scalars_go_in_and_out(ship, check, settings):
    network, rng = Timed(), np.random.default_rng(0)
    inputs = {"x": rng.uniform(-1, 1, (400, 4)), "t": rng.uniform(0.5, 1.5, 400)}
    path = ship(network, input_shapes=[(1, 4), ()], inputs=inputs, **settings).path
    assert shapes_of(path) == [(1, 4), ()]
    assert check(network, path, input_shapes=[(1, 4), ()]).passed or "precision" in settings


@pytest.mark.parametrize("form", ["batch on its second axis", "stacked calls", "a stream"])
def test_a_state_keeps_its_shape_in_samples(ship, form):
    rng = np.random.default_rng(0)
    x, state = rng.standard_normal((10, 3, 4)), rng.standard_normal((2, 10, 8))
    inputs = {
        "batch on its second axis": {"x": x, "state": state},
        "stacked calls": {"x": x, "state": state.swapaxes(0, 1)[:, :, None]},
        "a stream": [(x[:5], state[:, :5]), (x[5:], state[:, 5:])],
    }[form]
    exported = ship(Recurrent(), target="onnx", inputs=inputs, states=["none"])
    assert shapes_of(exported.path) == [(1, 3, 4), (2, 1, 8)]
    assert "on 10 samples" in exported.summary
