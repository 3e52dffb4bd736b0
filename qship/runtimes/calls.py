"""The loop that all in-process runners share."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from qship.arrays import Array


def invoke_each(
    invoke: Callable[[list[Array]], Sequence[Array]], inputs: list[Array]
) -> tuple[list[Array], float]:
    began = time.perf_counter()
    results = [invoke([array[index, ...] for array in inputs]) for index in range(len(inputs[0]))]
    seconds = time.perf_counter() - began
    return [np.stack(outputs) for outputs in zip(*results, strict=True)], seconds
