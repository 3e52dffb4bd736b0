"""Types and numbers as C writes them. No other text from a model reaches the code."""

import math
from collections.abc import Mapping

import numpy as np

from qship.arrays import Array

C_TYPES = {
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16", "int32", "int64")},
    "float32": "float",
    "float16": "uint16_t",
    "bool": "uint8_t",
    "channel": "qs_channel",
}
_PER_LINE = 12


def literal(number: object) -> str:
    """A float is a float32. A mapping or a tuple is the contents of a struct."""
    if isinstance(number, Mapping):
        # C++ has no designators before 2020.
        return "{" + ", ".join(f"/* {name} */ {literal(field)}" for name, field in number.items()) + "}"
    if isinstance(number, tuple):
        return "{" + ", ".join(map(literal, number)) + "}"
    if isinstance(number, float | np.floating):
        if math.isnan(number):
            return "NAN"
        with np.errstate(over="ignore"):
            single = np.float32(number)
        return f"{single!s}f" if math.isfinite(single) else "QS_INFINITY" if single > 0 else "-QS_INFINITY"
    assert isinstance(number, int | np.integer | np.bool_)
    return {-(2**31): "INT32_MIN", -(2**63): "INT64_MIN"}.get(int(number), str(int(number)))


def initialiser(data: Array) -> str:
    flat = (data.view(np.uint16) if data.dtype == np.float16 else data).ravel()
    if flat.dtype == np.float32 and np.isfinite(flat).all():
        words = [f"{x:.8e}f" if x or math.copysign(1, x) < 0 else "0" for x in flat.tolist()]
    else:
        words = list(map(str if flat.dtype.kind in "iu" and flat.itemsize < 4 else literal, flat.tolist()))
    step = _PER_LINE * (2 if flat.itemsize == 1 else 1)
    return "{\n" + ",\n".join(",".join(words[at : at + step]) for at in range(0, len(words), step)) + "\n}"
