"""Large constants as string literals. For a list of numbers, a C compiler needs 100 times its size."""

import numpy as np

from export.backends.compiled.syntax import C_TYPES
from export.backends.compiled.values import Buffer
from qship.arrays import Array

_PER_LINE = 4000  # gcc needs more memory for shorter lines, and MSVC takes at most 16,380 characters in one.
_AS_NUMBERS = 2**19  # So many bytes of a model stay numbers, which suit every compiler of firmware.


def _spelling(byte: int, digits: int) -> str:
    """A question mark could begin a trigraph."""
    return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:0{digits}o}"


_SPELLINGS = np.array([[_spelling(byte, digits) for byte in range(256)] for digits in (1, 3)], "S4")


def _spelt(raw: Array) -> bytes:
    """An escape that an octal digit follows needs all three of its own."""
    is_followed = np.append((raw[1:] >= ord("0")) & (raw[1:] <= ord("7")), False)
    return _SPELLINGS[is_followed.astype(np.uint8), raw].tobytes().replace(b"\0", b"")


def suits_string(buffer: Buffer, bytes_before: int) -> bool:
    return bytes_before + buffer.nbytes > _AS_NUMBERS and buffer.nbytes > _PER_LINE


def as_string(buffer: Buffer, name: str, count: int) -> str:
    """Defines `name` as an array of `count` values. Those beyond the buffer's are zero."""
    assert buffer.data is not None
    raw, kind = np.frombuffer(buffer.data.tobytes(), np.uint8), C_TYPES[buffer.dtype]
    text = b'"\n"'.join(_spelt(raw[at : at + _PER_LINE]) for at in range(0, len(raw), _PER_LINE)).decode()
    both = f"union {{ char bytes[{count * buffer.itemsize + 1}]; {kind} values[{count}]; }}"
    return f'static const {both} {name}_bytes = {{\n"{text}"\n}};\n#define {name} {name}_bytes.values'
