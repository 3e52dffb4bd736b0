"""NAME.html in Chromium, with files, a fake camera and a fake microphone. PyTorch gives the right results."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn

from export.backends import TARGETS
from export.job import run_export
from tests.browser_support import browser_for_tests
from tests.compiled import page_support as support
from tests.compiled.page_support import PHONE, RATE, Visitor, tone, write_sound
from tests.conftest import ROOT
from tests.lowering.direct import captured

HOSTILE = ["<img src=//example.invalid/a onerror=throw(1)>", "</script><h1>$name &amp;", "w" * 90]
LABELS = [*HOSTILE, "cat", "dog", "ünï", "eel"]
COLOURS = ["red", "green", "blue"]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder that is served. It starts with what the visitor and the fake devices give."""
    folder = tmp_path_factory.mktemp("pages")
    support.picture().save(folder / "picture.png")
    support.write_video(folder / "camera.y4m", support.picture())
    # Without a filter, 15 kHz would fold onto 1 kHz.
    write_sound(folder / "microphone.wav", [0.3 * tone(1000, 48000) + 0.3 * tone(15000, 48000)], 48000)
    (folder / "samples").mkdir()
    for n, pixels in enumerate(np.random.default_rng(0).integers(256, size=(32, 4, 4, 3), dtype=np.uint8)):
        Image.fromarray(pixels).resize((32, 32), Image.Resampling.NEAREST).save(
            folder / "samples" / f"{n}.png"
        )
    return folder


@pytest.fixture(scope="module")
def host(site):
    with support.caching_host(site) as address:
        yield address


@pytest.fixture(scope="module")
def publish(site, host, workers):
    """Exports a network, and gives its page's address. Other tests try the gate."""

    def export(name, network, *shapes, input_name=None, folder=None, **options):
        model, target = captured(network, [torch.rand(shape) for shape in shapes]), TARGETS["wasm"]
        if input_name:
            for op in model.graph.node:
                op.input[:] = [input_name if x == model.graph.input[0].name else x for x in op.input]
            model.graph.input[0].name = input_name
        if "dims" in options:
            model.graph.ClearField("value_info")
            for value in (model.graph.input[0], model.graph.output[0]):
                for axis in (2, 3):
                    value.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}{axis}"
        (site / f"{name}.onnx").write_bytes(model.SerializeToString())
        run_export(
            target,
            site / f"{name}.onnx",
            site / (folder or name),
            target.settings(verify=False, **options),
            workers,
        )
        return f"{host}{folder or name}/{name}.html"

    return export


@pytest.fixture(scope="module")
def browser(site):
    devices = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={site / 'camera.y4m'}",
        f"--use-file-for-fake-audio-capture={site / 'microphone.wav'}",
    ]
    yield from browser_for_tests(flags=devices)


@pytest.fixture
def visit(browser, host):
    """Makes visitors. A script's error, or a request to another origin, fails the test."""
    visitors = []

    def make(address=None, **options):
        visitors.append(Visitor(browser, **{"permissions": ["camera", "microphone"], **options}))
        if address:
            assert visitors[-1].open(address).startswith("Passed")
        return visitors[-1]

    yield make
    for visitor in visitors:
        visitor.context.close()
        assert visitor.errors == []
        assert [x for x in visitor.requests if not x.removeprefix("blob:").startswith((host, "file:"))] == []


def as_input(image, size, mean=0.0, std=1.0):
    pixels = np.atleast_3d(ImageOps.fit(image, size, Image.Resampling.BILINEAR))
    return torch.tensor((pixels / 255 - mean) / std).permute(2, 0, 1)[None].float()


def assert_rows(rows, wanted, tolerance):
    assert [row[0] for row in rows] == [row[0] for row in wanted]
    np.testing.assert_allclose([row[1:] for row in rows], [row[1:] for row in wanted], atol=tolerance)


@pytest.fixture(scope="module")
def classifier(publish, site):
    torch.manual_seed(0)
    network = support.Classifier(len(LABELS))
    options = {"inputs": site / "samples", "labels": LABELS, "pixel_mean": MEAN, "pixel_std": STD}

    def top(image, form=lambda logits: logits):
        scores, classes = form(network(as_input(image, (32, 32), MEAN, STD))["logits"][0]).topk(5)
        return [[LABELS[n], score] for n, score in zip(classes.tolist(), scores.tolist(), strict=True)]

    return publish("classifier", network, (1, 3, 32, 32), **options), top


