"""The samples that a compiled model's self-test stores."""

import bisect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from qship.arrays import Array
from qship.formats.compiled import Compiled
from qship.formats.contract import Port
from qship.formats.model_file import ModelFile
from qship.formats.signature import Signature
from qship.processes.workers import Workers
from qship.runtimes import RUNTIMES
from qship.settings.precision import PRESETS

_MOST_SAMPLES, _SAMPLE_BYTES = 4, 16384
_FURTHEST_SIZE = 10  # Outputs may be far larger than inputs, so no sample lies more steps above the smallest.
_TIMEOUT = 600


@dataclass(frozen=True)
class StoredSamples:
    """Inputs, and what the checked code gave for them on this machine. Each is stacked by call."""

    sizes: list[int]  # One for each dimension.
    inputs: list[Array]
    outputs: list[Array]
    tolerances: list[float]  # For each output, in its stored units.


def run_samples(
    file: ModelFile, values: Callable[[int], list[Array]], runtime: str, workers: Workers
) -> list[StoredSamples]:
    """Gives some for each of a few sizes. `values(count)` repeats until it fills that many calls."""
    ports, choices = file.contract.inputs, _sample_sizes(file.signature)
    each = sum(_input_bytes(file.signature, sizes) for sizes in choices)
    count = max(min(_SAMPLE_BYTES // each, _MOST_SAMPLES // len(choices)), 1)
    stored = values(count)
    has_floats = Compiled.unzip(file.for_runtimes).manifest["floats"]
    runner = RUNTIMES[runtime].open(workers, file.for_runtimes, file.signature)
    runner.created.result(_TIMEOUT)
    samples = []
    for sizes in choices:
        inputs = [
            np.resize(x, (count, *port.stored.shape_at(sizes))) for port, x in zip(ports, stored, strict=True)
        ]
        outputs, _ = runner.start("run", inputs).result(_TIMEOUT)
        pairs = zip(file.contract.outputs, outputs, strict=True)
        tolerances = [_tolerance(port, x, file.precision) if has_floats else 0.0 for port, x in pairs]
        samples.append(StoredSamples(list(sizes.values()), inputs, outputs, tolerances))
    runner.start("close").result(_TIMEOUT)
    return samples


def made_up(file: ModelFile, length: int) -> list[Array]:
    """Gives stored values from the checked range of each input. Unlike samples, they may be public."""
    random = np.random.default_rng(0)

    def values(port: Port) -> Array:
        if port.pixels:
            return random.integers(256, size=length, dtype=np.uint8)
        low, high = port.recorded_range or (0, 1)
        if low < -1 and high > 1:  # The gate's search goes far out, where a model saturates.
            low, high = -1, 1
        real = random.uniform(low, high, length)
        is_float = port.real.dtype.startswith("float")
        return replace(port, channels_last=False).to_stored(real if is_float else real.round())

    return list(map(values, file.contract.inputs))


def _sample_sizes(signature: Signature) -> list[dict[str, int]]:
    """Chooses the smallest sizes, and then larger ones that differ from each other, as far as room allows."""
    dims = list(signature.dims.values())
    if not dims:
        return [{}]

    def choice(place: int) -> dict[str, int]:
        return {x.name: x.sizes[min(place + n, len(x.sizes) - 1)] for n, x in enumerate(dims)}

    places = range(1, max(len(x.sizes) for x in dims))
    fitting = bisect.bisect_right(places, _SAMPLE_BYTES, key=lambda n: _input_bytes(signature, choice(n)))
    return [{x.name: x.smallest for x in dims}, choice(min(max(fitting, 1), _FURTHEST_SIZE))]


def _input_bytes(signature: Signature, sizes: Mapping[str, int]) -> int:
    return sum(math.prod(x.shape_at(sizes)) * np.dtype(x.dtype).itemsize for x in signature.inputs)


def _tolerance(port: Port, values: Array, precision: str) -> float:
    """Processors round floats differently, and such a difference may tip a value onto the next integer."""
    if port.scale is None and values.dtype.kind != "f":
        return 0.0
    sizes = np.abs(values.astype(np.float64) - port.zero_point)
    unmasked = sizes < 1e6 * (np.median(sizes[np.isfinite(sizes)]) + 1)
    usual = float(sizes[unmasked].max(initial=0))
    preset = PRESETS[precision]  # A file in int4 may have dynamic layers too.
    return usual * (0.05 if preset.is_integer or preset.is_dynamic or preset.weights == "int4" else 1e-4)
