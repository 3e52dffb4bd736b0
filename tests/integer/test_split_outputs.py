"""In a fully integer file, the parts that an output joins keep scales of their own."""

import numpy as np
import pytest
import torch
from torch import nn

from qship import BadInputError
from qship.formats.model_file import ModelFile
from tests import detector
from tests.integer.direct import answers, left_by_vela, types
from tests.integer.networks import Net
from tests.integer.test_search import remedy_of
from tests.lowering.direct import torch_outputs


def by_level(a, b):
    """YOLOv5 joins boxes and scores for each level, and then the levels."""
    levels = [
        torch.cat(
            [300 * a[:, :, ::step].permute(0, 2, 3, 1), b[:, :, ::step].permute(0, 2, 3, 1).sigmoid()], 3
        )
        for step in (1, 2)
    ]
    return torch.cat([level.flatten(1, 2) for level in levels], 1).transpose(1, 2)


FORMS = {
    "channels": lambda a, b: torch.cat([160 + 100 * a, (4 * b).sigmoid()], 1),
    "nested": lambda a, b: torch.cat([torch.cat([300 * a, a.sigmoid()], 1), 20 * b], 1).flatten(2),
    "stacked": lambda a, b: torch.stack([500 * a, b], 1),
    "flattened": lambda a, b: torch.cat([500 * a.mean((2, 3)), b.mean((2, 3))], 1).view(-1, 2, 4),
    "by level": by_level,
    "a gain after the join": lambda a, b: (
        torch.cat([a.tanh(), b.sigmoid()], 1) * torch.tensor([300.0] * 4 + [1] * 4)[:, None, None]
    ),
}


def joining(form):
    def forward(x, trunk, a, b):
        return form(a(x := trunk(x).relu()), b(x))

    return Net(forward, nn.Conv2d(3, 16, 3), nn.Conv2d(16, 4, 1), nn.Conv2d(16, 4, 1))


@pytest.mark.parametrize(
    "settings",
    [{"io_type": "float32"}, {"split_outputs": True}, {"split_outputs": True, "channels_last": True}],
)
@pytest.mark.parametrize("name", FORMS)
def test_every_channel_keeps_what_it_varies_by(quantise, name, settings):
    network, (samples, others) = joining(FORMS[name]), torch.randn(2, 128, 3, 8, 8)
    file = quantise(network, samples, precision="int8-full", **settings).file
    (got,), (want,) = answers(file, others), torch_outputs(network, [others])
    axes = (0, *range(2, want.ndim))
    errors, variation = (np.abs(want - each).mean(axis=axes) for each in (got, want.mean(axis=0)))
    assert (errors / variation).max() < 0.1
    assert ("float32" in types(file)) == (len(file.contract.outputs) == 1) == ("io_type" in settings)


def test_a_detector_keeps_its_detections_and_stays_on_the_npu(ship, check, tmp_path):
    network, inputs, fresh = detector.trained(), {"x": detector.pictures(256, 1)}, detector.pictures(200, 2)
    remedy = remedy_of(ship, network, precision="int8-full", inputs=inputs)
    assert remedy == {"precision": "int8-full", "keep": [], "split_outputs": True}
    path = ship(network, inputs=inputs, strict=True, **remedy).path
    file = ModelFile.read(path)
    assert [(x.shape, x.dtype) for x in file.signature.outputs] == [
        ((1, 4, 80), "int8"),
        ((1, 3, 80), "int8"),
    ]
    assert detector.share_kept(network(fresh).detach(), answers(file, fresh)[0]) >= 0.95
    assert not left_by_vela(file, tmp_path)
    assert check(network, path, inputs={"x": fresh}).passed


def test_splitting_needs_parts_and_integers(ship):
    inputs = {"x": torch.randn(64, 4)}
    with pytest.raises(BadInputError, match="the model has none"):
        ship(nn.Linear(4, 4), precision="int8-full", split_outputs=True, inputs=inputs)
    with pytest.raises(BadInputError, match="is for integer outputs"):
        ship(nn.Linear(4, 4), precision="int8", split_outputs=True, inputs=inputs)
