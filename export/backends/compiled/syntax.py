"""Types and numbers as C writes them. No other text from a model reaches the code."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from export.ir.sizes import Size, largest, smallest
from qship.arrays import Array

C_TYPES = {
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16", "int32", "int64")},
    "float32": "float",
    "float16": "uint16_t",
    "bool": "uint8_t",
    "channel": "qs_channel",
}
_PER_LINE = 12
_LONGEST_WORD = 40


def c_words(names: Sequence[str]) -> list[str]:
    """Gives the end of an identifier for each name. Where they clash or are no words, they are numbered."""
    words = ["_".join(re.findall("[a-z0-9]+", name.lower())) for name in names]
    if len(set(words)) < len(words) or not all(0 < len(word) <= _LONGEST_WORD for word in words):
        return list(map(str, range(len(names))))
    return words


def literal(number: object, varying: Callable[[int], object] = int) -> str:
    """A float is a float32. A mapping or a tuple is the contents of a struct. `varying` names a Size."""
    if isinstance(number, Size):
        return str(varying(number))
    if isinstance(number, Mapping):
        # C++ has no designators before 2020.
        return (
            "{" + ", ".join(f"/* {name} */ {literal(field, varying)}" for name, field in number.items()) + "}"
        )
    if isinstance(number, tuple):
        return "{" + ", ".join(literal(each, varying) for each in number) + "}"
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


class SizeVariables:
    """One function's variables for sizes that vary."""

    def __init__(self, words: Mapping[str, str]) -> None:
        """`words` names the variable of each dimension."""
        self._words = words
        self._names: dict[int, str] = {}
        self.definitions = ""

    def text(self, size: int) -> str:
        if not isinstance(size, Size):
            return literal(size)
        if size.operator == "dim":
            return self._words[size.operands[0]]
        if size not in self._names:
            a, b = map(self.text, size.operands)
            kind = "int32_t" if max(largest(size), -smallest(size)) <= 2**30 else "int64_t"
            if size.operator in ("min", "max"):
                value = f"{a} {'<' if size.operator == 'min' else '>'} {b} ? {a} : {b}"
            else:
                value = f"{a if kind == 'int32_t' else f'(int64_t){a}'} {size.operator[0]} {b}"
            self._names[size] = f"size{len(self._names)}"
            self.definitions += f"  const {kind} {self._names[size]} = ({kind})({value});\n"
        return self._names[size]
