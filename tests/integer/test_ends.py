"""What a file takes and gives, and that every command learns it from the file."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from torch import nn

from export.inspect import _print
from export.inspect.files import describe
from model.random_positions import random_positions
from qship import BadInputError
from qship.formats.contract import Normalisation
from qship.formats.model_file import ModelFile
from qship.formats.signature import TensorSpec
from qship.settings.reading import ModelOptions
from tests.integer.direct import answers, codes, relative_error
from tests.integer.networks import Net, pictures, settled
from tests.lowering.direct import captured, torch_outputs
from train.file_players import open_player
from verify.images import image_samples

SAMPLE = Path(__file__).parents[1] / "samples" / "contract-v1.tflite"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET = {"pixel_mean": MEAN, "pixel_std": STD}


def frames(count):
    """(N, H, W, 3), as a camera gives them."""
    return ((pictures(count, 3, 12, 10) + 1) * 127.5).round().byte().permute(0, 2, 3, 1).contiguous().numpy()


def normalised(images):
    return ((torch.tensor(images) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)


def classifier(padding=1):
    layers = nn.Conv2d(3, 8, 3, 1, padding), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    return settled(nn.Sequential(*layers), normalised(frames(8)))


def as_a_client(content, images):
    """With no code of ours."""
    interpreter, results = Interpreter(model_content=content), []
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    for image in images:
        interpreter.set_tensor(x["index"], image[None])
        interpreter.invoke()
        results.append(interpreter.get_tensor(y["index"])[0].astype(float))
    scale, zero = y["quantization"]
    return (np.array(results) - zero) * (scale or 1)


@pytest.mark.parametrize("precision", ["int8", "int8-full", "int16x8"])
def test_each_type_at_the_ends(quantise, runtimes, precision):
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1))
    samples, others = pictures(64, 3, 9, 7), pictures(8, 3, 9, 7)
    model = captured(network, [samples])
    for dtype in ("float32", "int8", "uint8", "int16"):
        file = quantise(model, samples, precision=precision, io_type=dtype, channels_last=True).file
        assert [(x.dtype, x.shape) for x in (*file.signature.inputs, *file.signature.outputs)] == [
            (dtype, (1, 9, 7, 3)),
            (dtype, (1, 7, 5, 2)),
        ]
        assert "TRANSPOSE" not in codes(file)
        assert all(relative_error(file, network, others, runtime=each) < 0.02 for each in runtimes), dtype


@pytest.mark.parametrize(("precision", "most"), [("fp32", 1e-5), ("int8-full", 0.03), ("int16x8", 0.01)])
@pytest.mark.parametrize(("padding", "folded"), [(0, "normalisation"), (1, "deviation")])
def test_raw_pixels(quantise, runtimes, precision, most, padding, folded):
    network, images = classifier(padding), frames(16)
    settings = {"precision": precision, "pixels": True, "channels_last": True, **IMAGENET}
    result = quantise(network, normalised(frames(1024)), **settings)
    assert result.notes[f"pixel {folded} folded into the first layer"]
    (expected,) = torch_outputs(network, [normalised(images)])
    assert np.abs(as_a_client(result.file.content, images) - expected).max() < most * np.abs(expected).max()
    assert all(relative_error(result.file, network, normalised(images), runtime=r) < most for r in runtimes)


def test_a_model_that_takes_bytes_runs_on_micro(quantise, runtimes):
    network = Net(lambda x, layers: layers(x.float() / 255), classifier())
    samples, others = (torch.tensor(frames(count)).permute(0, 3, 1, 2) for count in (128, 8))
    for precision, most in (("fp32", 1e-5), ("int8", 0.03), ("int8-full", 0.03)):
        file = quantise(network, samples, precision=precision).file
        assert file.signature.inputs[0].dtype == "uint8"
        assert all(relative_error(file, network, others, runtime=each) < most for each in runtimes)


def test_from_photos_to_a_camera_file_that_explains_itself(ship, check, tmp_path, capsys, micro):
    (folder := tmp_path / "photos" / "cats").mkdir(parents=True)
    for index, pixels in enumerate(frames(200)):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    (labels := tmp_path / "labels.txt").write_bytes("\ufeffcat\r\nchât, grand\r\ndog\r\n".encode())
    network, ends = classifier(), {"io_type": "uint8", "channels_last": True, "pixels": True, **IMAGENET}
    shipped = ship(network, inputs=folder.parent, precision="int8-full", labels=labels, **ends)
    assert "Ethos-U55 takes all" in shipped.summary
    assert zipfile.ZipFile(shipped.path).read("labels.txt").decode() == "cat\nchât, grand\ndog\n"
    for inputs in (None, folder):
        assert check(network, shipped.path, inputs=inputs, runtimes=["litert", *micro]).passed
    assert not check(classifier(), shipped.path, runtimes=["litert"]).passed
    _print(describe(shipped.path, ModelOptions()))
    printed = capsys.readouterr().out
    for words in (
        "channels last",
        "(pixel - 123.675,",
        "zero point",
        "3 labels",
        "checked from -2.12 to 2.64",
    ):
        assert words in printed


def test_labels_must_match_the_classes(quantise, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("background\na\nb\nc\n")
    with pytest.raises(BadInputError, match=r"gives 4 labels.*\(1,3\)"):
        quantise(classifier(), normalised(frames(8)), labels=labels)


def test_an_image_is_scaled_to_cover_and_its_middle_cut_out(tmp_path):
    stripes = np.repeat(np.uint8([0, 255, 255, 0]), 20)
    Image.fromarray(np.tile(stripes, (20, 1))).save(tmp_path / "wide.PNG")
    spec, halves = TensorSpec("x", (1, 3, 5, 5), "float32"), Normalisation.given([0.5], [0.25])
    np.testing.assert_allclose(image_samples(tmp_path, spec, halves)[0], np.full(spec.shape, 2.0))
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(BadInputError, match=r"cut\.jpg cannot be read"):
        list(image_samples(tmp_path, spec, halves))


@pytest.mark.parametrize(("precision", "ends"), [("int8-full", "uint8"), ("int16x8", None)])
def test_train_plays_an_integer_file_with_no_flags(quantise, tmp_path, precision, ends):
    positions = random_positions(64, np.random.default_rng(0))
    network, boards = nn.Sequential(nn.Flatten(), nn.Linear(42, 7)), torch.tensor(positions.boards()).float()
    (path := tmp_path / "a.tflite").write_bytes(
        quantise(network, boards, precision=precision, io_type=ends).file.content
    )
    scores, legal = open_player(str(path), ModelOptions()).player.scores(positions), positions.legal()
    np.testing.assert_allclose(scores[legal], torch_outputs(network, [boards])[0][legal], atol=0.03)


def test_a_file_with_the_first_contract_opens_whole():
    file = ModelFile.read(SAMPLE)
    (image,), (scores,) = file.contract.inputs, file.contract.outputs
    assert (file.precision, image.pixels, image.channels_last) == ("int8-full", True, True)
    assert (image.normalisation, image.real.shape) == (Normalisation.given([0.5], [0.5]), (1, 3, 2, 2))
    assert (image.checked, scores.labels) == ((-1, 1), ("red", "green", "blue"))
    colour = np.broadcast_to(np.float32([0.8, -0.6, 0.2])[:, None, None], (1, 3, 2, 2))
    np.testing.assert_allclose(answers(file, colour)[0], [[0.8, -0.6, 0.2]], atol=0.02)
    assert json.loads(file.contract.record())["version"] == 1


def test_inspect_keeps_its_columns_beside_long_names(capsys):
    contents = describe(SAMPLE, ModelOptions())
    for layer in contents.layers:
        layer.name = ";".join(f"functional_1/{'conv2d/' * 9}{part}" for part in ("Relu", "BiasAdd", "Conv2D"))
    _print(contents)
    table = capsys.readouterr().out.split("\n\n")[1].splitlines()
    assert max(map(len, table)) < 120
    assert "conv2d/Relu " in table[1]
