"""What the page's self-check stores. The page is for the public, so it holds none of the user's samples."""

import base64
import math
from dataclasses import replace

import numpy as np

from export.backends.compiled.samples import run_samples
from qship.arrays import Array
from qship.formats.contract import Port
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers

_PERIOD = 251  # An input repeats after so many values. As a prime, it falls in step with no row.
_MOST_COMPARED = 256  # Values of one output.


def stored_calls(file: ModelFile, workers: Workers) -> list[dict[str, object]]:
    """They come from the plain build, whose results are the same on every processor."""
    random = np.random.default_rng(0)
    patterns = [_made_up(port, random) for port in file.contract.inputs]
    return [
        {
            "sizes": group.sizes,
            "inputs": [
                {"length": x[call].size, "pattern": _text(x[call].ravel()[:_PERIOD])} for x in group.inputs
            ],
            "outputs": [
                _compared(x[call].ravel(), tolerance)
                for x, tolerance in zip(group.outputs, group.tolerances, strict=True)
            ],
        }
        for group in run_samples(file, lambda _: patterns, "wasm-simd", workers)
        for call in range(len(group.inputs[0]))
    ]


def _made_up(port: Port, random: np.random.Generator) -> Array:
    """Gives stored values from the range on which the model was checked."""
    if port.pixels:
        return random.integers(256, size=_PERIOD, dtype=np.uint8)
    low, high = port.recorded_range or (0, 1)
    if low < -1 and high > 1:  # The gate's search goes far out, where a model saturates.
        low, high = -1, 1
    real = random.uniform(low, high, _PERIOD)
    is_float = port.real.dtype.startswith("float")
    return replace(port, channels_last=False).to_stored(real if is_float else real.round())


def _compared(values: Array, tolerance: float) -> dict[str, object]:
    step = max(math.ceil(values.size / _MOST_COMPARED), 1)
    while math.gcd(step, values.size) > 1:  # It would meet the same channel or column each time.
        step += 1
    return {"length": values.size, "step": step, "values": _text(values[::step]), "tolerance": tolerance}


def _text(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()
