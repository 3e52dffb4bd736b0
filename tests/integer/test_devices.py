"""Whole networks, as an NPU and a microcontroller take them."""

import numpy as np
import pytest
import torch

from model.loading import load_network
from model.pretrained import PRETRAINED_PATH
from model.scored_positions import read_scored_positions
from qship.formats.model_file import ModelFile
from qship.runtimes.accelerators import ETHOS_U, placement
from qship.settings.reading import ModelOptions
from tests.integer.direct import answers, codes, left_by_vela, relative_error, types
from tests.integer.networks import DEVICE_NETWORKS, pictures, settled
from tests.lowering.direct import captured, torch_outputs


@pytest.mark.parametrize("name", DEVICE_NETWORKS)
def test_no_op_stays_on_the_cpu(quantise, runtimes, tmp_path, name):
    make, shape = DEVICE_NETWORKS[name]
    samples, others = pictures(160, *shape), pictures(8, *shape)
    network = settled(make(), samples)
    model = captured(network, [samples])
    # With 16 bits, little should remain but what rounding the weights costs.
    weights = relative_error(quantise(model, samples, precision="int8-weights").file, network, others)
    for precision, last, most in (("int8-full", False, 0.08), ("int16x8", True, 2 * weights)):
        file = quantise(model, samples, precision=precision, channels_last=last).file
        assert "float32" not in types(file)
        assert not last or "TRANSPOSE" not in codes(file)
        assert left_by_vela(file, tmp_path) == {}
        assert not placement(file.tflite, ETHOS_U).left_to_cpu
        assert max(relative_error(file, network, others, runtime=each) for each in runtimes) < most


@pytest.fixture
def played(ship, runtimes, tmp_path):
    """The share of moves that a fully integer file keeps, and the points of sound moves that it loses."""

    def play(path, precision, count=None, **keywords):
        network, scored = load_network(path, ModelOptions()).module, read_scored_positions()
        positions, scores = scored.positions[:count], scored.scores[:count]
        boards = torch.tensor(positions.boards()).float()
        file = ModelFile.read(ship(path, precision=precision, **keywords).path)
        assert "float32" not in types(file)
        assert left_by_vela(file, tmp_path) == {}
        assert all(relative_error(file, network, boards[:8], runtime=each) < 0.1 for each in runtimes)
        got, want = (
            np.where(positions.legal(), q, -np.inf).argmax(axis=1)
            for (q,) in (answers(file, boards), torch_outputs(network, [boards]))
        )
        is_sound, rows = np.sign(scores) == np.sign(scores.max(axis=1, keepdims=True)), range(len(got))
        return (got == want).mean(), 100 * (is_sound[rows, want].mean() - is_sound[rows, got].mean())

    return play


# LiteRT has no quick kernels for int16, hence the fewer positions.
@pytest.mark.parametrize(("precision", "count", "least"), [("int8-full", None, 0.9), ("int16x8", 1000, 0.96)])
def test_the_original_keeps_its_moves(played, original_checkpoint, precision, count, least):
    assert played(original_checkpoint, precision, count, verify=False)[0] >= least


def test_the_pretrained_network_passes_the_gate_and_keeps_its_strength(played):
    assert played(PRETRAINED_PATH, "int8-full")[1] <= 1.5
