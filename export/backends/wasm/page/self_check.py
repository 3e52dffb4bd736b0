"""What the page's self-check stores. The page is for the public, so it holds none of the user's samples."""

import base64
import math

from export.backends.compiled.samples import made_up, run_samples
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers

_PERIOD = 251  # An input repeats after so many values. As a prime, it falls in step with no row.
_MOST_COMPARED = 256  # Values of one output.


def stored_calls(file: ModelFile, workers: Workers) -> list[dict[str, object]]:
    """They come from the plain build, whose results are the same on every processor."""
    patterns = made_up(file, _PERIOD)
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


def _compared(values: Array, tolerance: float) -> dict[str, object]:
    step = max(math.ceil(values.size / _MOST_COMPARED), 1)
    while math.gcd(step, values.size) > 1:  # It would meet the same channel or column each time.
        step += 1
    return {"length": values.size, "step": step, "values": _text(values[::step]), "tolerance": tolerance}


def _text(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()
