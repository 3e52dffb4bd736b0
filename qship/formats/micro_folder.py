"""Reading back the TFLite file that `export c` wrote as an array."""

import re
from pathlib import Path

from qship.errors import BadInputError

_ARRAY = re.compile(rb"_tflite\[\w+_TFLITE_SIZE\] = \{([^}]*)\}")
_DEFINED = rb"#define \w+_%b (\d+)"


def find_array(path: Path) -> Path | None:
    """Find the .c file that a folder or a source file stands for, if it holds such an array."""
    if not path.is_dir() and path.suffix not in (".c", ".h"):
        return None
    headers = sorted(path.glob("*.h")) if path.is_dir() else [path.with_suffix(".h")]
    found = [each for each in headers if each.is_file() and b"_TFLITE_SIZE " in each.read_bytes()]
    return found[0].with_suffix(".c") if len(found) == 1 else None


def read_array(source: Path) -> bytes:
    array = _ARRAY.search(source.read_bytes())
    content = bytes.fromhex(array[1].replace(b"0x", b"").replace(b",", b"").decode()) if array else b""
    if len(content) != header_value(source, "TFLITE_SIZE"):
        raise ValueError("its array has not the size that its header gives")
    return content


def header_value(source: Path, macro: str) -> int:
    header = source.with_suffix(".h")
    if not (found := re.search(_DEFINED % macro.encode(), header.read_bytes())):
        raise BadInputError(f"{header} has lost its {macro}.", "Export it again.")
    return int(found[1])
