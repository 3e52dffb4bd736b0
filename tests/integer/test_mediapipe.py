"""MediaPipe reads a file rightly or refuses it, and the summary names the flags that it needs.

The outcomes are those of MediaPipe 1.5.0's image classifier.
"""

import flatbuffers
import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import nn

from export.backends.tflite import mediapipe
from qship.formats.contract import Normalisation
from tests.integer.direct import quantised

IMAGENET = {"pixel_mean": (0.485, 0.456, 0.406), "pixel_std": (0.229, 0.224, 0.225)}
ALIKE = {"pixel_mean": (0.5,), "pixel_std": (0.25,)}
FULL, BYTES = {"precision": "int8-full"}, {"precision": "int8-full", "io_type": "uint8"}
TAKEN = "takes its input and outputs as they are"


def passes_for_an_image(content):
    """As MediaPipe decides: the input has no metadata, or has ImageProperties."""
    model = schema.ModelT.InitFromPackedBuf(content)
    entries = {entry.name: model.buffers[entry.buffer].data for entry in model.metadata}
    if b"TFLITE_METADATA" not in entries:
        return True
    data = entries[b"TFLITE_METADATA"].tobytes()
    table = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    for slot in (3, 2):  # The first subgraph, and its first input.
        table = flatbuffers.Table(data, table.Indirect(table.Vector(table.Offset(4 + 2 * slot))))
    content = flatbuffers.Table(data, table.Indirect(table.Pos + table.Offset(4 + 2 * 3)))
    return data[content.Pos + content.Offset(4)] == 2


def exported(workers, brightest=255, normalised_by=None, width=8, **settings):
    stated = normalised_by or settings
    normalisation = Normalisation.given(stated.get("pixel_mean"), stated.get("pixel_std"))
    pixels = np.random.default_rng(0).integers(0, brightest + 1, (32, 3, 8, width))
    network = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    samples = torch.from_numpy(normalisation.normalised(pixels))
    return quantised(workers, network, samples, **{"channels_last": True} | settings).file


@pytest.mark.parametrize(
    ("settings", "row", "is_image"),
    [
        (BYTES | IMAGENET | {"pixels": True}, TAKEN, True),
        (IMAGENET | {"pixels": True}, TAKEN, True),
        (ALIKE, TAKEN, True),
        (BYTES | ALIKE, TAKEN, True),  # Its scale and zero point happen to be the normalisation.
        (BYTES, TAKEN, True),
        (FULL | IMAGENET | {"pixels": True}, "needs --io-type uint8", True),
        (FULL | IMAGENET, "needs --pixels and --io-type uint8", True),
        (IMAGENET, "needs --pixels", True),
        (ALIKE | {"channels_last": False}, "needs --channels-last", True),
        # MediaPipe would run these, on the wrong values.
        (BYTES | IMAGENET, "needs --pixels", False),
        (BYTES | ALIKE | {"brightest": 200}, "needs --pixels", False),
        (
            BYTES | {"normalised_by": ALIKE},
            "needs --pixels, with the model's --pixel-mean and --pixel-std",
            False,
        ),
        (ALIKE | {"channels_last": False, "width": 3}, "needs --channels-last", False),
    ],
)
def test_the_row_and_the_metadata(workers, settings, row, is_image):
    file = exported(workers, **settings)
    assert (mediapipe.needs(file.contract), passes_for_an_image(file.content)) == (row, is_image)
