"""A folder of images gives the pictures that a viewer shows, or a refusal that names the file."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from qship import BadInputError
from qship.formats.contract import Normalisation
from qship.formats.signature import TensorSpec
from verify.images import image_samples

RAMP = np.arange(16).reshape(4, 4) * 17


def read(folder):
    spec = TensorSpec("image", (1, 1, 4, 4), "uint8")
    return sorted(x[0, 0].tolist() for x in image_samples(folder, spec, Normalisation.given(None, None)))


def colour_png(path, values):
    """Pillow cannot write 16 bits for each colour."""
    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_ink_on_a_transparent_ground_lies_on_white(tmp_path, mode):
    ink = Image.new(mode, (4, 4))
    ink.putalpha(Image.fromarray(RAMP.astype(np.uint8)))
    ink.save(tmp_path / "ink.png")
    assert read(tmp_path) == [(255 - RAMP).tolist()]


def test_a_dark_frame_among_16_bit_images_is_read(tmp_path):
    Image.fromarray((RAMP * 257).astype(np.uint16)).save(tmp_path / "day.png")
    colour_png(tmp_path / "night.png", RAMP * 16)
    assert read(tmp_path) == [(RAMP // 16).tolist(), RAMP.tolist()]


def test_linked_folders_are_read_once(tmp_path):
    for name in ("set", "cats"):
        (tmp_path / name).mkdir()
    Image.fromarray(RAMP.astype(np.uint8)).save(tmp_path / "cats" / "a.png")
    (tmp_path / "set" / "cats").symlink_to(tmp_path / "cats")
    (tmp_path / "cats" / "loop").symlink_to(tmp_path / "set")
    assert read(tmp_path / "set") == [RAMP.tolist()]


def saver(values):
    return Image.fromarray(values).save


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("a.tif", saver(np.float32(RAMP / 255)), "floats"),
        ("a.tif", saver(np.int32(RAMP)), "32-bit"),
        ("a.tif", saver(np.uint16(RAMP * 4)), "14 bits at most"),
        ("a.png", saver(np.uint16(RAMP * 16)), "14 bits at most"),
        ("a.png", lambda path: colour_png(path, RAMP * 16), "14 bits at most"),
        ("a.png", saver(np.uint8(np.dstack([RAMP * 0 + 255, RAMP]))), "white on a transparent"),
        ("a.png", lambda path: path.symlink_to("gone.png"), "cannot be read"),
        ("a.heic", lambda path: path.write_bytes(b"photo"), "does not read"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, name, save, cause):
    save(tmp_path / name)
    with pytest.raises(BadInputError, match=f"{name} .*{cause}"):
        read(tmp_path)


def test_pictures_serve_a_batch_that_varies(ship, tmp_path):
    for number in range(4):
        Image.fromarray(np.roll(RAMP, number).astype(np.uint8)).save(tmp_path / f"{number}.png")
    shapes = {"input_shapes": [("n", 1, 4, 4)], "dims": {"n": range(1, 5)}}
    assert not ship(torch.nn.Conv2d(1, 2, 3), target="onnx", inputs=tmp_path, **shapes).warnings
