"""The functions that NumPy lacks, for code that tables an op or recognises it by its values."""

import math

import numpy as np

from qship.arrays import Array

erf = np.vectorize(math.erf, otypes=[float])


def gelu(x: Array, approximate: bool) -> Array:
    inner = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else erf(x / math.sqrt(2))
    return x * (1 + inner) / 2
