"""Photos, sentences and speech. Those that an export is given never judge it."""

import random
import re
import shutil
import subprocess
from collections.abc import Sequence
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import soundfile
from PIL import Image

from qship.arrays import Array
from verify.readers.sounds import resampled

RATE = 16_000
_GIVEN_PHOTOS = ("coffee", "rocket", "china", "motorcycle", "brick", "coins")
_JUDGING_PHOTOS = ("astronaut", "cat", "flower", "hopper", "bus", "zidane")
# They come with these packages.
_PHOTOS = {
    "astronaut": ("scikit-image", "skimage/data/astronaut.png"),
    "brick": ("scikit-image", "skimage/data/brick.png"),
    "cat": ("scikit-image", "skimage/data/chelsea.png"),
    "coffee": ("scikit-image", "skimage/data/coffee.png"),
    "coins": ("scikit-image", "skimage/data/coins.png"),
    "motorcycle": ("scikit-image", "skimage/data/motorcycle_left.png"),
    "rocket": ("scikit-image", "skimage/data/rocket.jpg"),
    "china": ("scikit-learn", "sklearn/datasets/images/china.jpg"),
    "flower": ("scikit-learn", "sklearn/datasets/images/flower.jpg"),
    "hopper": ("matplotlib", "matplotlib/mpl-data/sample_data/grace_hopper.jpg"),
    "bus": ("ultralytics-opencv-headless", "ultralytics/assets/bus.jpg"),
    "zidane": ("ultralytics-opencv-headless", "ultralytics/assets/zidane.jpg"),
}


def photo(name: str) -> Image.Image:
    package, file = _PHOTOS[name]
    return Image.open(str(distribution(package).locate_file(file))).convert("RGB")


def given_photos(each: int) -> list[Image.Image]:
    return _crops(_GIVEN_PHOTOS, each)


def judging_photos(each: int) -> list[Image.Image]:
    return _crops(_JUDGING_PHOTOS, each)


def save_photos(folder: Path, each: int = 4) -> None:
    (folder / "photos").mkdir(exist_ok=True)
    for number, crop in enumerate(given_photos(each)):
        crop.save(folder / "photos" / f"{number}.jpg")


def _crops(names: Sequence[str], each: int) -> list[Image.Image]:
    rng, crops = random.Random(0), []
    for whole in map(photo, names):
        for _ in range(each):
            side = round(min(whole.size) * rng.uniform(0.6, 1))
            left, top = (rng.randint(0, size - side) for size in whole.size)
            crops.append(whole.crop((left, top, left + side, top + side)))
    return crops


def given_sentences(count: int) -> list[str]:
    return _sentences()[0::2][:count]


def judging_sentences(count: int) -> list[str]:
    return _sentences()[1::2][:count]


def _sentences() -> list[str]:
    """They are those of Python's own manual."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,'-]{30,200}\.(?= )", text)))
    random.Random(0).shuffle(found)
    return found


def spoken(sentence: str) -> Array:
    """A second of faint noise lies before and after the speech."""
    if not shutil.which("espeak-ng"):
        raise SystemExit("espeak-ng, which speaks the samples, is missing. Install that package.")
    wave = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", sentence])
    sound, rate = soundfile.read(BytesIO(wave), dtype="float32")
    sound = np.pad(resampled(sound, rate, RATE), RATE)
    return sound + 0.003 * np.random.default_rng(0).standard_normal(len(sound), np.float32)


def save_recordings(folder: Path, count: int = 4) -> None:
    (folder / "speech").mkdir(exist_ok=True)
    for number, sentence in enumerate(given_sentences(count)):
        soundfile.write(folder / "speech" / f"{number}.wav", spoken(sentence), RATE)
