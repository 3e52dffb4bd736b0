"""What a caller must know of a file's inputs and outputs, so as to feed it and read its answers."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self, get_args

import numpy as np

from qship.arrays import Array
from qship.dimensions import Dimension
from qship.errors import BadInputError
from qship.formats.detections import Detections
from qship.formats.signature import Dims, Signature, TensorSpec
from qship.settings.precision import Precision

RECORD_VERSION = 1
BRIGHTEST = 255
_LONGEST_PIN = 1000


def channel_axis(shape: Dims) -> int:
    """Finds it in a model's image, counted from the end. A few models take their channels last."""
    if len(shape) < 4 or shape[-1] not in (1, 3, 4):
        return -3
    rows = shape[-3]
    return -1 if isinstance(rows, Dimension) or (rows or 0) > 4 else -3


@dataclass(frozen=True)
class Normalisation:
    """The model takes (pixel - mean) / std, for pixels of 0 to 255. Each has one value, or one a channel."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (float(BRIGHTEST),)

    @classmethod
    def given(cls, mean: Sequence[float] | None, std: Sequence[float] | None) -> Self:
        """Reads them as for pixels of 0 to 1, as torchvision does, unless a value is over 1."""
        means, stds = (
            np.array(x if x is not None else usual, float).ravel() for x, usual in ((mean, 0), (std, 1))
        )
        sizes = {len(means), len(stds)}
        if 0 in sizes or len(sizes - {1}) > 1 or not np.isfinite([*means, *stds]).all() or (stds <= 0).any():
            raise BadInputError(
                "--pixel-mean and --pixel-std do not make a normalisation.",
                "Give each one number, or one for each channel. A deviation is above 0.",
            )
        unit = 1 if max(*means, *stds) > 1 else BRIGHTEST
        means, stds = np.broadcast_arrays(means * unit, stds * unit)
        return cls(*(tuple(float(f"{x:.7g}") for x in each) for each in (means, stds)))

    @property
    def range(self) -> tuple[float, float]:
        """Gives what black and white become."""
        mean, std = np.array(self.mean), np.array(self.std)
        return float((-mean / std).min()), float(((BRIGHTEST - mean) / std).max())

    def fits(self, shape: Dims) -> bool:
        return len(self.mean) == 1 or (len(shape) >= 4 and shape[channel_axis(shape)] == len(self.mean))

    def normalised(self, pixels: Array) -> Array:
        mean, std = self.broadcast(pixels.shape)
        return (pixels.astype(np.float32) - mean) / std

    def to_pixels(self, real: Array) -> Array:
        mean, std = self.broadcast(real.shape)
        return _whole(real * std + mean, "uint8")

    def broadcast(self, shape: Dims) -> tuple[Array, Array]:
        """Shapes the mean and the deviation to meet images as the model takes them."""
        sizes = (-1, 1, 1) if len(self.mean) > 1 and channel_axis(shape) == -3 else (-1,)
        return np.array(self.mean, np.float32).reshape(sizes), np.array(self.std, np.float32).reshape(sizes)

    def __str__(self) -> str:
        mean, std = (",".join(f"{x:.6g}" for x in each) for each in (self.mean, self.std))
        return f"(pixel - {mean}) / {std}" if any(self.mean) else f"pixel / {std}"


@dataclass(frozen=True)
class Port:
    """One input or output. Arrays may have further axes in front."""

    stored: TensorSpec
    scale: float | None = None  # real = (stored - zero_point) * scale
    zero_point: int = 0
    channels_last: bool = False  # The model has (N, C, H, W), and the file (N, H, W, C).
    normalisation: Normalisation | None = None  # From an image to what the model takes.
    pixels: bool = False  # The file takes the image as it is, and normalises it itself.
    checked: tuple[float, float] | None = None  # The range of the samples, in the model's terms.
    labels: tuple[str, ...] = ()
    # It holds the model's output that joins it to its neighbours, and the axis.
    part_of: tuple[str, int] | None = None
    sample_rate: int | None = None  # It takes sound with so many samples a second.

    @property
    def real(self) -> TensorSpec:
        """Describes it as the model has it."""
        shape = self.stored.shape
        return replace(
            self.stored,
            shape=(shape[0], shape[3], *shape[1:3]) if self.channels_last else shape,
            dtype="float32" if self.pixels or self.scale is not None else self.stored.dtype,
        )

    @property
    def is_picture(self) -> bool:
        """Whether one picture fits it. Other arrays may have such a shape too."""
        shape = self.real.shape
        if self.sample_rate or self.real.dtype not in ("float32", "uint8") or len(shape) not in (3, 4):
            return False
        if (shape[0].smallest if isinstance(shape[0], Dimension) else shape[0]) not in (1, None):
            return False
        return shape[channel_axis(shape)] in (1, 3, 4) if len(shape) == 4 else bool(self.normalisation)

    @property
    def recorded_range(self) -> list[float] | None:
        """JSON has no infinity."""
        if not self.checked or not np.isfinite(self.checked).all():
            return None
        return [float(f"{x:.6g}") for x in self.checked]

    def to_real(self, stored: Array) -> Array:
        if self.channels_last:
            stored = np.moveaxis(stored, -1, -3)
        if self.pixels and self.normalisation:
            return self.normalisation.normalised(stored)
        if self.scale is None:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def to_stored(self, real: Array) -> Array:
        if self.pixels and self.normalisation:
            stored = self.normalisation.to_pixels(real)
        elif self.scale is None:
            stored = real.astype(self.stored.dtype, copy=False)
        else:
            with np.errstate(over="ignore"):
                stored = _whole(np.rint(real / self.scale) + self.zero_point, self.stored.dtype)
        return np.ascontiguousarray(np.moveaxis(stored, -3, -1)) if self.channels_last else stored

    def nearest(self, real: Array) -> Array:
        """A file that takes pixels is meant for images, so its reference is given the same image."""
        return self.to_real(self.to_stored(real)) if self.pixels else real

    @property
    def terms(self) -> str:
        """Says what its name, type and shape do not."""
        terms = ["channels last"] if self.channels_last else []
        if self.normalisation:
            terms.append(
                f"raw pixels, from which it computes {self.normalisation}"
                if self.pixels
                else f"takes {self.normalisation}"
            )
        if self.sample_rate:
            terms.append(f"sound at {self.sample_rate:,} Hz")
        if self.scale is not None:
            terms.append(f"scale {self.scale:.9g}, zero point {self.zero_point}")
        if self.part_of:
            terms.append(f"a part of {self.part_of[0]}, along axis {self.part_of[1]}")
        if self.labels:
            terms.append(f"{len(self.labels):,} labels")
        return "; ".join(terms)


def _whole(values: Array, dtype: str) -> Array:
    limits = np.iinfo(dtype)
    return np.clip(np.nan_to_num(np.rint(values)), limits.min, limits.max).astype(dtype)


@dataclass(frozen=True)
class StatePair:
    """At each call, the input at this place takes what the output at that place gave at the call before."""

    input: int
    output: int
    initial: tuple[float, ...] = (0.0,)  # Flat, in the model's terms. It repeats until it fills the input.
    is_buffer: bool = False  # The PyTorch module keeps it itself, so its `forward` does not take it.

    @classmethod
    def of_buffer(cls, input: int, output: int, values: Array) -> Self:
        flat = values.ravel()[:1] if (values == values.flat[0]).all() else values.ravel()
        return cls(input, output, tuple(float(str(x + 0)) for x in flat), True)  # With the fewest digits.

    def start(self, spec: TensorSpec) -> Array:
        """Gives the value for the first call, as the model takes it."""
        return np.resize(np.array(self.initial), spec.unit_shape).astype(spec.dtype)


@dataclass(frozen=True)
class Contract:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    precision: str
    calibration: str = ""  # "random" if its scales were fitted to noise, only to try its size and speed.
    states: tuple[StatePair, ...] = ()
    detections: Detections | None = None
    # The model's inputs that became constants. Each value is JSON text, which may hold an infinity.
    pins: tuple[tuple[str, str], ...] = ()
    only_outputs: tuple[str, ...] = ()  # The model's outputs that were kept, if others were dropped.

    @property
    def stored(self) -> Signature:
        """Describes what a runtime is given and gives back."""
        return Signature(*(tuple(port.stored for port in ports) for ports in (self.inputs, self.outputs)))

    @property
    def real(self) -> Signature:
        """Describes what the model takes and gives."""
        outputs = (_joined([self.outputs[place] for place in places]) for places in self.output_places)
        return Signature(tuple(port.real for port in self.inputs), tuple(outputs))

    @property
    def output_places(self) -> list[list[int]]:
        """Gives, for each of the model's outputs, the places of its parts among the file's."""
        groups = groupby(enumerate(self.outputs), lambda each: each[1].part_of or each[0])
        return [[place for place, _ in group] for _, group in groups]

    @property
    def picture_places(self) -> list[int]:
        """Gives the places of the inputs that may take a picture."""
        states = {pair.input for pair in self.states}
        return [place for place, port in enumerate(self.inputs) if port.is_picture and place not in states]

    def real_outputs(self, stored: Sequence[Array]) -> list[Array]:
        """Joins their parts, as the model gives them. Arrays may have further axes in front."""
        real, joined = [port.to_real(x) for port, x in zip(self.outputs, stored, strict=True)], []
        for places in self.output_places:
            port = self.outputs[places[0]]
            if port.part_of:
                axis = port.part_of[1] - len(port.stored.shape)
                joined.append(np.concatenate([real[place] for place in places], axis))
            else:
                joined.append(real[places[0]])
        return joined

    @property
    def real_states(self) -> tuple[StatePair, ...]:
        """These count outputs as the model does, with their parts joined."""
        firsts = {places[0]: index for index, places in enumerate(self.output_places)}
        return tuple(replace(pair, output=firsts[pair.output]) for pair in self.states)

    def initial_state(self, pair: StatePair) -> Array:
        """Gives the value for the first call, as the file takes it."""
        port = self.inputs[pair.input]
        return port.to_stored(pair.start(port.real))

    def made_with(self, pins: Mapping[str, Any], only_outputs: Sequence[str]) -> Self:
        """A long value would swell a small file, so it is not recorded."""
        texts = [(name, json.dumps(value)) for name, value in sorted(pins.items())]
        short = tuple((name, text) for name, text in texts if len(text) <= _LONGEST_PIN)
        return replace(self, pins=short, only_outputs=tuple(only_outputs))

    def record(self) -> str:
        """Gives JSON for a file to hold, without the names, types, shapes and labels that files have."""
        record: dict[str, Any] = {"version": RECORD_VERSION, "precision": self.precision}
        if self.calibration:
            record["calibration"] = self.calibration
        for role, ports in (("inputs", self.inputs), ("outputs", self.outputs)):
            if any(entries := list(map(_entry, ports))):
                record[role] = entries
        if dims := self.stored.dims_record():
            record["dims"] = dims
        if self.states:
            record["states"] = list(map(_state_entry, self.states))
        if self.detections:
            record["detections"] = self.detections.record()
        if self.pins:
            record["pins"] = dict(self.pins)
        if self.only_outputs:
            record["only_outputs"] = self.only_outputs
        return json.dumps(record, separators=(",", ":"))

    @classmethod
    def from_record(cls, text: str | bytes, stored: Signature) -> Self:
        record = json.loads(text)
        if record["version"] > RECORD_VERSION:
            raise BadInputError("The file was written by a newer qship.", "Update qship, or export it again.")
        if record["precision"] not in get_args(Precision):
            raise BadInputError(
                f"The file has the unknown precision {record['precision']!r}.", "Update qship."
            )
        stored = stored.with_dims(record.get("dims", ()))
        inputs, outputs = (
            tuple(_port(*pair) for pair in zip(specs, record.get(role, [{}] * len(specs)), strict=True))
            for role, specs in (("inputs", stored.inputs), ("outputs", stored.outputs))
        )
        states = tuple(_state(entry, stored) for entry in record.get("states", ()))
        precision, calibration = str(record["precision"]), str(record.get("calibration", ""))
        detections = Detections.from_record(record["detections"], stored) if "detections" in record else None
        pins = tuple((name, json.dumps(json.loads(text))) for name, text in record.get("pins", {}).items())
        kept = tuple(map(str, record.get("only_outputs", ())))
        return cls(inputs, outputs, precision, calibration, states, detections, pins, kept)


def _joined(parts: list[Port]) -> TensorSpec:
    if not parts[0].part_of:
        return parts[0].real
    (name, axis), shape = parts[0].part_of, list(parts[0].real.shape)
    shape[axis] = sum(part.real.unit_shape[axis] for part in parts)
    return replace(parts[0].real, name=name, shape=tuple(shape))


def _state_entry(pair: StatePair) -> dict[str, Any]:
    entry: dict[str, Any] = {"input": pair.input, "output": pair.output}
    if any(pair.initial):  # JSON has no infinity, with which a running maximum begins.
        entry["initial"] = [x if math.isfinite(x) else str(x) for x in pair.initial]
    return entry | {"buffer": True} if pair.is_buffer else entry


def _state(entry: dict[str, Any], stored: Signature) -> StatePair:
    if entry["input"] not in range(len(stored.inputs)) or entry["output"] not in range(len(stored.outputs)):
        raise ValueError("it records a state that it has no input or output for")
    initial = tuple(map(float, entry.get("initial") or [0]))
    return StatePair(entry["input"], entry["output"], initial, bool(entry.get("buffer")))


def _entry(port: Port) -> dict[str, Any]:
    entry = {
        "scale": port.scale,
        "zero_point": port.zero_point,
        "channels_last": port.channels_last,
        "pixels": port.pixels,
        "part_of": port.part_of,
        "sample_rate": port.sample_rate,
        "mean": port.normalisation and port.normalisation.mean,
        "std": port.normalisation and port.normalisation.std,
        "checked": port.recorded_range,
    }
    return {key: value for key, value in entry.items() if value}


def _port(stored: TensorSpec, entry: dict[str, Any]) -> Port:
    part_of = (str(entry["part_of"][0]), entry["part_of"][1]) if "part_of" in entry else None
    if part_of and part_of[1] not in range(len(stored.shape)):
        raise ValueError("it joins outputs along an axis that they lack")
    return Port(
        stored,
        entry.get("scale"),
        entry.get("zero_point", 0),
        entry.get("channels_last", False),
        Normalisation(tuple(entry["mean"]), tuple(entry["std"])) if "mean" in entry else None,
        entry.get("pixels", False),
        (entry["checked"][0], entry["checked"][1]) if "checked" in entry else None,
        part_of=part_of,
        sample_rate=entry.get("sample_rate"),
    )
