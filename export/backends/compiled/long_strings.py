"""Large constants as string literals. For a list of numbers, a C compiler needs 100 times its size."""

import numpy as np

from export.backends.compiled.syntax import C_TYPES
from export.backends.compiled.values import Buffer

_PER_LINE = 1024
_AS_NUMBERS = 2**19  # So many bytes of a model stay numbers, which suit every compiler of firmware.


def suits_string(buffer: Buffer, bytes_before: int) -> bool:
    return bytes_before + buffer.nbytes > _AS_NUMBERS and buffer.nbytes > _PER_LINE


def as_string(buffer: Buffer, name: str, count: int) -> str:
    """Defines `name` as an array of `count` values. Those beyond the buffer's are zero."""
    assert buffer.data is not None
    raw, kind = np.frombuffer(buffer.data.tobytes(), np.uint8), C_TYPES[buffer.dtype]
    # A question mark could begin a trigraph. Every escape has three digits, so that any character may follow.
    words = [chr(n) if 32 <= n < 127 and chr(n) not in '"\\?' else f"\\{n:03o}" for n in range(256)]
    spelt = np.array(words, "S4")
    lines = (
        spelt[raw[at : at + _PER_LINE]].tobytes().replace(b"\0", b"") for at in range(0, len(raw), _PER_LINE)
    )
    text = b'"\n"'.join(lines).decode("ascii")
    both = f"union {{ char bytes[{count * buffer.itemsize + 1}]; {kind} values[{count}]; }}"
    return f'static const {both} {name}_bytes = {{\n"{text}"\n}};\n#define {name} {name}_bytes.values'
