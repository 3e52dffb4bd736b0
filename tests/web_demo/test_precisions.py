"""Every precision and every type of input and output, on both engines."""

import json
from typing import get_args

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import Model
from onnx import TensorProto, helper, numpy_helper

import export
from qship.settings.precision import Precision
from tests.web_demo.support import build, check_and_play, put_model, serving


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    """Deep enough for integer kernels that round differently to end many steps apart."""
    rng, nodes, weights = np.random.default_rng(0), [helper.make_node("Flatten", ["board"], ["x0"])], []

    def dense(x, y, size):
        weights.append(numpy_helper.from_array(rng.normal(0, 0.12, (42, size)).astype(np.float32), f"w{x}"))
        nodes.append(helper.make_node("MatMul", [x, f"w{x}"], [y]))

    for n in range(6):
        dense(f"x{n}", f"y{n}", 42)
        nodes.append(helper.make_node("Add", [f"x{n}", f"y{n}"], [f"x{n + 1}"]))
    dense("x6", "q", 7)
    board = helper.make_tensor_value_info("board", TensorProto.FLOAT, ["N", 6, 7])
    q = helper.make_tensor_value_info("q", TensorProto.FLOAT, ["N", 7])
    graph = helper.make_graph(nodes, "residual", [board], [q], weights)
    path = tmp_path_factory.mktemp("residual") / "residual.onnx"
    path.write_bytes(
        helper.make_model(
            graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]
        ).SerializeToString()
    )
    return path


def shift_weights(site):
    content = bytearray((site / "model.tflite").read_bytes())
    model = Model.GetRootAs(content)
    buffers = map(model.Buffers, range(model.BuffersLength()))
    weights = max(buffers, key=lambda buffer: buffer.DataLength()).DataAsNumpy()
    weights[:] = np.roll(weights, 4)
    put_model(site, content)


@pytest.mark.parametrize("precision", [name for name in get_args(Precision) if name != "fp32"])
def test_each_precision_plays_on_both_engines_and_can_fail(visit, residual, tmp_path, sites, precision):
    assert build(residual, "--precision", precision, "-o", tmp_path / "a", "--engine", "compiled") == 0
    assert build(tmp_path / "a" / "model.tflite", "-o", tmp_path / "b", "--engine", "litert") == 0
    visitor = visit(service_workers="block")
    with serving(tmp_path) as server:
        assert "onnxruntime" in check_and_play(visitor, f"{server.url}a/", precision)
        assert "onnxruntime" not in check_and_play(visitor, f"{server.url}b/", precision)
        shift_weights(tmp_path / "b")
        assert "self-check failed" in visitor.open(f"{server.url}b/").text("#problem")


def test_unsigned_ends_play_as_the_sites_model_and_as_a_visitors(visit, residual, tmp_path, sites):
    export.to_tflite(
        residual,
        model := tmp_path / "u.tflite",
        precision="int8-full",
        io_type="uint8",
        batch=2,
        domain="connect4",
    )
    assert build(model, "-o", tmp_path / "site", "--engine", "compiled") == 0
    visitor = visit(service_workers="block")
    with serving(tmp_path / "site") as server:
        check_and_play(visitor, server.url, "int8-full")
        game = visitor.settled()
        visitor.pick_file("mine.tflite", model.read_bytes())
        visitor.wait_for_text("#model-name", "mine.tflite")
        visitor.page.click("#undo")
        assert visitor.play("4") == game


def test_without_node_an_integer_engine_gets_room_for_its_rounding(
    visit, residual, tmp_path, sites, monkeypatch
):
    export.to_tflite(residual, model := tmp_path / "m.tflite", precision="int16x8", domain="connect4")
    assert build(model, "-o", tmp_path / "tried", "--engine", "compiled") == 0
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert build(model, "-o", tmp_path / "untried", "--engine", "compiled") == 0
    tried, untried = (
        json.loads((tmp_path / name / "qship-site.json").read_text())["check"]["expected"][0]["atol"]
        for name in ("tried", "untried")
    )
    assert tried < untried / 20
    with serving(tmp_path / "untried") as server:
        check_and_play(visit(), server.url, "int16x8")
