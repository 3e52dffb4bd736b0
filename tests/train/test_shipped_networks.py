"""The pretrained network, and exported files as players."""

import gzip
from dataclasses import asdict
from typing import get_args

import numpy as np
import pytest
import torch

import export
from model.networks import ARCHITECTURES
from model.pretrained import PRETRAINED_PATH
from model.random_positions import random_positions
from model.scored_positions import read_scored_positions
from qship import BadInputError
from qship.settings.precision import Precision
from qship.settings.reading import ModelOptions
from train.config import Config
from train.file_players import open_player
from train.flags import PRETRAINED_RECIPE, read_settings
from train.games import play_match

POSITIONS = random_positions(50, np.random.default_rng(0))
SELF_PLAY = (
    "games", "moves", "opening_moves", "epsilon_start", "epsilon_end", "greedy_start", "greedy_end",
    "trace", "backup", "solver_from", "target_rule", "target_every", "replay_size",
)  # fmt: skip


def player(name):
    return open_player(str(name), ModelOptions()).player


@pytest.fixture(scope="module")
def rates():
    return read_scored_positions().rates(player("pretrained"))["all"]


def test_the_pretrained_network_chooses_well(rates):
    assert rates.best >= 0.88 and rates.sound >= 0.925


def test_the_pretrained_network_beats_the_original(original_checkpoint):
    assert play_match(player("pretrained"), player(original_checkpoint)).score >= 0.94


def test_the_pretrained_network_came_from_its_recipe():
    made_by, recipe = torch.load(PRETRAINED_PATH)["info"], read_settings(PRETRAINED_RECIPE)
    assert recipe.items() <= made_by["config"].items() and made_by["step"] == recipe["steps"]
    # A setting that the recipe leaves out can change its default, so it must not shape the weights.
    assert asdict(Config()).keys() - recipe.keys() == {"minutes", "device", "save_seconds", *SELF_PLAY}


@pytest.mark.parametrize(
    ("kind", "batch"), [("tflite", 1), ("tflite", "dynamic"), ("onnx", 3), ("onnx", "dynamic")]
)
def test_an_exported_file_plays_as_its_checkpoint_does(tmp_path, kind, batch):
    path = tmp_path / f"net.{kind}"
    getattr(export, f"to_{kind}")("pretrained", path, batch=batch, verify=False)
    assert path.stat().st_size <= 500_000 and len(gzip.compress(path.read_bytes())) <= 450_000
    assert player(path).scores(POSITIONS) == pytest.approx(player("pretrained").scores(POSITIONS), abs=1e-4)


def test_the_pretrained_network_keeps_its_sound_moves_when_fully_integer(tmp_path, rates):
    path = export.to_tflite("pretrained", tmp_path / "net.tflite", precision="int8-full", verify=False).path
    assert read_scored_positions().rates(player(path))["all"].sound >= rates.sound - 0.015


@pytest.mark.parametrize(
    ("precision", "io_type"),
    [*((precision, None) for precision in get_args(Precision)), ("int8-full", "uint8")],
)
def test_a_file_of_any_precision_is_a_player_with_no_flags(tmp_path, precision, io_type):
    torch.manual_seed(0)
    network, path = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(42, 7)), tmp_path / "net.tflite"
    network[1].weight.data = network[1].weight.sign() / 12  # Four bits hold these too.
    export.to_tflite(
        network,
        path,
        input_shapes=[(1, 6, 7)],
        precision=precision,
        io_type=io_type,
        verify=False,
        domain="connect4",
    )
    expected = network(torch.from_numpy(POSITIONS.boards())).detach().numpy()
    assert player(path).scores(POSITIONS) == pytest.approx(expected, abs=0.03)


def test_the_dense_baseline_exports(tmp_path):
    network = ARCHITECTURES["dense"]()
    export.to_tflite(network, tmp_path / "net.tflite", verify=False)
    expected = network(torch.from_numpy(POSITIONS.boards())).detach().numpy()
    assert player(tmp_path / "net.tflite").scores(POSITIONS) == pytest.approx(expected, abs=1e-4)


def test_a_file_for_another_task_is_no_player(tmp_path):
    export.to_onnx(torch.nn.Linear(4, 2), tmp_path / "net.onnx", input_shapes=[(1, 4)], verify=False)
    with pytest.raises(BadInputError, match="does not map a float32 board"):
        player(tmp_path / "net.onnx")
