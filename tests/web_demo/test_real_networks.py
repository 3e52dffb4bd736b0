"""Checkpoints, exported on the way, held against PyTorch in the browser."""

import gzip

import numpy as np
from onnx import TensorProto, helper

from benchmarks.web_demo_visit import first_visit
from model.loading import load_network
from model.pretrained import PRETRAINED_PATH
from qship.settings.reading import ModelOptions
from tests.web_demo.support import build, check_and_play, positions_of, serving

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


def check_budget(browser, site, precision):
    model = gzip.compress((site / "model.tflite").read_bytes(), 6)
    assert len(model) < first_visit(browser, site).sent <= BUDGETS[precision]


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


def test_int8_weights_keep_to_their_budget(browser, tmp_path, sites):
    assert build("pretrained", "--precision", "int8-weights", "-o", tmp_path, "--engine", "compiled") == 0
    check_budget(browser, tmp_path, "int8-weights")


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
