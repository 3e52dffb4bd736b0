"""What a file says of itself, and what the gate finds out, need no flag."""

import numpy as np
import pytest
import soundfile
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import nn

from export.backends.tflite.metadata import standard_metadata, with_label_files
from qship import BadInputError, CheckFailedError
from qship.formats.contract import Contract, Normalisation, Port
from qship.formats.model_file import ModelFile
from qship.formats.tflite_metadata import STANDARD_ENTRY
from tests.tiny_tflite import TinyTflite


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x, ceiling):
        y = torch.minimum(self.layer(x), ceiling)
        return {"wide": y.repeat(1, 2), "scores": y}


def test_verify_reads_the_pins_and_the_kept_outputs_from_the_file(ship, check, tmp_path):
    network, made = TwoHeads(), {"pin": {"ceiling": [[0.5, 1, 2]]}, "only_outputs": ["scores"]}
    whole = ship(network, tmp_path / "whole.onnx", "onnx", input_shapes=[(1, 4), (1, 3)]).path
    part = ship(whole, tmp_path / "part.onnx", "onnx", **made).path
    lite = ship(whole, **made).path
    for model, file in ((network, lite), (whole, part), (part, lite)):
        assert check(model, file, boards=16).passed
    assert not check(whole, lite, boards=16, pin={"ceiling": 0}).passed


def foreign_classifier(path, damage=slice(None)):
    """It has the standard metadata, and no contract of ours."""
    file = TinyTflite()
    image = file.tensor("image", (1, 8, 8, 3))
    weights = file.constant(np.random.default_rng(0).normal(size=(2, 192)).astype(np.float32))
    scores = file.op(
        "FULLY_CONNECTED", [image, weights, -1], file.tensor("y", (1, 2)), "FullyConnectedOptions"
    )
    ports = Port(file.specs[image], normalisation=Normalisation((127.5,), (127.5,)))
    contract = Contract((ports,), (Port(file.specs[scores], labels=("cat", "dog")),), "fp32")
    file.constant(np.frombuffer(standard_metadata(contract)[damage], np.uint8))
    file.model.metadata = [schema.MetadataT(STANDARD_ENTRY, len(file.model.buffers) - 1)]
    path.write_bytes(with_label_files(file.finish([image], [scores])[0], contract))
    return path


def test_standard_metadata_gives_the_normalisation_and_the_labels(ship, check, tmp_path):
    model = foreign_classifier(tmp_path / "theirs.tflite")
    folder = ship(model, target="c", standalone=True).path
    contract = ModelFile.read(folder).contract
    assert contract.inputs[0].normalisation.range == (-1, 1)
    assert contract.outputs[0].labels == ("cat", "dog")
    low, high = check(model, folder, boards=16).coverage.ranges["image"]
    assert -1 <= low < -0.9 and 0.9 < high <= 1


@pytest.mark.parametrize("length", [3, 40, 150])
def test_damaged_standard_metadata_is_passed_over(tmp_path, length):
    contract = ModelFile.read(foreign_classifier(tmp_path / "theirs.tflite", slice(length))).contract
    assert contract.inputs[0].stored.shape == (1, 8, 8, 3)


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(16, 4)

    def forward(self, frame, state):
        state = self.cell(frame, state)
        return state.sum(1, keepdim=True), state


class Mixer(nn.Module):
    def forward(self, frame, other):
        return frame[:, :4] * other.sin()


def test_recordings_may_leave_out_a_state_that_no_flag_names(ship, tmp_path):
    (speech := tmp_path / "speech").mkdir()
    soundfile.write(speech / "one.wav", np.random.default_rng(0).uniform(-1, 1, 1600), 8000)
    given = {"inputs": speech, "input_shapes": [(1, 16), (1, 4)], "target": "onnx"}
    (pair,) = ModelFile.read(ship(Listener(), **given).path).contract.states
    assert (pair.input, pair.output) == (1, 1)
    with pytest.raises(BadInputError, match="takes 2 inputs"):
        ship(Mixer(), **given)


class Blind(nn.Module):
    def forward(self, x):
        return x.reshape(1, 6, 64).sigmoid() * 0.1


def test_a_detector_that_finds_nothing_is_told_so(ship):
    with pytest.raises(CheckFailedError, match=r"detects nothing.*--score-threshold"):
        ship(Blind(), target="onnx", input_shapes=[(1, 384)], nms=True, nms_layout="v8")
