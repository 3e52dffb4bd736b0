"""The array type used everywhere, and a quick comparison."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


def same_values(actual: Array, expected: Array, tolerance: float = 1e-4) -> bool:
    """Tell whether the shapes agree, and the values too, within a share of the largest finite one."""
    if actual.shape != expected.shape:
        return False
    a, b = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (actual, expected))
    return bool(np.abs(a - b).max(initial=0) <= tolerance * np.abs(b).max(initial=0))