def test_a_classifier_takes_a_file_and_the_camera(classifier, visit, site):
    (address, top), picture = classifier, support.picture()
    visitor = visit(address, **PHONE)
    visitor.give(site / "picture.png")
    assert_rows(visitor.rows(), top(picture), 1e-4)
    assert set(HOSTILE) & {row[0] for row in visitor.rows()}
    assert visitor.faults() == []

    visitor.give(site / "camera.y4m", until="cannot read camera.y4m")
    assert visitor.rows() == []
    visitor.page.click("text=Use the camera")
    visitor.wait("The camera is on")
    assert_rows(visitor.rows(), top(picture), 0.1)  # Video rounds the colours.
    visitor.page.click("text=Stop the camera")
    visitor.wait("The model took")

    mirrored = ImageOps.mirror(picture)
    mirrored.save(site / "mirrored.png")
    visitor.page.evaluate(
        """async () => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([await (await fetch("/mirrored.png")).blob()], "mirrored.png"));
          document.getElementById("message").textContent = "";
          document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
    )
    visitor.wait("The model took")
    visitor.choose("Show scores as", "softmax")
    assert_rows(visitor.rows(), top(mirrored, lambda x: x.softmax(0)), 1e-4)
    visitor.choose("Order of the colours", "bgr")
    assert_rows(visitor.rows(), top(Image.merge("RGB", mirrored.split()[::-1]), lambda x: x.softmax(0)), 1e-4)


def test_the_keyboard_is_enough(classifier, visit, site):
    visitor = visit(classifier[0], color_scheme="dark", permissions=[])
    keyboard = visitor.page.keyboard
    with visitor.page.expect_file_chooser() as chooser:
        keyboard.press("Tab")
        assert visitor.page.inner_text(":focus") == "Choose a picture"
        keyboard.press("Enter")
    chooser.value.set_files(site / "picture.png")
    visitor.wait("The model took")
    assert visitor.faults() == []
    keyboard.press("Tab")
    keyboard.press("Space")
    visitor.wait("A file works without it")
    assert visitor.page.inner_text(":focus") == "Use the camera"
    keyboard.press("Tab")
    keyboard.press("ArrowDown")
    visitor.wait("The model took")
    assert_rows(
        visitor.rows(), classifier[1](support.picture().resize((32, 32), Image.Resampling.BILINEAR)), 1e-4
    )


def test_a_detector_takes_a_file_and_the_camera(publish, visit, site):
    network = support.Detector()
    address = publish("detector", network, (1, 3, 32, 32), nms=True, inputs=site / "samples", labels=COLOURS)
    head = network(as_input(support.picture(), (32, 32)))[0].T
    wanted = []
    for x, y, width, height, *scores in sorted(head.tolist(), key=lambda row: -max(row[4:])):
        # The model sees the middle square at half its size.
        box = [2 * x - width + 16, 2 * y - height, 2 * x + width + 16, 2 * y + height]
        if max(scores) > 0.25:
            wanted.append(
                [f"{COLOURS[np.argmax(scores)]}\n{', '.join(f'{n:.0f}' for n in box)}", max(scores)]
            )
    assert [row[0] for row in wanted] == ["red\n32, 18, 48, 30", "blue\n64, 50, 80, 62"]

    visitor = visit(address, color_scheme="dark", **PHONE)
    visitor.page.click("text=Use the camera")
    visitor.wait("The camera is on")
    assert_rows(visitor.rows(), wanted, 0.03)
    visitor.give(site / "picture.png", until="The model took")
    assert_rows(visitor.rows(), wanted, 1e-4)
    assert visitor.faults() == []
    swatch = visitor.page.eval_on_selector(".swatch", "x => x.style.background")
    assert visitor.colour_at(40, 30).tolist() == list(map(int, re.findall(r"\d+", swatch)))


def test_a_grey_mask_of_any_size_waits_for_its_normalisation(publish, visit, site):
    network, sizes = (
        support.Bright(),
        {"dims": {"h": "16..64:16", "w": "16..96:16"}, "input_shapes": [(1, 1, "h", "w")]},
    )
    visitor = visit(publish("bright", network, (1, 1, 32, 32), **sizes))
    visitor.give(site / "picture.png", until="Choose how the model takes pixels")
    visitor.page.wait_for_selector("canvas.picture")
    assert visitor.rows() == []
    assert visitor.faults() == []

    visitor.choose("The model takes pixels", "signed")
    mask = network(as_input(support.picture().convert("L"), (96, 64), 0.5, 0.5))["mask"]
    wanted = [["Least", mask.min()], ["Greatest", mask.max()], ["Area over 0.5", (mask > 0.5).float().mean()]]
    assert_rows(visitor.rows(), wanted, 1e-4)
    shared = visit(visitor.page.url)
    shared.give(site / "picture.png")
    assert_rows(shared.rows(), wanted, 1e-4)


def test_classes_of_pixels_from_an_integer_model_with_channels_last(publish, visit, site):
    network = support.Colours()
    options = {"precision": "int8-full", "channels_last": True, "inputs": site / "samples", "labels": COLOURS}
    visitor = visit(publish("colours", network, (1, 3, 32, 32), **options))
    visitor.give(site / "picture.png")
    classes = network(as_input(support.picture(), (32, 32)))["classes"].argmax(1)
    wanted = [[name, (classes == n).float().mean()] for n, name in enumerate(COLOURS)]
    assert_rows(visitor.rows(), sorted(wanted, key=lambda row: -row[1]), 0.02)
    for x, y, name in ((40, 24, "red"), (72, 56, "blue"), (24, 56, "green")):
        swatch = (
            visitor.page.locator("tr", has_text=name).locator(".swatch").evaluate("x => x.style.background")
        )
        blend = 0.59 * np.array(re.findall(r"\d+", swatch), int) + 0.41 * np.asarray(support.picture())[y, x]
        np.testing.assert_allclose(visitor.colour_at(x, y), blend, atol=3)


def speech_in(sound, hop=320):
    network, state, speech = support.VoiceDetector(), torch.zeros(1, 1), []
    padded = torch.tensor(np.pad(sound, (320 - hop, -len(sound) % hop))).float()
    for frame in padded.unfold(0, 320, hop):
        answer = network(frame[None], state)
        state = answer["next"]
        speech.append(answer["speech"].item())
    return speech


def saved_speech(visitor):
    with visitor.page.expect_download() as download:
        visitor.page.click("text=Save as CSV")
    return np.loadtxt(download.value.path(), delimiter=",", skiprows=1)[:, 1]


def test_a_voice_detector_takes_a_file_and_the_microphone(publish, visit, site):
    def burst(rate):
        return 0.5 * tone(1000, rate, 0.51) * np.hanning(round(0.51 * rate))

    address = publish("voice", support.VoiceDetector(), (1, 320), (1, 1), states=["state=next"])
    visitor = visit(address, **PHONE)
    visitor.give(write_sound(site / "burst.wav", [burst(RATE)], RATE), until="Sample rate")
    assert visitor.rows() == []
    visitor.page.get_by_label("Sample rate").fill(str(RATE))
    visitor.page.keyboard.press("Enter")
    visitor.wait("The model heard")
    np.testing.assert_allclose(saved_speech(visitor), speech_in(burst(RATE)), atol=1e-3)
    assert_rows(visitor.rows(), [["speech", max(speech_in(burst(RATE))), speech_in(burst(RATE))[-1]]], 1e-3)
    assert visitor.faults() == []

    visitor.page.get_by_label("New samples").fill("256")
    visitor.page.keyboard.press("Enter")
    visitor.wait("in 32 calls")
    visitor.page.evaluate("document.getElementById('message').textContent = ''")
    visitor.give(write_sound(site / "stereo.wav", [1.5 * burst(44100), 0.5 * burst(44100)], 44100))
    np.testing.assert_allclose(saved_speech(visitor), speech_in(burst(RATE), 256), atol=5e-3)

    visitor.page.click("text=Use the microphone")
    visitor.wait("The microphone is on")
    steady = speech_in(0.3 * tone(1000, RATE), 256)[-2]
    # A busy machine drops some sound, so this waits for a stretch without a gap.
    visitor.page.wait_for_function(
        "steady => Math.abs(document.querySelectorAll('#results data')[1]?.value - steady) < 0.005",
        arg=steady,
    )
    visitor.page.wait_for_timeout(500)
    visitor.page.click("text=Stop the microphone")
    visitor.wait("The model heard")
    assert np.isclose(saved_speech(visitor), steady, atol=0.005).sum() >= 5
    assert saved_speech(visitor).max() < steady + 0.02


@pytest.fixture(scope="module")
def vector(publish, site):
    torch.manual_seed(0)
    network, samples = nn.Linear(4, 3), np.random.default_rng(0).uniform(-2, 2, (64, 4)).astype(np.float32)
    np.save(site / "private.npy", samples)
    address = publish("vector", network, (1, 4), input_name=HOSTILE[1], inputs=site / "private.npy")
    return address, network, samples


def type_in(visitor, values):
    for place, value in enumerate(values):
        visitor.page.get_by_label(f"#{place}").fill(str(value))


def test_a_vector_gets_fields(vector, visit):
    visitor, values = visit(vector[0], color_scheme="dark", **PHONE), [0.5, -1.25, 0, 1.5]
    type_in(visitor, values)
    wanted = [[f"#{n}", x] for n, x in enumerate(vector[1](torch.tensor(values)).tolist())]
    assert_rows(visitor.rows(), wanted, 1e-5)
    assert visitor.page.inner_text("legend") == visitor.page.inner_text(".signature code") == HOSTILE[1]
    assert visitor.faults() == []
    type_in(visitor, [30])
    visitor.wait("outside the range")
    type_in(visitor, [""])
    visitor.wait("Fill in")
    assert visitor.rows() == []
    example = visitor.page.inner_text("pre") + "\nwindow.called = Object.values(outputs).map((x) => [...x]);"
    visitor.page.add_script_tag(content=example, type="module")
    called = visitor.page.wait_for_function("window.called").json_value()
    np.testing.assert_allclose(called, [vector[1].bias.tolist()], atol=1e-6)


def test_the_page_holds_none_of_the_samples(vector, site):
    page = (site / "vector" / "vector.html").read_text("utf-8")
    calls = json.loads(re.search(r'id="samples"[^>]*>(.*)</script>', page)[1])["calls"]
    stored = [np.frombuffer(base64.b64decode(call["inputs"][0]["pattern"]), np.float32) for call in calls]
    assert np.ptp(stored) > 1
    assert not np.isin(stored, vector[2]).any()


def test_a_failure_looks_unlike_a_pass_and_offers_nothing(vector, visit, site, host):
    page = shutil.copytree(site / "vector", site / "wrong") / "vector.html"
    page.write_bytes(
        re.sub(rb'"values": ".{4}', b'"values": "AACA', page.read_bytes()).replace(b'"step": 1', b'"step": 0')
    )
    visitor, look = (
        visit(vector[0]),
        "x => [getComputedStyle(x).color, getComputedStyle(x, '::before').content]",
    )
    passed = visitor.page.eval_on_selector("#verdict", look)
    assert visitor.open(f"{host}wrong/vector.html").startswith("FAILED")
    assert not set(passed) & set(visitor.page.eval_on_selector("#verdict", look))
    assert visitor.page.is_hidden("#trial")
    assert visitor.faults() == []
    assert "python -m http.server" in visitor.open(page.as_uri())
    assert visitor.page.inner_text(".signature code") == HOSTILE[1]


def test_a_released_page_is_replaced_and_a_large_input_is_only_described(publish, visit, site):
    (site / "large").mkdir()
    shutil.copyfile(ROOT / "tests" / "samples" / "page-v1.html", site / "large" / "large.html")
    visitor = visit(publish("large", nn.AdaptiveAvgPool1d(1), (1, 80, 100)), **PHONE)
    assert visitor.page.is_hidden("#trial")
    assert "float32 (1,80,100)" in visitor.page.inner_text(".signature")
    assert (site / "large" / "large.html").stat().st_size < 20_000


def test_a_new_export_gets_past_the_cache(vector, publish, visit, site, host):
    folder = shutil.copytree(site / "vector", site / "again")
    visitor, network = visit(f"{host}again/vector.html"), nn.Linear(4, 2)
    shutil.copyfile(folder / "vector.html", folder / "older.html")
    np.save(site / "other.npy", np.random.default_rng(1).uniform(-2, 2, (64, 4)).astype(np.float32))
    publish("vector", network, (1, 4), folder="again", inputs=site / "other.npy", precision="int8-full")
    visitor.page.reload()
    assert visitor.verdict().startswith("Passed")
    type_in(visitor, values := [0.5, -1.25, 0, 1.5])
    assert_rows(
        visitor.rows(), [[f"#{n}", x] for n, x in enumerate(network(torch.tensor(values)).tolist())], 0.03
    )
    type_in(visitor, [30])
    visitor.wait("can hold only")
    assert "not the file that this page was written for" in visit().open(f"{host}again/older.html")
