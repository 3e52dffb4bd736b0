"""Checkpoints, exported on the way, held against PyTorch in the browser."""

import gzip

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import Model
from onnx import TensorProto, helper

from benchmarks.web_demo_visit import first_visit
from model.loading import load_network
from model.pretrained import PRETRAINED_PATH
from qship.settings.reading import ModelOptions
from tests.web_demo.support import build, positions_of, serving

BUDGETS = {"fp32": 500_000, "int8-weights": 200_000}  # Bytes sent for the first reply and the offline copy.
PLAY_100_GAMES = """
    const engine = new Engine();
    await engine.load();
    const games = argument.map(async (opening) => {
        const turns = [];
        for (let position = Position.from(opening); !position.over; ) {
            const column = await engine.move(position, "network");
            turns.push([String(position), column]);
            position = position.after(column);
        }
        return turns;
    });
    return (await Promise.all(games)).flat();"""


def shift_weights(path):
    content = bytearray(path.read_bytes())
    model = Model.GetRootAs(content)
    buffers = map(model.Buffers, range(model.BuffersLength()))
    weights = max(buffers, key=lambda buffer: buffer.DataLength()).DataAsNumpy()
    weights[:] = np.roll(weights, 4)
    path.write_bytes(content)


def check_budget(browser, site, precision):
    model = gzip.compress((site / "model.tflite").read_bytes(), 6)
    assert len(model) < first_visit(browser, site).sent <= BUDGETS[precision]


def check_and_play(visitor, url, precision):
    visitor.open(url)
    assert visitor.text("#check") == "Self-check passed", visitor.text("#check-detail")
    assert visitor.text("#model-size").endswith(f", {precision}")
    assert len(visitor.play("4")) == 2
    return visitor.text("#check-detail")


def test_the_bare_network_moves_as_pytorch_does_over_100_games(browser, visit, modules, run, tmp_path, sites):
    done = run("web_demo", "build")
    assert done.returncode == 0, done.stderr
    check_budget(browser, tmp_path / "site", "fp32")
    visitor = visit()
    with serving(tmp_path / "site") as server:
        assert "PyTorch" in check_and_play(visitor, server.url, "fp32")
        numbers = np.random.default_rng(0).choice(343, 100, replace=False)
        openings = np.stack(np.unravel_index(numbers, (7, 7, 7)), axis=1).tolist()
        games, columns = zip(*modules(tmp_path / "site").call(PLAY_100_GAMES, openings), strict=True)
    positions = positions_of(games)
    network = load_network(PRETRAINED_PATH, ModelOptions())
    q = np.where(positions.legal(), network.run([positions.boards()])[0], -np.inf)
    lost = q.max(axis=1) - q[np.arange(len(q)), columns]
    assert len(games) > 1000
    assert lost.max() < 1e-4  # Any other move than PyTorch's is a near-tie.


@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int8"])
def test_each_precision_plays_on_both_engines_and_can_fail(browser, visit, tmp_path, sites, precision):
    assert build("pretrained", "--precision", precision, "-o", tmp_path / "a", "--engine", "compiled") == 0
    assert build(tmp_path / "a" / "model.tflite", "-o", tmp_path / "b", "--engine", "litert") == 0
    if precision in BUDGETS:
        check_budget(browser, tmp_path / "a", precision)
    visitor = visit(service_workers="block")
    with serving(tmp_path) as server:
        assert "PyTorch" in check_and_play(visitor, f"{server.url}a/", precision)
        assert "PyTorch" not in check_and_play(visitor, f"{server.url}b/", precision)
        shift_weights(tmp_path / "b" / "model.tflite")
        assert "self-check failed" in visitor.open(f"{server.url}b/").text("#problem")


def test_the_original_checkpoint(visit, original_checkpoint, tmp_path, litert_js):
    assert build(original_checkpoint, "-o", tmp_path) == 0
    with serving(tmp_path) as server:
        assert "PyTorch" in check_and_play(visit(), server.url, "fp32")


def test_a_model_that_is_no_player_is_refused_before_it_is_exported(tmp_path, capsys):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "other", [x], [y])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    (tmp_path / "other.onnx").write_bytes(model.SerializeToString())
    assert build(tmp_path / "other.onnx", "-o", tmp_path / "site", "--cdn") == 2
    assert "it maps x float32 (1,3)" in capsys.readouterr().err
    assert not (tmp_path / "site").exists()
