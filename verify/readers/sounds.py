"""Recordings are cut into clips of the length that the model takes."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.dimensions import Dimension
from qship.errors import first_line, missing_extra
from qship.formats.contract import Port
from qship.formats.signature import TensorSpec
from qship.settings.declaring import Settings, taken_from
from qship.settings.reading import ModelOptions
from qship.storage.files import read_head
from qship.terminal.console import note, progress
from verify.given import Given
from verify.store import Store

MOST_CLIPS = 2048
_LONGEST = 600  # Only so many seconds of a recording are read.
_OWN_LOADER = "Compute what it takes in a function, and give that as --inputs FILE.py:FUNCTION."
_RATE_NAMES = ("sr", "sample_rate", "sampling_rate")


def stated_rate(settings: Settings, ports: Sequence[Port] = ()) -> int | None:
    """It comes from --sample-rate, from a pinned input, or from the file that is checked."""
    pinned = taken_from(settings, ModelOptions).pinned
    rates = [getattr(settings, "sample_rate", None), *map(pinned.get, _RATE_NAMES)]
    rates += [port.sample_rate for port in ports]
    return next((rate for rate in rates if isinstance(rate, int) and rate > 0), None)


class GivenSounds(Given):
    """A checkpoint does not say at which rate it listens. Unless one is stated, recordings keep their own."""

    def __init__(self, name: str, files: list[Path], has_shape: bool, stated: int | None = None) -> None:
        self.name, self._files, self._has_shape, self._stated = name, files, has_shape, stated
        self.rate = stated  # Otherwise it is known once they are read.

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        if self._has_shape:
            return [()]
        shapes = {read_sound(file, self._stated)[0].shape for file in self._files[:64]}
        if len(shapes) > 1:
            raise BadInputError(
                f"The recordings in {self.name} differ in length, so they do not say what the model takes.",
                "Give --input-shape, such as 1,16000.",
            )
        length, channels = shapes.pop()
        return [(TensorSpec("audio", shape, "float32"),) for shape in ((1, length), (1, channels, length))]

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        if len(specs) > 1:
            raise BadInputError(
                f"{self.name} holds sound, and the model takes {len(specs)} inputs.",
                f"If the others are its state, name each with --state IN=OUT. {_OWN_LOADER}",
            )
        store, rates = Store(specs, most or MOST_CLIPS, seed), dict[int, Path]()
        with progress(f"Reading sound from {self.name}") as advance:
            for file in drawn(self._files, MOST_CLIPS, seed):
                sound, rate = read_sound(file, self._stated)
                rates.setdefault(rate, file)
                if len(rates) > 1:
                    raise BadInputError(
                        " and ".join(f"{path} has {each:,} samples a second" for each, path in rates.items())
                        + ".",
                        "Convert them all to the rate that the model was trained on.",
                    )
                for clip in clips(sound, specs[0]):
                    store.add([clip[None]])
                    advance(1)
        self.rate = min(rates)
        which = "the rate that is stated" if self._stated else "which must be the model's rate"
        note(f"{self.name} is read at {self.rate:,} Hz, {which}.")
        return store


def drawn(files: list[Path], most: int, seed: int) -> list[Path]:
    return [files[index] for index in np.random.default_rng(seed).permutation(len(files))[:most]]


def read_sound(path: Path, wanted_rate: int | None = None) -> tuple[Array, int]:
    """Return its values from -1 to 1, with the shape (time, channels), and its rate."""
    try:
        import soundfile
    except ImportError as error:
        raise missing_extra("soundfile", "audio") from error
    read_head(path)
    try:
        with soundfile.SoundFile(path) as file:
            sound = file.read(min(file.frames, _LONGEST * file.samplerate), "float32", always_2d=True)
            if not len(sound):
                raise ValueError("it is empty")
            rate = wanted_rate or file.samplerate
            return resampled(sound, file.samplerate, rate), rate
    except (RuntimeError, ValueError) as error:
        raise BadInputError(
            f"{path} cannot be read as sound ({first_line(error)}).", "Take it out of the folder."
        ) from error


def resampled(sound: Array, rate: int, wanted: int) -> Array:
    """Cutting or extending the spectrum also removes what the new rate cannot hold."""
    if rate == wanted:
        return sound
    length = max(1, round(len(sound) * wanted / rate))
    return (np.fft.irfft(np.fft.rfft(sound, axis=0), length, axis=0) * length / len(sound)).astype(np.float32)


def clips(sound: Array, spec: TensorSpec) -> Iterator[Array]:
    """A recording that is shorter than one clip is followed by silence."""
    if max(spec.largest_shape[1:], default=0) > 2:  # Otherwise time comes first, and channels follow.
        spec = spec.for_one_sample
    shape = spec.largest_shape
    axis = int(np.argmax(shape)) if shape else 0
    channels = int(np.prod(shape)) // shape[axis] if shape else 0
    if channels not in (1, 2, sound.shape[1]) or spec.dtype not in ("float32", "int16"):
        raise BadInputError(f"The model takes {spec}, which is not a waveform.", _OWN_LOADER)
    if channels != sound.shape[1]:
        sound = sound.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if spec.dtype == "int16":
        sound = np.rint(sound * 2**15).clip(-(2**15), 2**15 - 1)
    length = size.nearest(len(sound)) if isinstance(size := spec.shape[axis], Dimension) else shape[axis]
    sound = np.pad(sound, ((0, max(0, length - len(sound))), (0, 0)))
    others = [*shape[:axis], *shape[axis + 1 :]]
    for start in itertools.islice(range(0, len(sound) - length + 1, length), MOST_CLIPS):
        yield np.moveaxis(sound[start : start + length].reshape(length, *others), 0, axis).astype(spec.dtype)
