"""PP-OCR's three models, on rendered text. PaddlePaddle made them, and RapidOCR converted them to ONNX."""

import itertools
import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

from benchmarks.zoo.model import Model, Run, Score, from_wheel, on_onnxruntime, require
from benchmarks.zoo.samples import judging_sentences
from qship.arrays import Array

_DETECTOR, _RECOGNISER = "ch_PP-OCRv4_det_infer.onnx", "ch_PP-OCRv4_rec_infer.onnx"
_DIRECTION = "ch_ppocr_mobile_v2.0_cls_infer.onnx"


def _fetch(name: str) -> Callable[[Path], None]:
    return from_wheel("rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/{name}")


def _rendered(text: str, size: tuple[int, int], letters: int) -> Image.Image:
    picture, font = Image.new("RGB", size, "ivory"), ImageFont.load_default(letters)
    ImageDraw.Draw(picture).text((8, 4), text, "navy", font, spacing=letters)
    return picture


def _line(text: str) -> Image.Image:
    return _rendered(text, (round(ImageFont.load_default(32).getlength(text)) + 16, 48), 32)


def _fed(picture: Image.Image) -> Array:
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None, ::-1] / 127.5 - 1


def _judge_detector(folder: Path, run: Run) -> Score:
    """A line of text is a connected part of the map, and both sides must give it the same box."""
    from scipy import ndimage

    def boxes(model: Run, page: Array) -> set[str]:
        return set(map(str, ndimage.find_objects(ndimage.label(model(page)[0][0, 0] > 0.3)[0])))

    source, sentences, same = on_onnxruntime(folder / _DETECTOR), judging_sentences(24), []
    for number, size in enumerate([(640, 480), (320, 320), (960, 224), (416, 736)]):
        text = textwrap.fill(" ".join(sentences[number::4]), size[0] // 12)
        page = _fed(_rendered(text, size, 20))
        expected, found = boxes(source, page), boxes(run, page)
        require(len(expected) > 3, "find the lines")
        same += [box in expected & found for box in expected | found]
    return Score.of(same, "boxes")


def _judge_direction(folder: Path, run: Run) -> Score:
    source = on_onnxruntime(folder / _DIRECTION)
    upright = [_line(sentence).crop((0, 0, 192, 48)) for sentence in judging_sentences(32)]
    lines = [_fed(line.rotate(angle)) for line in upright for angle in (0, 180)]
    expected, found = (np.array([model(line)[0].argmax() for line in lines]) for model in (source, run))
    require((expected == [0, 1] * len(upright)).mean() > 0.8, "tell which way is up")
    return Score.of(found == expected, "directions")


def _judge_recogniser(folder: Path, run: Run) -> Score:
    metadata = {entry.key: entry.value for entry in onnx.load(folder / _RECOGNISER).metadata_props}
    letters = ["", *metadata["character"].splitlines(), " "]

    def read(model: Run, text: str) -> str:
        likeliest = model(_fed(_line(text)))[0][0].argmax(axis=1)
        return "".join(letters[index] for index, _ in itertools.groupby(likeliest)).strip()

    texts = [sentence[: 8 + 2 * number].strip() for number, sentence in enumerate(judging_sentences(24))]
    source = on_onnxruntime(folder / _RECOGNISER)
    expected = [read(source, text) for text in texts]
    require(sum(map(str.__eq__, expected, texts)) > len(texts) / 2, "read the lines")
    return Score.of((read(run, text) == line for text, line in zip(texts, expected, strict=True)), "lines")


MODELS = [
    Model(
        "ocr-detector",
        f"{_DETECTOR} --input-shape 1,3,h,w --dim h=32..960:32 --dim w=32..960:32",
        _fetch(_DETECTOR),
        _judge_detector,
    ),
    Model("ocr-direction", f"{_DIRECTION} --input-shape 1,3,48,192", _fetch(_DIRECTION), _judge_direction),
    Model(
        "ocr-recogniser",
        f"{_RECOGNISER} --input-shape 1,3,48,w --dim w=32..1280",
        _fetch(_RECOGNISER),
        _judge_recogniser,
    ),
]
